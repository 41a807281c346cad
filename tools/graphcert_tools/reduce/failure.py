"""What makes two failures the same, and which switch or pass makes one go away."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from graphcert import oracle
from graphcert.cases.case import Case
from graphcert.checks.base import Check
from graphcert.interface import Request, Unsupported
from graphcert.judge.runner import RUNS_CHECK, Judge
from graphcert.judge.verdict import CaseResult, Outcome
from graphcert_tools.switches import switch_settings

_T = TypeVar("_T")
_OPTIONAL_FIELDS: dict[str, Any] = {
    "hints": {},
    "ordering": None,
    "devices": None,
    "pipeline": None,
    "memory_budget": None,
}


@dataclass(frozen=True)
class Failure:
    """A fault with its names and numbers left out."""

    outcome: Outcome
    check: str
    rule: str
    symptom: str

    @classmethod
    def all_in(cls, result: CaseResult) -> list[Self]:
        return [cls(v.outcome, v.check, v.rule, v.symptom) for v in result.faults]

    def is_of(self, check: Check) -> bool:
        return (type(check).__name__, check.rule) == (self.check, self.rule)

    def is_in(self, result: CaseResult) -> bool:
        return self in self.all_in(result)


@dataclass(frozen=True)
class Remedy:
    """One field of the request set to its plainest, or one of the backend's passes turned off."""

    field: str
    value: Any

    def __str__(self) -> str:
        if self.field == "disabled_passes":
            return f"the pass {self.value} turned off"
        return f"{self.field}={self.value!r}"

    def applied(self, request: Request) -> Request:
        if self.field == "disabled_passes":
            return request.replace(disabled_passes=(*(request.disabled_passes or ()), self.value))
        return request.replace(**{self.field: self.value})


def with_answers(case: Case, judge: Judge) -> Case | None:
    """The case with its expected values filled in, so that judging it again costs no oracle.

    None if the oracle cannot vouch for it.
    """
    try:
        result = oracle.answers(case, False, judge.engine.description.precision)
    except Unsupported:
        return None
    return None if result.disputed else case.with_answers(result.answers)


def cures(judge: Judge, case: Case, failure: Failure, remedies: Sequence[Remedy]) -> bool:
    request = case.request
    for remedy in remedies:
        request = remedy.applied(request)
    result = judge.judge(replace(case, request=request))
    if result.outcome is Outcome.UNSUPPORTED or failure.is_in(result):
        return False
    # Where nothing runs, a wrong result cannot show.
    return failure.check == RUNS_CHECK or all(v.check != RUNS_CHECK for v in result.faults)


def find_cure(judge: Judge, case: Case, failure: Failure, deadline: float) -> list[Remedy]:
    """The fewest remedies that end the failure. Empty if none do, or if time runs out first."""
    backend, request = judge.engine.description, case.request
    settings = switch_settings(backend, request.loss is not None)
    remedies = [
        Remedy(field, options[0])
        for field, options in settings.items()
        if getattr(request, field) != options[0]
    ]
    remedies += [Remedy(f, plain) for f, plain in _OPTIONAL_FIELDS.items() if getattr(request, f)]
    off = request.disabled_passes or ()
    # Earlier remedies are preferred. Where one pass prepares the ground for another, the later
    # pass is more often at fault.
    remedies += [Remedy("disabled_passes", p) for p in reversed(backend.passes) if p not in off]

    def enough(chosen: Sequence[Remedy]) -> bool:
        return bool(chosen) and time.monotonic() < deadline and cures(judge, case, failure, chosen)

    if not enough(remedies):
        return []
    found = fewest(remedies, enough)
    return found if time.monotonic() < deadline else []


def fewest(items: Sequence[_T], enough: Callable[[Sequence[_T]], bool]) -> list[_T]:
    """Drop ever smaller runs of items, from the last, while the rest are still enough."""
    kept, size = list(items), len(items)
    while size > 1:
        size = (min(size, len(kept)) + 1) // 2
        end = len(kept)
        while end > 0:
            start = max(0, end - size)
            if (rest := kept[:start] + kept[end:]) and enough(rest):
                kept = rest
            end = start
    return kept
