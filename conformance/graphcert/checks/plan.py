"""Checks of a plan by itself, and against what really ran."""

from collections import Counter
from collections.abc import Iterable
from math import prod

import numpy as np

from graphcert.analysis.facts import Facts, facts_of
from graphcert.analysis.liveness import peak_bytes
from graphcert.analysis.regions import strides_of
from graphcert.analysis.replay import Flaw
from graphcert.analysis.steps import CONTROL_FLOW, label
from graphcert.analysis.verifier import flaws
from graphcert.checks.base import Check, Evidence, Held, NothingToCheck, Violation
from graphcert.checks.bounds import ORDER_AND_BUFFERS
from graphcert.interface import Capability, Executed, Step


def refuse_flaws(found: Iterable[Flaw]) -> None:
    for flaw in found:
        raise Violation(*flaw)


class PlanVerifies(Check, frozen=True):
    """Each read sees the value that it names, as far as the plan's detail can show."""

    def judge(self, evidence: Evidence) -> Held:
        facts = facts_of(evidence.plan)
        ordered = Capability.PLAN_ORDER in evidence.backend.capabilities
        refuse_flaws(flaws(facts, ordered))
        # A model may compile to no steps at all, but then the plan says where its anchors are.
        names_values = any(s.reads or s.writes for s in facts.steps)
        if not ordered or not (names_values if facts.steps else facts.plan.anchors):
            raise NothingToCheck("the plan does not show in what order values are written and read")
        return Held("order and memory replayed" if facts.regions else "order replayed")


class TraceAgrees(Check, frozen=True):
    """The run did what the plan says: the same reruns, the same overwrites, the same order."""

    basis = "measured"
    shows = (Capability.TRACE,)

    def judge(self, evidence: Evidence) -> None:
        facts = facts_of(evidence.plan)
        shapes = {
            tuple(getattr(v, "shape", ()) for v in r.feeds.values()) for r in evidence.case.runs
        }
        if len(shapes) > 1:
            raise NothingToCheck("feeds of several shapes may each have a plan of their own")
        # How often a branch or a loop body runs depends on the data.
        control = [step for step in facts.leaves if step.kind in CONTROL_FLOW]
        unsure = {node for step in control + facts.inner_steps for node in step.origins}
        planned = [step for step in facts.leaves if unsure.isdisjoint(step.origins)]
        trace = evidence.trace
        if any(run.optimizer for run in evidence.case.runs):  # new values may bring a new plan
            trace = evidence.seen.runs[-1].trace or ()
        ran = [step for step in trace if unsure.isdisjoint(step.origins)]
        _same_work(planned, ran)
        if facts.regions:
            _same_overwrites(facts, ran)
        ordered = Capability.PLAN_ORDER in evidence.backend.capabilities
        if ordered and not (evidence.case.request.leading_shape or evidence.case.request.pipeline):
            _same_order(planned, ran)
        if not any(step.origins for step in ran):
            raise NothingToCheck("no step of the trace can be matched with one of the plan")


def _work(steps: Iterable[Step | Executed]) -> set[tuple[str, str]]:
    return {
        (s.role, node) for s in steps for node in s.origins if s.role in ("forward", "recompute")
    }


def _key(step: Step | Executed) -> tuple[str, ...]:
    return (step.op, step.role, *sorted(step.origins))


def _same_work(planned: list[Step], ran: list[Executed]) -> None:
    for role, node in sorted(_work(s for s in planned if s.kind != "view") - _work(ran)):
        raise Violation(
            f"a {role} step of {node}, as planned", "none ran", f"{role} step did not run"
        )
    for role, node in sorted(_work(ran) - _work(planned)):
        raise Violation(
            f"no {role} step of {node}, as planned", "one ran", f"unplanned {role} step"
        )


def _same_overwrites(facts: Facts, ran: list[Executed]) -> None:
    claims: dict[tuple[str, ...], set[bool | None]] = {}
    for step in facts.steps:
        placed = step.origins and all(name in facts.regions for name in step.writes)
        claims.setdefault(_key(step), set()).add(facts.is_in_place(step) if placed else None)
    for executed in ran:
        if executed.inplace is not None and claims.get(_key(executed)) == {not executed.inplace}:
            planned, seen = ("out of", "in") if executed.inplace else ("in", "out of")
            raise Violation(
                f"{label(executed)} runs {planned} place, as planned",
                f"it ran {seen} place",
                f"ran {seen} place against the plan",
            )


def _same_order(planned: list[Step], ran: list[Executed]) -> None:
    """Compares the steps that can be told apart: those that each side lists exactly once."""
    in_plan, in_run = Counter(map(_key, planned)), Counter(map(_key, ran))
    single = {key for key, count in in_plan.items() if count == in_run[key] == 1 and key[2:]}
    expected = [step for step in planned if _key(step) in single]
    for step, executed in zip(expected, (s for s in ran if _key(s) in single), strict=True):
        if _key(step) != _key(executed):
            raise Violation(
                f"{label(step)} runs before {label(executed)}, as planned",
                "they ran the other way round",
                "ran in another order",
            )


class PlanHoldsLatestRun(Check, frozen=True):
    """No anchor of the latest run has more elements than the plan gives it."""

    shows = (Capability.PLAN_ORDER,)

    def judge(self, evidence: Evidence) -> None:
        plan, seen = facts_of(evidence.plan).plan, evidence.seen.runs[-1].anchors
        values = {name: plan.values.get(plan.anchors.get(name, name)) for name in seen}
        shapes = {name: v.shape for name, v in values.items() if v and v.shape is not None}
        if not shapes:
            raise NothingToCheck("the plan gives no anchor a shape")
        for name, shape in shapes.items():
            if prod(shape) < np.size(seen[name]):
                expected = f"{name!r} fits its planned shape {list(shape)}"
                raise Violation(expected, str(list(np.shape(seen[name]))), "plan of other shapes")


class PlanIsTight(Check, frozen=True):
    """The declared peak is the derived one, and no kernel needs a copy that the plan leaves out."""

    shows = ORDER_AND_BUFFERS

    def judge(self, evidence: Evidence) -> None:
        facts = facts_of(evidence.plan)
        for step in facts.steps + facts.inner_steps:
            if step.kind == "compute" and len(step.writes) == 1 and not step.scratch_bytes:
                _lines_up(facts, step)
        if facts.plan.peak_bytes != (derived := peak_bytes(facts)):
            raise Violation(
                f"a declared peak of {derived:,} bytes, as its buffers imply",
                f"{facts.plan.peak_bytes}",
                "peak misstated",
            )


def _lines_up(facts: Facts, step: Step) -> None:
    def layout(name: str) -> object:
        value = facts.plan.values[name]
        axes = zip(value.shape or (), strides_of(value), strict=True)
        return facts.regions[name], [axis for axis in axes if axis[0] > 1]

    for position in facts.overwritten(step):
        operand = step.reads[position]
        if step.op in ("MatMul", "Conv") or layout(operand) != layout(step.writes[0]):
            raise Violation(
                f"{label(step)} writes each element over the one that it came from, or elsewhere",
                f"its result overlaps {operand!r} in another way",
                "result overlaps an operand askew",
            )
