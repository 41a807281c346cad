"""Groups failures by likely cause, so that one fault reads as one.

Failures are sorted by kind: the error's text, or the rule and symptom. Wrong values and crashes
look alike whatever caused them, so those are split further, by the traits that failing cases have
and passing cases lack (spectrum-based fault localisation). One fault may also break several rules,
so kinds are joined where nearly every case with some trait fails. Sets of cases are bit masks.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from operator import or_

from graphcert.judge.verdict import Outcome, Verdict
from graphcert.report.records import Judged

_RIGHT_VALUES = "RightValues"
_PAIRED_TRAITS = 12
_LEAST_SHARE_FAILING = 0.15
_LEAST_SHARE_TO_JOIN = 0.75
_LEAST_CASES_TO_JOIN = 4
_FRAME = re.compile(r'File "[^"]*", line \d+, in (\w+)')

_Suspect = tuple[str, int]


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
    return min(case.result.faults, key=lambda verdict: verdict.check == _RIGHT_VALUES)


def causes_of(cases: Sequence[Judged]) -> list[Cause]:
    """Each failing case is in exactly one. The largest comes first."""
    if not any(case.result.faults for case in cases):
        return []
    causes = [
        Cause(kind, suspect, sorted(_members(cases, group), key=_complexity))
        for kind, suspect, group in _groups(cases)
    ]
    return sorted(causes, key=lambda cause: (-len(cause.cases), cause.title))


def _groups(cases: Sequence[Judged]) -> Iterator[tuple[str, str, int]]:
    kinds, having, families, rules = (defaultdict[str, int](int) for _ in range(4))
    faults: dict[str, Verdict] = {}
    passing = 0
    for at, case in enumerate(cases):
        families[case.id.rpartition("/")[0]] |= 1 << at
        for trait in case.traits:
            having[trait] |= 1 << at
        passing |= (case.result.outcome is Outcome.PASS) << at
        if case.result.faults:
            fault = leading_fault(case)
            faults[kind := _kind(fault)] = fault
            kinds[kind] |= 1 << at
            if fault.outcome is Outcome.FAIL and fault.check != _RIGHT_VALUES:
                rules[fault.rule] |= 1 << at
    joined = 0
    for suspect, group in _across(rules, passing, having):
        broken = sorted(rule for rule, mask in rules.items() if mask & group)
        yield f"{', '.join(broken)} broken", suspect, group
        joined |= group
    for kind, fault in faults.items():
        failing = kinds[kind] & ~joined
        if fault.check == _RIGHT_VALUES and fault.outcome is Outcome.FAIL:
            groups = _split(failing, passing, having, families)
        elif fault.outcome in (Outcome.CRASH, Outcome.TIMEOUT):
            groups = _split(failing, passing, having, {})
        else:
            groups = iter([("", failing)] if failing else [])
        yield from ((kind, suspect, group) for suspect, group in groups)


def _kind(fault: Verdict) -> str:
    if fault.outcome is not Outcome.FAIL:
        # "list index out of range" says little without the function that raised it.
        frames = _FRAME.findall(fault.message)
        place = f", in {frames[-1]}" if frames else ""
        return f"{fault.outcome}: {fault.symptom.rstrip('. ')}{place}"
    if fault.check == _RIGHT_VALUES:
        return fault.symptom if fault.symptom in ("wrong shape", "wrong dtype") else "wrong values"
    return f"{fault.rule} broken: {fault.symptom or fault.check}"


def _members(cases: Sequence[Judged], group: int) -> list[Judged]:
    return [cases[at] for at, bit in enumerate(reversed(f"{group:b}")) if bit == "1"]


def _complexity(case: Judged) -> tuple[int, str]:
    return len(case.detail.graph.nodes) if case.detail else len(case.traits), case.id


@dataclass
class _Spectrum:
    """The failures that are still unexplained, and the passes."""

    failing: int
    passing: int

    def count(self, mask: int) -> int:
        return (mask & self.failing).bit_count()

    def share(self, mask: int) -> float:
        bad = self.count(mask)
        return bad / (bad + (mask & self.passing).bit_count()) if bad else 0

    def merit(self, suspect: _Suspect) -> tuple[float, int]:
        name, mask = suspect
        return self.count(mask) * self.share(mask) ** 1.5, -len(name)

    def present(self, masks: Mapping[str, int]) -> dict[str, int]:
        return {name: mask for name, mask in masks.items() if mask & self.failing}

    def suspects(self, having: Mapping[str, int], least_share: float) -> list[_Suspect]:
        """The best traits and their pairs. A lone failure counts only if none like it passes."""
        best = sorted(having.items(), key=self.merit, reverse=True)[:_PAIRED_TRAITS]
        pairs = [(f"{a} with {b}", x & y) for (a, x), (b, y) in combinations(best, 2)]
        return [
            (name, mask)
            for name, mask in best + pairs
            if self.share(mask) >= (least_share if self.count(mask) > 1 else 1)
        ]

    def take_best(self, suspects: Sequence[_Suspect]) -> _Suspect:
        name, mask = max(suspects, key=self.merit)
        group = mask & self.failing
        self.failing &= ~mask
        return name, group


def _across(
    rules: Mapping[str, int], passing: int, having: Mapping[str, int]
) -> Iterator[_Suspect]:
    """Failures of different rules that one suspect explains."""
    left = _Spectrum(reduce(or_, rules.values(), 0), passing)
    while joining := [
        (name, mask)
        for name, mask in left.suspects(left.present(having), _LEAST_SHARE_TO_JOIN)
        if left.count(mask) >= _LEAST_CASES_TO_JOIN
        if sum(left.count(mask & broken) > 0 for broken in rules.values()) > 1
    ]:
        yield left.take_best(joining)


def _split(
    failing: int, passing: int, having: Mapping[str, int], families: Mapping[str, int]
) -> Iterator[_Suspect]:
    """Takes out the best explained failures, again and again. A family is the last resort."""
    left = _Spectrum(failing, passing)
    while left.failing:
        having, families = left.present(having), left.present(families)
        telling = left.suspects(having, _LEAST_SHARE_FAILING if families else 0.5)
        if not telling and not families:
            yield "", left.failing
            return
        yield left.take_best([*telling, *families.items()])
