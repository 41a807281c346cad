"""Checks of the order that steps run in."""

from itertools import pairwise

from graphcert.analysis.facts import facts_of
from graphcert.analysis.optimum import Problem, SearchTooLarge, least_peak
from graphcert.analysis.steps import label
from graphcert.checks.base import Check, Evidence, Held, NothingToCheck, Violation
from graphcert.checks.bounds import (
    ORDER_AND_BUFFERS,
    ORDER_AND_ORIGINS,
    forward_positions,
    listed,
    require_shown,
)
from graphcert.interface import Capability


def _positions(evidence: Evidence) -> dict[str, list[int]]:
    """The steps inside a fused one count as running together."""
    return forward_positions(facts_of(evidence.plan).steps)


class InOrder(Check, frozen=True):
    """These nodes run in this order, each at most `within` steps after the one before."""

    shows = ORDER_AND_ORIGINS

    nodes: tuple[str, ...]
    within: int | None = None

    def judge(self, evidence: Evidence) -> None:
        positions = _positions(evidence)
        require_shown(self.nodes, positions)
        if len({positions[node][-1] for node in self.nodes}) == 1:
            raise NothingToCheck(f"{listed(self.nodes)} run as one step")
        for early, late in pairwise(self.nodes):
            distance = positions[late][-1] - positions[early][-1]
            if distance < 0:
                raise Violation(f"{early} runs before {late}", "it runs after", "wrong order")
            if self.within is not None and distance > self.within:
                expected = f"{late} runs at most {self.within} steps after {early}"
                raise Violation(expected, f"{distance} steps after", "too far apart")


class OpsInOrder(Check, frozen=True):
    """The ops of all the steps, in order."""

    shows = (Capability.PLAN_ORDER,)

    ops: tuple[str, ...]

    def judge(self, evidence: Evidence) -> None:
        seen = tuple(step.op for step in facts_of(evidence.plan).leaves)
        if seen != self.ops:
            at = next(
                (i for i, (a, b) in enumerate(zip(seen, self.ops, strict=False)) if a != b), 0
            )
            raise Violation(
                f"from step {at}: {listed(self.ops[at:])}", listed(seen[at:]), "other ops"
            )


class OrderIsLegal(Check, frozen=True):
    """No node runs before one that it reads from. Scores the order's peak against the least.

    Both are peaks of the model's own values, with nothing in place and with the nodes fused as the
    plan has them, so the score measures the scheduler alone. `least` is the optimum of the unfused
    nodes, if a closed form gives it.
    """

    shows = ORDER_AND_ORIGINS

    least: int | None = None
    within: float | None = None
    """For an exact rule, the most that the score may be."""

    def judge(self, evidence: Evidence) -> Held:
        positions = _positions(evidence)
        problem = Problem.of_model(evidence.case.model, evidence.case.anchors)
        writers = {name: task.name for task in problem.tasks for name in task.writes}
        edges = [
            (writers[n], t.name) for t in problem.tasks for n in sorted(t.reads) if n in writers
        ]
        shown = [edge for edge in edges if edge[0] in positions and edge[1] in positions]
        if not shown:
            raise NothingToCheck("the plan shows no node together with one that it reads from")
        for writer, reader in shown:
            if positions[reader][-1] < positions[writer][0]:
                raise Violation(f"{writer} runs before {reader}", "it runs after", "wrong order")
        as_run = problem.grouped(_ranks(problem, positions))
        try:
            if self.least and len(as_run.tasks) < len(problem.tasks):
                raise SearchTooLarge("the least is known only with no nodes fused")
            least = self.least or least_peak(as_run)
        except SearchTooLarge as limit:
            if self.within is not None:
                raise NothingToCheck(str(limit)) from None
            return Held(f"not scored: {limit}")
        peak = as_run.peak(as_run.tasks)
        if self.within is not None and peak > self.within * least:
            expected = f"a peak of at most {self.within:g} times the least, {least:,} bytes"
            raise Violation(expected, f"{peak:,} bytes", "order wastes memory")
        return Held(f"peak {peak:,} bytes; the least is {least:,}", peak / least)


def _ranks(problem: Problem, positions: dict[str, list[int]]) -> dict[str, int]:
    """When each node runs. One that the plan does not show is taken to be in its first reader."""
    never = 1 + max(at for ats in positions.values() for at in ats)
    needed_at: dict[str, int] = {}
    rank: dict[str, int] = {}
    for task in reversed(problem.tasks):
        own = positions.get(task.name, [never])[0]
        rank[task.name] = min([own, *(needed_at.get(name, never) for name in task.writes)])
        for name in task.reads:
            needed_at[name] = min(needed_at.get(name, never), rank[task.name])
    return rank


class ReadersAreNear(Check, frozen=True):
    """Each reader of one of these ops runs at most `within` steps after it."""

    shows = (Capability.PLAN_ORDER,)

    ops: tuple[str, ...]
    within: int
    pairs: int = 1
    """With fewer such readers there is too little to judge."""

    def judge(self, evidence: Evidence) -> Held:
        steps = facts_of(evidence.plan).leaves
        made = {name: at for at, s in enumerate(steps) if s.op in self.ops for name in s.writes}
        pairs = [(made[name], at) for at, s in enumerate(steps) for name in s.reads if name in made]
        for writer, reader in pairs:
            if reader - writer > self.within:
                early, late = label(steps[writer]), label(steps[reader])
                raise Violation(
                    f"{late} runs within {self.within} steps of {early}",
                    f"{reader - writer} steps after",
                    "too far apart",
                )
        if len(pairs) < self.pairs:
            raise NothingToCheck(f"only {len(pairs)} steps read a {' or '.join(self.ops)}")
        return Held(f"{len(pairs)} pairs checked")


class UpdatesFollowReads(Check, frozen=True):
    """A step that writes over a weight comes after every other reader of that weight."""

    shows = ORDER_AND_BUFFERS

    def judge(self, evidence: Evidence) -> Held:
        facts = facts_of(evidence.plan)
        last_read = {name: at for at, step in enumerate(facts.steps) for name in step.reads}
        updates = [
            (at, step.reads[position])
            for at, step in enumerate(facts.steps)
            if step.role == "update"
            for position in facts.overwritten(step)
            if facts.plan.values[step.reads[position]].kind == "weight"
        ]
        if not updates:
            raise NothingToCheck("no update writes over a weight")
        for at, weight in updates:
            if last_read[weight] > at:
                reader = label(facts.steps[last_read[weight]])
                expected = f"{weight!r} is updated after {reader} reads it"
                raise Violation(expected, "it is updated before", "update too early")
        return Held(f"{len(updates)} updates")


class SamePlanTwice(Check, frozen=True):
    """Compiling again gives the same steps in the same order, and the same places."""

    shows = (Capability.PLAN_ORDER,)

    def judge(self, evidence: Evidence) -> None:
        if evidence.under(evidence.case.request).plan != evidence.plan:
            raise Violation("the same plan from a second compile", "another", "plan varies")
