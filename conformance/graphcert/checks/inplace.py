"""Checks of what works in place."""

from graphcert.analysis.facts import Facts, facts_of
from graphcert.analysis.steps import flatten, label
from graphcert.analysis.verifier import overwrites
from graphcert.checks.base import Check, Evidence, Held, NothingToCheck, Violation
from graphcert.checks.bounds import ORDER_AND_BUFFERS, Bounded, listed, require_shown
from graphcert.checks.plan import refuse_flaws
from graphcert.interface import Capability, Step

_ORIGINS_AND_BUFFERS = (Capability.PLAN_ORIGINS, Capability.PLAN_BUFFERS)


def _own_steps(facts: Facts) -> dict[str, list[Step]]:
    """Each node's forward steps, less those that it shares with other nodes or that hide memory."""
    found: dict[str, list[Step]] = {}
    for step in facts.steps + facts.inner_steps:
        alone = step.role == "forward" and len(step.origins) == 1
        if alone and any(name in facts.regions for name in step.writes):
            found.setdefault(step.origins[0], []).append(step)
    return found


class NothingLiveIsOverwritten(Check, frozen=True):
    """The replay of memory, as a check that a plan with no buffers cannot pass."""

    shows = ORDER_AND_BUFFERS

    def judge(self, evidence: Evidence) -> None:
        facts = facts_of(evidence.plan)
        if not facts.regions:
            raise NothingToCheck("no value has a place")
        refuse_flaws(overwrites(facts))


class InPlace(Bounded, frozen=True, kw_only=True):
    """Counts how many of these nodes are views, or write over an operand."""

    shows = _ORIGINS_AND_BUFFERS

    nodes: tuple[str, ...]

    def judge(self, evidence: Evidence) -> Held:
        facts = facts_of(evidence.plan)
        steps = _own_steps(facts)
        found = [node for node in self.nodes if any(map(facts.is_in_place, steps.get(node, ())))]
        # A node that was fused away might have been the one to make up the number.
        if len(found) < (self.exactly or self.at_least) or steps.keys().isdisjoint(self.nodes):
            require_shown(self.nodes, steps)
        self.require(len(found), f"of {listed(self.nodes)} in place", "in place", listed(found))
        return Held(f"{len(found)} of {len(self.nodes)} in place")


class Overwrites(Check, frozen=True):
    """A node writes over the operand at this position."""

    shows = _ORIGINS_AND_BUFFERS

    node: str
    operand: int

    def judge(self, evidence: Evidence) -> None:
        facts = facts_of(evidence.plan)
        steps = _own_steps(facts)
        require_shown([self.node], steps)
        step = steps[self.node][-1]
        if (positions := facts.overwritten(step)) != [self.operand]:
            raise Violation(
                f"{label(step)} writes over operand {self.operand}",
                f"it writes over operand {positions[0]}" if positions else "it is out of place",
                "wrong operand overwritten",
            )


class KeepsItsName(Check, frozen=True):
    """The step that stands for a node still makes the named value, and has the node in its name."""

    shows = (Capability.PLAN_ORIGINS,)

    node: str
    value: str

    def judge(self, evidence: Evidence) -> None:
        steps = flatten(facts_of(evidence.plan).steps, ("fused",))
        own = [step for step in steps if step.role == "forward" and self.node in step.origins]
        if not any(self.value in step.writes and self.node in step.name for step in own):
            raise Violation(
                f"a step named after {self.node} makes {self.value!r}",
                listed(f"{step.name!r} makes {listed(step.writes)}" for step in own) or "no step",
                "name lost",
            )
