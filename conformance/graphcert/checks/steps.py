"""Checks of which steps a plan has."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from graphcert.analysis.facts import facts_of
from graphcert.analysis.relations import relations
from graphcert.analysis.steps import label
from graphcert.checks.base import Check, Evidence, NothingToCheck, Violation
from graphcert.checks.bounds import ORDER_AND_ORIGINS, Bounded, listed
from graphcert.interface import Capability, Step
from graphcert.interface.plan import Role


class Steps(Bounded, frozen=True, kw_only=True):
    """Counts the steps that match every field given. Calls are opened unless `scope` is "main"."""

    shows = (Capability.PLAN_ORIGINS,)

    op: str | None = None
    role: Role | None = None
    nodes: tuple[str, ...] = ()
    scope: Literal["all", "main"] = "all"

    def _matches(self, step: Step) -> bool:
        return (
            self.op in (None, step.op)
            and self.role in (None, step.role)
            and not (self.nodes and set(self.nodes).isdisjoint(step.origins))
        )

    def judge(self, evidence: Evidence) -> None:
        facts = facts_of(evidence.plan)
        steps = facts.main.steps if self.scope == "main" else facts.leaves + facts.inner_steps
        if self.nodes and not any(step.origins for step in steps):
            raise NothingToCheck("no step has an origin")
        found = [label(step) for step in steps if self._matches(step)]
        what = " ".join(filter(None, [self.role, self.op, "steps"]))
        what += f" of {listed(self.nodes)}" if self.nodes else ""
        self.require(len(found), what, "steps", listed(found))


class StepsPerNode(Check, frozen=True):
    """How many steps, of the given roles, have their origin in each node."""

    shows = (Capability.PLAN_ORIGINS,)

    counts: Mapping[str, int]
    roles: tuple[Role, ...] = ("forward", "recompute", "gradient")

    def judge(self, evidence: Evidence) -> None:
        steps = [step for step in facts_of(evidence.plan).leaves if step.role in self.roles]
        _compare(self.counts, Counter(node for step in steps for node in step.origins), "node")


class Relations(Check, frozen=True):
    """How many steps have each relation to the loss."""

    shows = ORDER_AND_ORIGINS

    counts: Mapping[str, int]

    def judge(self, evidence: Evidence) -> None:
        _compare(self.counts, Counter(relation for _, relation in _related(evidence)), "relation")


class RerunsFeedTheBackwardPass(Check, frozen=True):
    """Each recomputed step is ToFromLoss: the backward pass reads it, and it needs no gradient."""

    shows = ORDER_AND_ORIGINS

    def judge(self, evidence: Evidence) -> None:
        reruns = [pair for pair in _related(evidence) if pair[0].role == "recompute"]
        if not reruns:
            raise NothingToCheck("no step is recomputed")
        for step, relation in reruns:
            if relation != "ToFromLoss":
                raise Violation(f"{label(step)} is ToFromLoss", relation, f"rerun is {relation}")


class BackwardPassUnchanged(Check, frozen=True):
    """There are as many FromLoss steps as there are without recompute."""

    shows = ORDER_AND_ORIGINS

    def judge(self, evidence: Evidence) -> None:
        seen = evidence.under(evidence.case.request.replace(recompute="none"))
        without = Evidence(evidence.case, evidence.backend, seen, evidence.under)
        counts = [Counter(relation for _, relation in _related(e)) for e in (without, evidence)]
        _compare({"FromLoss": counts[0]["FromLoss"]}, counts[1], "relation")


def _related(evidence: Evidence) -> list[tuple[Step, str]]:
    facts, case = facts_of(evidence.plan), evidence.case
    if any(not step.reads and not step.writes for step in facts.leaves):
        raise NothingToCheck("the plan does not show what each fused step reads and writes")
    found = relations(facts, case.model.graph, case.request.loss or "")
    return list(zip(facts.leaves, found, strict=True))


def _compare(expected: Mapping[str, int], seen: Counter[str], key: str) -> None:
    if wrong := [name for name, count in expected.items() if seen[name] != count]:
        raise Violation(
            listed(f"{name}: {expected[name]} steps" for name in wrong),
            listed(f"{name}: {seen[name]}" for name in wrong),
            f"wrong number of steps per {key}",
        )
