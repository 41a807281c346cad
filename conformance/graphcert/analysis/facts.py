"""A plan that has been found well formed, with the tables that every analysis needs."""

from collections.abc import Sequence
from functools import cached_property

from graphcert.analysis.regions import Region, regions_of
from graphcert.analysis.steps import CONTROL_FLOW, flatten, leaves
from graphcert.analysis.wellformed import well_formed
from graphcert.interface import Graph, Plan, Step


class Facts:
    """Raises `BackendError` for a malformed plan."""

    def __init__(self, plan: Plan) -> None:
        self.plan = well_formed(plan)
        self.graphs = {graph.name: graph for graph in self.plan.graphs}
        self.main = self.plan.graphs[0]

    @cached_property
    def steps(self) -> list[Step]:
        """The main graph as memory sees it: calls are opened, fused steps are not."""
        return flatten(self.main.steps)

    @cached_property
    def leaves(self) -> list[Step]:
        """The main graph's finest steps."""
        return leaves(self.main.steps)

    @cached_property
    def regions(self) -> dict[str, Region]:
        return regions_of(self.plan)

    def inner_graphs(self, steps: Sequence[Step]) -> list[Graph]:
        """The graphs that the branches and loops among these steps run, at any depth."""
        found: dict[str, Graph] = {}
        pending = list(steps)
        while pending:
            step = pending.pop()
            for name in step.callees if step.kind in CONTROL_FLOW else ():
                if name not in found:
                    found[name] = self.graphs[name]
                    pending += flatten(found[name].steps)
        return list(found.values())

    @cached_property
    def inner_steps(self) -> list[Step]:
        """The steps inside all branches and loops."""
        return [step for graph in self.inner_graphs(self.steps) for step in flatten(graph.steps)]

    def overwritten(self, step: Step) -> list[int]:
        """The positions of the operands that a step writes over. A view writes over none."""
        if step.kind == "view":
            return []
        regions = self.regions
        results = [regions[name] for name in step.writes if name in regions]
        return [
            position
            for position, name in enumerate(step.reads)
            if name in regions and any(regions[name].overlaps(result) for result in results)
        ]

    def is_in_place(self, step: Step) -> bool:
        """Whether a step's result shares memory with an operand, as a view or by overwriting."""
        return step.kind == "view" or bool(self.overwritten(step))


_latest: list[tuple[Plan, Facts]] = []


def facts_of(plan: Plan) -> Facts:
    """Remembers the latest plan, since all the checks of a case ask about the same one."""
    if not (_latest and _latest[0][0] is plan):
        _latest[:] = [(plan, Facts(plan))]
    return _latest[0][1]
