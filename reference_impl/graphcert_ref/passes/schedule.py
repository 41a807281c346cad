"""Fix the order in which nodes run."""

from dataclasses import dataclass, replace
from itertools import groupby

from graphcert.interface import BadInput
from graphcert_ref.algorithms.order import Cycle
from graphcert_ref.algorithms.scheduling import Allocation, Problem, Units, schedule, units_of
from graphcert_ref.ir import Call, Graph, Module
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.buffers import arena_uses, places_of
from graphcert_ref.passes.phases import is_backward, is_implicit

_ONCE_PER_BATCH = 1 << 62


@dataclass(frozen=True)
class Schedule(Pass):
    """Obey the hard constraints; then priorities, ties, peak bytes and summed liveness."""

    name = "schedule"

    def run(self, module: Module, log: Decisions) -> None:
        for graph in module.graphs():
            reorder(module, graph)


def reorder(module: Module, graph: Graph, *, forward_first: bool = False) -> None:
    """`forward_first` keeps the two passes apart, as implicit reruns would."""
    if len(graph.nodes) > 1:
        problem = replace(_problem(module, graph, forward_first), allocations=_allocations(graph))
        try:
            graph.nodes = [graph.nodes[step] for step in schedule(problem)]
        except Cycle as cycle:
            raise _contradiction(graph, cycle) from None


def units(module: Module, graph: Graph) -> Units:
    """The runs of nodes that any later schedule keeps together, and the order that binds them."""
    return units_of(_problem(module, graph))


def outermost(call: Call | None) -> Call | None:
    while call and call.parent:
        call = call.parent
    return call


def _problem(module: Module, graph: Graph, forward_first: bool = False) -> Problem:
    nodes = graph.nodes
    step_of = {node: step for step, node in enumerate(nodes)}
    predecessors = [list({step_of[p]: None for p in node.predecessors()}) for node in nodes]
    sites = groupby(range(len(nodes)), lambda step: outermost(nodes[step].call))
    return Problem(
        predecessors,
        bins=_bins(module, predecessors, forward_first) if graph is module.main else None,
        runs=[list(steps) for site, steps in sites if site],
        priorities={
            step: node.hint.schedule_priority
            for step, node in enumerate(nodes)
            if node.hint.schedule_priority and node.role == "forward"
        },
        ties=[
            (step_of[earlier], step)
            for step, node in enumerate(nodes)
            for earlier, tied in node.after.items()
            if tied
        ],
    )


def _allocations(graph: Graph) -> list[Allocation]:
    allocations = [
        Allocation(buffer.size, use.steps, use.from_start, use.to_end)
        for buffer, use in arena_uses(graph, places_of(graph)).items()
    ]
    for step, node in enumerate(graph.nodes):
        if not node.is_view and (size := node.op.scratch_bytes(node)):
            allocations.append(Allocation(size, [step]))
    return allocations


def _bins(module: Module, predecessors: list[list[int]], forward_first: bool) -> list[int] | None:
    """Stages in order, then once-per-batch work. Implicit recompute splits each stage in two."""
    nodes = module.main.nodes
    bins = [
        _ONCE_PER_BATCH if node.once_per_batch else 2 * (node.stage or 0) if module.pipelined else 0
        for node in nodes
    ]
    if forward_first or (is_implicit(module) and any(node.role == "recompute" for node in nodes)):
        for step, node in enumerate(nodes):
            bins[step] += is_backward(node) or any(
                bins[earlier] == bins[step] + 1 for earlier in predecessors[step]
            )
    return bins if any(bins) else None


def _contradiction(graph: Graph, cycle: Cycle) -> BadInput:
    first, second = (graph.nodes[step] for step in cycle.nodes[:2])
    return BadInput(
        f"no legal order: {(first.name or first.op.name)!r} must run before "
        f"{(second.name or second.op.name)!r}, but belongs to a later stage or phase"
    )
