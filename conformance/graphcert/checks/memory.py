"""Checks of peak memory, as the plan implies it and as the process shows it."""

import re
from collections.abc import Mapping
from typing import Any

from graphcert.analysis.facts import facts_of
from graphcert.analysis.liveness import peak_bytes
from graphcert.checks.base import Check, Evidence, Held, NothingToCheck, Violation
from graphcert.checks.bounds import ORDER_AND_BUFFERS
from graphcert.checks.values import require_same_results
from graphcert.interface import BadInput, Capability
from graphcert.judge.observation import Observation
from graphcert.worker.aliasing import arrays_in

# Thread stacks, BLAS work space and the interpreter's own objects all show in a measurement.
MEASUREMENT_SLACK = 8 << 20


def _planned(seen: Observation) -> int:
    if seen.plan is None or not facts_of(seen.plan).regions:
        raise NothingToCheck("no value has a place")
    return peak_bytes(facts_of(seen.plan))


def _measured(seen: Observation) -> int:
    if seen.measured_peak is None:
        raise NothingToCheck("memory could not be measured here")
    return seen.measured_peak


class PeakAtMost(Check, frozen=True):
    """The peak that the plan's buffers imply is within a limit."""

    shows = ORDER_AND_BUFFERS

    limit: int

    def judge(self, evidence: Evidence) -> Held:
        if (peak := _planned(evidence.seen)) > self.limit:
            raise Violation(f"at most {self.limit:,} bytes live", f"{peak:,}", "peak too high")
        return Held(f"{peak:,} bytes")


class FootprintAtMost(PeakAtMost, frozen=True):
    """So are the declared peak and the arena: a dead buffer counts if nothing takes its place."""

    def judge(self, evidence: Evidence) -> Held:
        plan = facts_of(evidence.plan).plan
        spans = [
            (buffer.arena_offset, buffer.arena_offset + buffer.size)
            for buffer in plan.buffers.values()
            if buffer.arena_offset is not None and not buffer.persistent
        ]
        arena = max(end for _, end in spans) - min(start for start, _ in spans) if spans else 0
        if (held := max(arena, plan.peak_bytes or 0)) > self.limit:
            raise Violation(f"at most {self.limit:,} bytes held", f"{held:,}", "peak too high")
        return super().judge(evidence)


class PeakFalls(Check, frozen=True):
    """The peak is at most `ratio` times that under a request with other `changes`."""

    shows = ORDER_AND_BUFFERS

    changes: Mapping[str, Any]
    ratio: float

    def peak(self, seen: Observation) -> int:
        return _planned(seen)

    def judge(self, evidence: Evidence) -> Held:
        peak = self.peak(evidence.seen)
        other = self.peak(evidence.under(evidence.case.request.replace(**self.changes)))
        if peak > self.ratio * other:
            expected = f"at most {self.ratio:g} times the {other:,} bytes of {dict(self.changes)}"
            raise Violation(expected, f"{peak:,} bytes", "peak does not fall")
        return Held(f"{peak:,} bytes against {other:,}")


class MeasuredPeakFalls(PeakFalls, frozen=True):
    """The same, of the process's own memory."""

    basis = "measured"
    shows = (Capability.HOST_MEMORY,)

    def peak(self, seen: Observation) -> int:
        return _measured(seen)


class MeasuredPeak(Check, frozen=True):
    """The process's memory rises by at most `limit`. Scores the rise against the `least` needed."""

    basis = "measured"
    shows = (Capability.HOST_MEMORY,)

    least: int
    limit: int

    def judge(self, evidence: Evidence) -> Held:
        peak = _measured(evidence.seen)
        if peak > self.limit + MEASUREMENT_SLACK:
            expected = f"memory rises by at most {self.limit:,} bytes"
            raise Violation(expected, f"{peak:,}", "measured peak too high")
        return Held(f"{peak:,} bytes; {self.least:,} would do", max(peak / self.least, 1.0))


class DeclaredPeakIsReal(Check, frozen=True):
    """The process's memory rises by little more than the plan declares, and the anchors' copies."""

    basis = "measured"
    shows = (Capability.HOST_MEMORY,)

    def judge(self, evidence: Evidence) -> Held:
        if (declared := facts_of(evidence.plan).plan.peak_bytes) is None:
            raise NothingToCheck("the plan declares no peak")
        peak = _measured(evidence.seen)
        handed_out = sum(array.nbytes for array in arrays_in(evidence.seen.runs[0].anchors))
        if peak > 1.25 * declared + 2 * handed_out + MEASUREMENT_SLACK:
            expected = f"memory rises by about the declared {declared:,} bytes"
            raise Violation(expected, f"{peak:,}", "peak understated")
        return Held(f"{peak:,} bytes measured, {declared:,} declared")


def _peak_under(evidence: Evidence, budget: int) -> int:
    """A budget calls on transformations that nothing else does, so the results are judged too."""
    seen = evidence.under(evidence.case.request.replace(memory_budget=budget))
    require_same_results(evidence, seen, f"memory_budget={budget}")
    return _planned(seen)


class BudgetKeptOrRefused(Check, frozen=True):
    """Given this fraction of its own peak as a budget, the backend keeps to it or says so."""

    shows = ORDER_AND_BUFFERS

    fraction: float

    def judge(self, evidence: Evidence) -> Held:
        budget = max(1, int(self.fraction * _planned(evidence.seen)))
        try:
            peak = _peak_under(evidence, budget)
        except BadInput:
            return Held(f"{budget:,} bytes refused")
        if peak > budget:
            raise Violation(f"at most {budget:,} bytes, or a refusal", f"{peak:,}", "over budget")
        return Held(f"{peak:,} of {budget:,} bytes")


class RefusalNamesAReachableBudget(Check, frozen=True):
    """A budget of one byte is refused, and the largest number in the message is then accepted."""

    shows = ORDER_AND_BUFFERS

    def judge(self, evidence: Evidence) -> None:
        try:
            evidence.under(evidence.case.request.replace(memory_budget=1))
        except BadInput as refusal:
            numbers = re.findall(r"\d+", str(refusal).replace(",", ""))
            least = max([1, *map(int, numbers)])
        else:
            raise Violation("a budget of one byte is refused", "it compiled", "over budget")
        expected = f"the budget that the refusal names, {least:,} bytes, is met"
        try:
            peak = _peak_under(evidence, least)
        except BadInput as refusal:
            raise Violation(expected, str(refusal), "named budget refused") from None
        if peak > least:
            raise Violation(expected, f"{peak:,} bytes", "over budget")
