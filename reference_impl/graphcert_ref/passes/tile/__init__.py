"""Run stretches of the step on one slice of the batch at a time, where that lowers the peak.

A stretch may be one layer's rerun and gradients, or the whole step. Weight gradients are summed
over the slices, so the result is the same.
"""

from dataclasses import dataclass

from graphcert_ref.ir import Module
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.schedule import reorder
from graphcert_ref.passes.tile.axes import batch_of
from graphcert_ref.passes.tile.segments import Options
from graphcert_ref.passes.tile.unroll import unroll

_WORTH_TILING = 1 << 22
"""Unless `fuse` is asked for by name, a step that makes fewer bytes is not tiled."""


@dataclass(frozen=True)
class Tile(Pass):
    """Takes the cheapest tiles that reach `module.tile_aim`, which `FitBudget` sets."""

    name = "tile"

    def run(self, module: Module, log: Decisions) -> None:
        if module.tile_aim is None:
            return
        options, graph = options_of(module), module.main
        tiling, order = options.cheapest(module.tile_aim), list(graph.nodes)
        for start, stop, tiles, *_ in reversed(tiling.segments if tiling else ()):
            order[start:stop] = unroll(graph, order[start:stop], options.cuts, tiles, log)
        graph.nodes = order
        graph.sort()


def can_tile(module: Module) -> bool:
    """Tiles fix their own order, so they give way to a pipeline and to the user's wishes."""
    graph, request = module.main, module.request
    ordered = request.ordering or any(h.schedule_priority or h.keep for h in request.hints.values())
    made = sum(value.nbytes for node in graph.nodes for value in node.outputs)
    is_worth_it = request.fuse or made >= _WORTH_TILING
    return bool(is_worth_it and batch_of(graph) > 1 and not (ordered or module.pipelined))


def options_of(module: Module) -> Options:
    """For a module as `Tile` will find it."""
    reorder(module, module.main, forward_first=True)
    return Options(module.main)
