"""Runs a case on a backend, and applies its checks."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from graphcert.cases.case import Case
from graphcert.checks.base import Check, Evidence, Held, NothingToCheck, Violation
from graphcert.checks.plan import PlanVerifies, TraceAgrees
from graphcert.checks.values import FeedsUnchanged, Refused, RepeatAgrees, ResultsSurvive
from graphcert.interface import BadInput, Capability, GraphcertError, Request, Unsupported
from graphcert.interface.backend import EVERY_PASS
from graphcert.judge.fitting import fit, lacks
from graphcert.judge.observation import BackendError, Crash, Engine, Job, Observation, Timeout
from graphcert.judge.verdict import CaseResult, Outcome, Part, Verdict, symptom_of
from graphcert.models import may_be_random
from graphcert.oracle.cache import digest
from graphcert.rules import rule

FREE_CHECKS = (
    FeedsUnchanged("VAL-2"),
    ResultsSurvive("VAL-3"),
    RepeatAgrees("VAL-4"),
    PlanVerifies("PLAN-1"),
    TraceAgrees("PLAN-2"),
)
RUNS_CHECK, RUNS_RULE = "Runs", "VAL-5"
_RUNNER_AT_FAULT = "the runner fails in the same way on the model as it was given"
_REMEMBERED_JOBS = 64
_REMEMBERED_MODEL_BYTES = 1 << 18


class Judge:
    """`cache` keeps expected values on disk; turn it off for cases that will not come again."""

    def __init__(self, engine: Engine, cache: bool = True) -> None:
        self.engine = engine
        self._cache = cache
        self._recent: OrderedDict[bytes, Observation] = OrderedDict()

    def judge(self, case: Case, slack: float = 1.0) -> CaseResult:
        """`slack` multiplies every tolerance."""
        declared = self.engine.description.capabilities
        binding = [
            check
            for check in case.checks
            if Capability.REFERENCE_POLICY in declared or not rule(check.rule).exact
        ]
        askable, verdicts = [], []
        for check in binding or case.checks:
            lacking = sorted({*check.shows, *check.needs} - declared)
            if lacking or not binding:
                reason = lacks(lacking or [Capability.REFERENCE_POLICY])
                verdicts.append(_unasked(check, reason))
            else:
                askable.append(check)
        if askable:
            verdicts = self._own_verdicts(case, askable, slack) + verdicts
        return CaseResult(case.id, verdicts)

    def _own_verdicts(self, case: Case, checks: Sequence[Check], slack: float) -> list[Verdict]:
        """An optimiser does not answer for what its runner gets wrong without it."""
        verdicts = self._ask(case, checks, slack)
        if not (self.engine.description.borrowed_runner and _faults(verdicts)):
            return verdicts
        as_given = replace(case, request=case.request.replace(disabled_passes=(EVERY_PASS,)))
        excused = _faults(self._ask(as_given, checks, slack))
        return [
            Verdict(v.check, v.rule, v.part, Outcome.UNSUPPORTED, _RUNNER_AT_FAULT)
            if _faults([v]) & excused
            else v
            for v in verdicts
        ]

    def _ask(self, case: Case, checks: Sequence[Check], slack: float) -> list[Verdict]:
        backend = self.engine.description
        measure = any(Capability.HOST_MEMORY in check.shows for check in checks)

        def under(request: Request) -> Observation:
            return self.engine.observe(fit(replace(case, request=request), backend, measure))

        refusals = [check for check in checks if isinstance(check, Refused)]
        try:
            seen = self._observe(fit(case, backend, measure))
        except (Unsupported, BadInput, BackendError) as error:
            if refusals and isinstance(error, BadInput):
                evidence = Evidence(case, backend, Observation(()), under, refusal=str(error))
                return [_apply(check, evidence) for check in refusals]
            return self._not_run(case, checks, error)
        evidence = Evidence(case, backend, seen, under, slack, self._cache)
        own = [_apply(check, evidence) for check in checks]
        free = _free_verdicts(evidence, checks)
        if all(verdict.outcome is Outcome.UNSUPPORTED for verdict in own):
            # A valid plan must not turn a case with disputed values into a pass.
            free = [verdict for verdict in free if verdict.outcome.is_fault]
        return own + free

    def _not_run(self, case: Case, checks: Sequence[Check], error: GraphcertError) -> list[Verdict]:
        # What one compiler can fit in a budget, another may rightly call impossible.
        over_budget = (
            isinstance(error, BadInput)
            and case.request.memory_budget is not None
            and self.engine.description.capabilities & _BUDGET_OR_POLICY
            == {Capability.MEMORY_BUDGET}
        )
        if isinstance(error, Unsupported) or over_budget:
            return [_unasked(check, str(error)) for check in checks]
        part: Part = "values" if any(check.part == "values" for check in checks) else "structure"
        message = f"refused: {error}" if isinstance(error, BadInput) else str(error)
        return [
            Verdict(RUNS_CHECK, RUNS_RULE, part, _outcome_of(error), message, symptom_of(message))
        ]

    def _observe(self, job: Job) -> Observation:
        """Cases that dropping switches has made equal lie close together, and run once."""
        if not self._cache or job.measure_memory or job.model.ByteSize() > _REMEMBERED_MODEL_BYTES:
            return self.engine.observe(job)
        runs = [(run.feeds, run.optimizer) for run in job.runs]
        key = digest(job.model.SerializeToString(), job.request, runs)
        if key not in self._recent:
            self._recent[key] = self.engine.observe(job)
            if len(self._recent) > _REMEMBERED_JOBS:
                self._recent.popitem(last=False)
        return self._recent[key]


_BUDGET_OR_POLICY = {Capability.MEMORY_BUDGET, Capability.REFERENCE_POLICY}


def _faults(verdicts: Sequence[Verdict]) -> set[tuple[str, Outcome, str]]:
    return {(v.check, v.outcome, v.symptom) for v in verdicts if v.outcome.is_fault}


def _free_verdicts(evidence: Evidence, own: Sequence[Check]) -> list[Verdict]:
    """What every case checks. These never make a pass of a case that had nothing else to show."""
    case, seen = evidence.case, evidence.seen
    repeatable = Capability.STATE in evidence.backend.capabilities or not may_be_random(case.model)
    has_values = any(check.part == "values" for check in own)
    verdicts = [
        _apply(check, evidence)
        for check in FREE_CHECKS
        if (seen.runs if check.part == "values" else seen.plan is not None)
        if evidence.backend.capabilities.issuperset(check.shows)
        if seen.runs or not isinstance(check, TraceAgrees)
        if repeatable or not isinstance(check, RepeatAgrees)
    ]
    return [
        verdict
        for verdict in verdicts
        if verdict.outcome.is_fault
        or (verdict.outcome is Outcome.PASS and (has_values or verdict.part == "structure"))
    ]


def _apply(check: Check, evidence: Evidence) -> Verdict:
    name, basis = type(check).__name__, check.basis_in(evidence)
    verdict = partial(Verdict, name, check.rule, check.part, basis=basis)
    try:
        held = check.judge(evidence) or Held()
    except Violation as violation:
        return verdict(Outcome.FAIL, str(violation), violation.symptom)
    except (NothingToCheck, Unsupported) as lack:
        return verdict(Outcome.UNSUPPORTED, str(lack))
    except (BadInput, BackendError) as error:
        return verdict(_outcome_of(error), str(error), symptom_of(str(error)))
    return verdict(Outcome.PASS, held.note, score=held.score)


def _outcome_of(error: GraphcertError) -> Outcome:
    if isinstance(error, Crash):
        return Outcome.CRASH
    return Outcome.TIMEOUT if isinstance(error, Timeout) else Outcome.ERROR


def _unasked(check: Check, reason: str) -> Verdict:
    name = type(check).__name__
    return Verdict(name, check.rule, check.part, Outcome.UNSUPPORTED, reason, basis=check.basis)
