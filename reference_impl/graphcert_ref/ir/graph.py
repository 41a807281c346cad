"""Graphs, and the module that the passes work on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from graphcert.interface import Array, BadInput, Request
from graphcert_ref.ir.node import Kind, Node, Type, Value

if TYPE_CHECKING:
    from graphcert_ref.ops.definition import Op

SEED, MICRO_BATCH, UPDATES, ITERATION = range(4)
"""The fields of the clock, an int64 vector that the executor keeps. MICRO_BATCH numbers the one
being worked on, counting across steps; UPDATES counts the finished batches; ITERATION tells the
trips of the enclosing loops apart."""


class Names:
    """Hands out names that are unique in a module."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(reserved, 0)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}.{self._uses[stem]}"
        self._uses[name] = 0
        return name


class Graph:
    """Nodes in an order in which they can run. After `schedule`, it is the order that they run in.

    `add` appends and `remove` only marks, so both take constant time. A pass that uses either ends
    with `sort`. Constants, weights and state belong to no list: they are operands with `data`.
    """

    __slots__ = (
        "arena_bytes",
        "clock",
        "inputs",
        "name",
        "names",
        "nodes",
        "outputs",
        "peak_bytes",
    )

    def __init__(self, name: str, names: Names, clock: Array | None = None) -> None:
        self.name = name
        self.names = names
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.clock = self.stored(
            "clock", np.zeros(4, np.int64) if clock is None else clock, "state"
        )
        self.arena_bytes = 0
        self.peak_bytes: int | None = None

    def subgraph(self, name: str) -> "Graph":
        """A new, empty graph of the same module."""
        return Graph(self.names.fresh(name), self.names, self.clock.data)

    def value(self, stem: str, type: Type, kind: Kind = "activation") -> Value:
        return Value(self.names.fresh(stem), type, kind)

    def stored(self, stem: str, data: Array, kind: Kind = "constant") -> Value:
        """A value that lives outside the arena, in `data`, which must be row-major."""
        shape = None if data.dtype.kind in "OU" else data.shape
        return Value(self.names.fresh(stem), Type(data.dtype, shape), kind, data)

    def add(
        self,
        op: "Op",
        inputs: Sequence[Value],
        outputs: Sequence[Value] | None = None,
        *,
        like: Node | None = None,
    ) -> Node:
        """Append a node that inherits from `like`. Without `outputs`, the shape rule makes them."""
        node = Node(op, like)
        if outputs is None:
            kind: Kind = "gradient" if node.role == "gradient" else "activation"
            stem = f"{node.name}:{op.name}" if node.name else op.name
            outputs = [self.value(stem, type, kind) for type in op.result_types(inputs)]
            for result, operand in node.overwrites.items():
                outputs[result].kind = inputs[operand].kind
        node.inputs = list(inputs)
        node.outputs = list(outputs)
        for position, value in enumerate(inputs):
            value.readers.setdefault(node, []).append(position)
        for value in outputs:
            value.producer = node
        self.nodes.append(node)
        return node

    def clone(self, node: Node) -> Node:
        """Append a twin with the same operands, fresh results and no ordering edges."""
        outputs = [self.value(value.name, value.type, value.kind) for value in node.outputs]
        twin = self.add(node.op, node.inputs, outputs, like=node)
        twin.graphs = tuple(graph.copy() for graph in node.graphs)
        twin.body = node.body
        return twin

    def copy(self) -> "Graph":
        """A twin of a subgraph, under fresh names. It shares only the stored arrays."""
        twin = self.subgraph(self.name)
        twins = {self.clock: twin.clock}

        def twin_of(value: Value) -> Value:
            if value not in twins:
                name = self.names.fresh(value.name)
                twins[value] = Value(name, value.type, value.kind, value.data)
            return twins[value]

        twin.inputs = [twin_of(value) for value in self.inputs]
        made: dict[Node, Node] = {}
        for node in self.nodes:
            inputs, outputs = map(twin_of, node.inputs), map(twin_of, node.outputs)
            made[node] = twin.add(node.op, list(inputs), list(outputs), like=node)
            made[node].body = node.body
            made[node].graphs = tuple(graph.copy() for graph in node.graphs)
            for earlier, tied in node.after.items():
                twin.order(made[earlier], made[node], tied)
        twin.set_outputs(map(twin_of, self.outputs))
        return twin

    def remove(self, node: Node) -> None:
        """Unlink a node, with its ordering edges."""
        node.is_removed = True
        for value in node.inputs:
            value.readers.pop(node, None)
        for value in node.outputs:
            if value.producer is node:
                value.producer = None
        for other in node.after:
            del other.before[node]
        for other in node.before:
            del other.after[node]
        node.after, node.before = {}, {}

    def truncate(self, count: int) -> None:
        """Take back all nodes but the first `count`."""
        for node in self.nodes[count:]:
            self.remove(node)
        del self.nodes[count:]

    def order(self, first: Node, second: Node, tied: bool = False) -> None:
        """Run `first` before `second`; if tied, as shortly before as is legal."""
        first.before[second] = second.after[first] = tied or first.before.get(second, False)

    def set_outputs(self, values: Iterable[Value]) -> None:
        for value in self.outputs:
            value.is_output = False
        self.outputs = list(values)
        for value in self.outputs:
            value.is_output = True

    def sort(self) -> None:
        """Drop removed nodes, and pull each node that stands too late up to its first dependant."""
        order: list[Node] = []
        finished: dict[Node, bool] = {}
        for root in self.nodes:
            if root.is_removed or root in finished:
                continue
            finished[root] = False
            stack = [(root, root.predecessors())]
            while stack:
                node, pending = stack[-1]
                for earlier in pending:
                    if earlier not in finished:
                        finished[earlier] = False
                        stack.append((earlier, earlier.predecessors()))
                        break
                    if not finished[earlier]:
                        raise _cycle([entry[0] for entry in stack], earlier)
                else:
                    finished[node] = True
                    order.append(node)
                    stack.pop()
        self.nodes = order

    def values(self) -> Iterator[Value]:
        """Each value that the graph touches, once, in order of first use."""
        seen = dict.fromkeys(self.inputs)
        for node in self.nodes:
            for value in node.inputs:
                seen[value] = None
            for value in node.outputs:
                seen[value] = None
        seen.update(dict.fromkeys(self.outputs))
        return iter(seen)

    def walk(self) -> Iterator["Graph"]:
        """Every graph nested in this one, innermost first, and then this one."""
        for node in self.nodes:
            for graph in node.graphs:
                yield from graph.walk()
        yield self


def _cycle(path: list[Node], start: Node) -> BadInput:
    names = [node.name or node.op.name for node in reversed(path[path.index(start) :])]
    shown = " -> ".join(map(repr, names[:10])) + (" -> ..." if len(names) > 10 else "")
    return BadInput(f"the data flow and ordering constraints form a cycle: {shown}")


@dataclass(eq=False)
class Module:
    """One micro-batch of work and its update.

    `main.outputs` are the values of `anchors`, in order. Under accumulation the executor zeroes
    the accumulators before each batch, and runs `once_per_batch` nodes, which the schedule must put
    last, after its last micro-batch only.

    If `pipelined`, every other node has a stage, and the schedule lists the stages in order. At
    tick t the executor runs stage s on micro-batch t - s, all in the one arena. So no arena value
    may be read outside the stage that writes it: it must pass through a ring of kind "stash", with
    `clock[MICRO_BATCH]` choosing the slot. Inputs are filled before the first stage, and an anchor
    is read at the end of the stage that writes it.
    """

    main: Graph
    request: Request
    anchors: list[str] = field(default_factory=list)
    weights: dict[str, Value] = field(default_factory=dict)
    """Initializers that are not constants: those to differentiate, and running statistics."""
    trainable: list[str] = field(default_factory=list)
    gradients: dict[Value, Value] = field(default_factory=dict)
    """From autodiff, for the updates."""
    named: dict[str, Value] = field(default_factory=dict)
    """The main graph's values by their names in the model, as imported."""
    loss: Value | None = None
    loss_stage: int | None = None
    pipelined: bool = False
    tile_aim: float | None = None
    """The estimated peak that `tile` is to reach, as chosen for a budget. None: no tiles."""
    state: dict[str, Array] = field(default_factory=dict)
    """The storage of weights and optimizer state, shared by the plans for all feed shapes."""

    accumulators: dict[str, Array] = field(default_factory=dict)
    """By weight. Those plans share these too, though they hold nothing between batches."""
    settings: dict[str, Value] = field(default_factory=dict)
    """The optimizer's values for each weight that is updated."""
    loss_scale: Array | None = None

    def is_gradient(self, anchor: str) -> bool:
        return anchor not in self.named

    def graphs(self) -> list[Graph]:
        """Every graph, innermost first and the main one last."""
        return list(self.main.walk())
