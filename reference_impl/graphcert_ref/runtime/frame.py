"""A graph, bound to the memory that `allocate` planned for it."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphcert.interface import Array, BadInput, Executed, GraphcertError
from graphcert_ref.ir import Graph, Node, Value
from graphcert_ref.ir.graph import MICRO_BATCH
from graphcert_ref.ir.memory import ALIGNMENT
from graphcert_ref.ops.control import Control
from graphcert_ref.ops.definition import Kernel
from graphcert_ref.ops.foreign import cell
from graphcert_ref.runtime.engine import Bound, Engine

_NO_SCRATCH = np.empty(0, np.uint8)


class Stretch(NamedTuple):
    """Nodes that run one after another. An If or Loop is a stretch by itself."""

    arrays: dict[Value, Array]
    """Not the frame, as that cycle would keep an old arena until the collector next ran."""
    nodes: list[Node]
    kernels: list[Bound]

    def shares_memory(self, node: Node) -> bool:
        """Whether a result really overlaps an operand."""
        arrays = self.arrays
        return any(
            np.shares_memory(arrays[y], arrays[x]) for y in node.outputs for x in node.inputs
        )


class Trace:
    """The stretches that have run, each with its micro-batch."""

    def __init__(self) -> None:
        self.entries: list[tuple[Stretch, int]] = []
        self.first_micro_batch = 0

    def steps(self) -> list[Executed]:
        return [
            Executed(
                part.op.name,
                part.role,
                part.origins,
                micro_batch - self.first_micro_batch,
                node.stage,
                None if node.body else stretch.shares_memory(node),
            )
            for stretch, micro_batch in self.entries
            for node in stretch.nodes
            for part in node.body or (node,)
        ]


def new_arena(size: int) -> Array:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


class Frame:
    def __init__(
        self,
        graph: Graph,
        arena: Array,
        engine: Engine,
        trace: Trace,
        outer: dict[Value, Array] | None = None,
    ) -> None:
        assert graph.clock.data is not None
        self.clock = graph.clock.data
        self._graph, self._arena, self._engine, self._trace = graph, arena, engine, trace
        self._outer = outer or {}
        self._borrowed = {v.place.buffer: array for v, array in self._outer.items() if v.place}
        self._arrays = {value: self._locate(value) for value in graph.values()}
        self.inputs = [self._arrays[value] for value in graph.inputs]
        self.outputs = [self._arrays[value] for value in graph.outputs]

    def _locate(self, value: Value) -> Array:
        if value.kind == "outer":
            return self._outer[value]
        if value.place is None:
            return cell() if value.data is None else value.data
        buffer, (shape, strides, offset) = value.place
        if value.data is not None and value.data is buffer.storage:
            return value.data
        if 0 in shape:
            return np.empty(shape, value.dtype)
        whole = self._borrowed[buffer] if buffer.is_outer else buffer.storage
        memory = self._arena if whole is None else whole.reshape(-1, copy=False).view(np.uint8)
        size = value.dtype.itemsize
        start = (buffer.offset or 0) + offset * size
        return np.ndarray(shape, value.dtype, memory, start, [step * size for step in strides])

    def bind(self, nodes: Iterable[Node]) -> list[Stretch]:
        stretches = [Stretch(self._arrays, [], [])]
        for node in nodes:
            if isinstance(node.op, Control):
                stretches += [
                    Stretch(self._arrays, [], [(node, self._kernel(node))]),
                    Stretch(self._arrays, [], []),
                ]
                continue
            stretches[-1].nodes.append(node)
            if not node.is_view:
                stretches[-1].kernels.append((node, self._kernel(node)))
        return [
            stretch._replace(kernels=self._engine.join(stretch.kernels))
            for stretch in stretches
            if stretch.nodes or stretch.kernels
        ]

    def _kernel(self, node: Node) -> Kernel:
        inputs = [self._arrays[value] for value in node.inputs]
        outputs = [self._arrays[value] for value in node.outputs]
        scratch = _NO_SCRATCH
        if node.scratch is not None:
            scratch = self._arena[node.scratch.offset :][: node.scratch.size]
        if isinstance(node.op, Control):
            outer = {value: self._arrays[operand] for value, operand in node.outer_values()}
            frames = [
                Frame(graph, scratch, self._engine, self._trace, outer) for graph in node.graphs
            ]
            return functools.partial(node.op.drive, frames, inputs, outputs)
        return self._engine.bind(node, inputs, outputs, scratch)

    @functools.cached_property
    def _whole(self) -> list[Stretch]:
        return self.bind(self._graph.nodes)

    def run(self, stretches: list[Stretch] | None = None) -> None:
        """Run some of the graph, or all of it."""
        for stretch in self._whole if stretches is None else stretches:
            for node, kernel in stretch.kernels:
                try:
                    kernel()
                except GraphcertError:
                    raise
                except (ValueError, IndexError, MemoryError) as error:
                    raise BadInput(f"node {node.name!r} ({node.op.name}): {error}") from error
            self._trace.entries.append((stretch, int(self.clock[MICRO_BATCH])))
