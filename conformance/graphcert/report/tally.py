"""Counts and scores by area."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from graphcert.judge.verdict import Basis, Outcome, Part, symptom_of
from graphcert.report.records import Judged

PARTS: tuple[Part, ...] = ("values", "structure")
APART = "onnx"
"""ONNX's own node tests say nothing of passes, so they stay out of the total."""
TOTAL = "total"


@dataclass
class Count:
    passed: int = 0
    faults: int = 0
    unsupported: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.faults + self.unsupported

    def add(self, outcome: Outcome | None) -> None:
        if outcome is not None:
            self.passed += outcome is Outcome.PASS
            self.faults += outcome.is_fault
            self.unsupported += outcome is Outcome.UNSUPPORTED


@dataclass
class Row:
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    parts: dict[Part, Count] = field(default_factory=lambda: {part: Count() for part in PARTS})


def by_area(cases: Iterable[Judged]) -> dict[str, Row]:
    """The areas in order, then their total, then `onnx`. Rows with no case are left out."""
    rows: defaultdict[str, Row] = defaultdict(Row)
    for case in cases:
        outcome, parts = case.result.outcome, [case.result.outcome_of(part) for part in PARTS]
        for row in [rows[APART]] if case.area == APART else [rows[case.area], rows[TOTAL]]:
            row.outcomes[outcome] += 1
            for part, seen in zip(PARTS, parts, strict=True):
                row.parts[part].add(seen)
    return {area: rows[area] for area in in_table_order(rows)}


def in_table_order(areas: Iterable[str]) -> list[str]:
    return sorted(set(areas), key=lambda area: (area == APART, area == TOTAL, area))


def unsupported_reasons(cases: Iterable[Judged]) -> list[tuple[str, int]]:
    """One example of each kind of reason, and how many cases gave it. Commonest first."""
    exact = Counter(
        reason
        for case in cases
        for reason in dict.fromkeys(
            verdict.message.strip().partition("\n")[0]
            for verdict in case.result.verdicts
            if verdict.outcome is Outcome.UNSUPPORTED
        )
    )
    examples: dict[str, str] = {}
    kinds: Counter[str] = Counter()
    for reason, count in exact.most_common():
        kinds[examples.setdefault(symptom_of(reason), reason)] += count
    return kinds.most_common()


@dataclass(frozen=True)
class Score:
    """Peak memory over the least possible, where 1 is the best."""

    area: str
    basis: Basis
    count: int
    mean: float
    worst: float


def scores(cases: Iterable[Judged]) -> list[Score]:
    found: defaultdict[tuple[str, Basis], list[float]] = defaultdict(list)
    for case in cases:
        for verdict in case.result.verdicts:
            if verdict.score is not None:
                found[case.area, verdict.basis].append(verdict.score)
    return [Score(*key, len(all_), fmean(all_), max(all_)) for key, all_ in sorted(found.items())]


def structure_by_basis(cases: Iterable[Judged]) -> Counter[Basis]:
    """How many structural verdicts rest on the backend's word, and how many on a measurement."""
    return Counter(
        verdict.basis
        for case in cases
        for verdict in case.result.verdicts
        if verdict.part == "structure" and verdict.outcome is not Outcome.UNSUPPORTED
    )


def loosened(cases: Iterable[Judged]) -> Counter[tuple[float, str]]:
    """The number of cases under each factor and reason."""
    return Counter((case.slack, case.slack_reason) for case in cases if case.slack != 1)
