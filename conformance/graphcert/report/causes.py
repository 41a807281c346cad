"""Groups failures by likely cause, so that one fault reads as one.

Failures are first sorted by kind: the error's text, or the rule and symptom. Wrong values and
crashes look alike whatever caused them, so those are split further, by the traits that failing
cases have and passing cases lack (spectrum-based fault localisation). Sets of cases are bit masks.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from graphcert.judge.verdict import Outcome, Verdict
from graphcert.report.records import Judged

_WRONG_VALUES = "RightValues"
_PAIRED_TRAITS = 12
_LEAST_SHARE_FAILING = 0.15


@dataclass(frozen=True)
class Cause:
    kind: str
    suspect: str
    """What the failing cases have in common, in words. Empty if nothing stands out."""
    cases: Sequence[Judged]
    """The simplest comes first."""

    @property
    def title(self) -> str:
        return f"{self.kind}: {self.suspect}" if self.suspect else self.kind


def leading_fault(case: Judged) -> Verdict:
    """Wrong values follow from many faults, so any other broken rule says more."""
    return min(case.result.faults, key=lambda verdict: verdict.check == _WRONG_VALUES)


def causes_of(cases: Sequence[Judged]) -> list[Cause]:
    """Each failing case is in exactly one. The largest comes first."""
    kinds: defaultdict[tuple[str, bool], int] = defaultdict(int)
    for at, case in enumerate(cases):
        if case.result.faults:
            kinds[_kind(leading_fault(case))] |= 1 << at
    if not kinds:
        return []
    having: defaultdict[str, int] = defaultdict(int)
    families: defaultdict[str, int] = defaultdict(int)
    passing = 0
    for at, case in enumerate(cases):
        families[case.id.rpartition("/")[0]] |= 1 << at
        for trait in case.traits:
            having[trait] |= 1 << at
        passing |= (case.result.outcome is Outcome.PASS) << at
    causes = []
    for (kind, ambiguous), failing in kinds.items():
        if not ambiguous:
            groups = [("", failing)]
        elif kind == "wrong values":
            groups = list(_split(failing, passing, having, families))
        else:
            groups = list(_split(failing, passing, having, {}))
        for suspect, group in groups:
            members = [cases[at] for at, bit in enumerate(reversed(f"{group:b}")) if bit == "1"]
            causes.append(Cause(kind, suspect, sorted(members, key=_complexity)))
    return sorted(causes, key=lambda cause: (-len(cause.cases), cause.title))


def _kind(fault: Verdict) -> tuple[str, bool]:
    """The kind in words, and whether unrelated faults may well share it."""
    if fault.outcome is not Outcome.FAIL:
        return f"{fault.outcome}: {fault.symptom}", fault.outcome is not Outcome.ERROR
    if fault.check == _WRONG_VALUES:
        return "wrong values", True
    return f"{fault.rule} broken: {fault.symptom or fault.check}", False


def _complexity(case: Judged) -> tuple[int, str]:
    return len(case.detail.graph.nodes) if case.detail else len(case.traits), case.id


def _split(
    failing: int, passing: int, having: Mapping[str, int], families: Mapping[str, int]
) -> Iterator[tuple[str, int]]:
    """Takes out the best explained failures, again and again. A family is the last resort."""

    def share(mask: int) -> float:
        bad = (mask & failing).bit_count()
        return bad / (bad + (mask & passing).bit_count()) if bad else 0

    def merit(candidate: tuple[str, int]) -> tuple[float, int]:
        name, mask = candidate
        return (mask & failing).bit_count() * share(mask) ** 1.5, -len(name)

    while failing:
        having = {name: mask for name, mask in having.items() if mask & failing}
        families = {name: mask for name, mask in families.items() if mask & failing}
        best = sorted(having.items(), key=merit, reverse=True)[:_PAIRED_TRAITS]
        pairs = [(f"{a} with {b}", x & y) for (a, x), (b, y) in combinations(best, 2)]
        telling = [
            (name, mask)
            for name, mask in best + pairs
            if share(mask) >= (_LEAST_SHARE_FAILING if families else 0.5)
            if (mask & failing).bit_count() > 1 or share(mask) == 1
        ]
        if not telling and not families:
            yield "", failing
            return
        name, mask = max([*telling, *families.items()], key=merit)
        yield name, mask & failing
        failing &= ~mask
