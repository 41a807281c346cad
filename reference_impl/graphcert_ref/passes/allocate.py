"""Give every value its place, and every buffer its offset in the arena."""

from dataclasses import dataclass

from graphcert_ref.algorithms.arena import Block, allocate, peak_bytes
from graphcert_ref.ir import Buffer, Graph, Module
from graphcert_ref.ir.memory import ALIGNMENT
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.buffers import arena_uses, places_of

_SMALLEST_FULLY_ALIGNED = 4096


@dataclass(frozen=True)
class Allocate(Pass):
    """Leaves what `ir.memory` describes."""

    name = "allocate"

    def run(self, module: Module, log: Decisions) -> None:
        for graph in module.graphs():
            _allocate(graph)


def _allocate(graph: Graph) -> None:
    places = places_of(graph)
    for value, place in places.items():
        value.place = place
    # The inputs are filled at time 0, and the nodes run from time 1.
    end = max(len(graph.nodes), 1)
    blocks = {
        buffer: Block(
            buffer.size,
            0 if use.from_start else use.steps[0] + 1,
            end if use.to_end else max(use.steps, default=-1) + 1,
            _alignment(buffer.size),
        )
        for buffer, use in arena_uses(graph, places).items()
    }
    live = [block for block in blocks.values() if block.last]
    for time, node in enumerate(graph.nodes, 1):
        if not node.is_view and (size := node.op.scratch_bytes(node)):
            node.scratch = Buffer(size)
            blocks[node.scratch] = Block(size, time, time, ALIGNMENT)
            # The gaps in a subgraph's arena are not live.
            used = max((inner.peak_bytes or 0 for inner in node.graphs), default=size)
            live.append(Block(used, time, time))
    arena = allocate(list(blocks.values()))
    for buffer, offset in zip(blocks, arena.offsets, strict=True):
        buffer.offset = offset
    stored = {buffer for buffer, _ in places.values() if buffer.storage is not None}
    graph.arena_bytes = arena.size
    graph.peak_bytes = peak_bytes(live) + sum(b.size for b in stored if not b.persistent)


def _alignment(size: int) -> int:
    """Padding would outweigh a small buffer. What divides its size suits its elements too."""
    return ALIGNMENT if size >= _SMALLEST_FULLY_ALIGNED else min(size & -size, ALIGNMENT) or 1
