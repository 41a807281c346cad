"""Values and nodes. Every value is written once; an update writes a new value over an old one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from graphcert.interface import Array, Hint
from graphcert.interface.plan import Role
from graphcert_ref.ir.memory import Buffer, Place

if TYPE_CHECKING:
    from graphcert_ref.ir.graph import Graph
    from graphcert_ref.ops.definition import Op

Shape = tuple[int, ...]
Kind = Literal[
    "input",
    "outer",
    "constant",
    "weight",
    "state",
    "accumulator",
    "stash",
    "activation",
    "gradient",
]
Mark = Literal["recompute", "checkpoint"] | None
NO_HINT = Hint()


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or "float" in dtype.type.__name__


class Type(NamedTuple):
    """The shape is None for a dynamic value: one of data-dependent shape, a sequence, an optional
    or a tensor of strings."""

    dtype: np.dtype[Any]
    shape: Shape | None


class Value:
    """A tensor.

    `data` is the content of a constant, and the live storage of a weight, state, accumulator or
    stash. `readers` maps each node that reads it to the operand positions. `is_output` marks an
    anchor of the main graph or a result of a subgraph. An input of kind "outer" is a subgraph's
    name for the matching operand of its If or Loop.
    """

    __slots__ = (
        "data",
        "dtype",
        "is_output",
        "kind",
        "name",
        "place",
        "producer",
        "readers",
        "type",
    )

    def __init__(
        self, name: str, type: Type, kind: Kind = "activation", data: Array | None = None
    ) -> None:
        self.name = name
        self.type = type
        self.dtype = type.dtype
        self.kind = kind
        self.data = data
        self.producer: Node | None = None
        self.readers: dict[Node, list[int]] = {}
        self.is_output = False
        self.place: Place | None = None

    @property
    def is_dynamic(self) -> bool:
        return self.type.shape is None

    @property
    def shape(self) -> Shape:
        """The shape of a value that is not dynamic."""
        shape = self.type.shape
        assert shape is not None, f"{self.name} is dynamic"
        return shape

    @property
    def size(self) -> int:
        """The number of elements, or 0 if it is dynamic."""
        return 0 if self.type.shape is None else math.prod(self.type.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def constant(self) -> Array | None:
        """Its content, if that is known now and never changes."""
        return self.data if self.kind == "constant" else None

    def replace_uses(self, new: "Value") -> None:
        """Make every reader read `new`. The graph's outputs stay as they are."""
        for reader, positions in self.readers.items():
            for position in positions:
                reader.inputs[position] = new
            new.readers.setdefault(reader, []).extend(positions)
        self.readers = {}

    def __repr__(self) -> str:
        return f"%{self.name}"


@dataclass(slots=True, eq=False)
class Call:
    """One site that calls the shared graph `callee`.

    Calls bind by reference, so a site keeps its own nodes in the caller's node list, each with
    `node.call` set to its innermost site, and is placed in memory like any other nodes. A site's
    nodes are adjacent in the schedule, and all sites of a callee hold equivalent nodes in the same
    order.
    """

    callee: str
    parent: "Call | None" = None


class Node:
    """One application of an op. The op carries the attributes. Make nodes with `Graph.add`."""

    __slots__ = (
        "after",
        "before",
        "body",
        "call",
        "device",
        "graphs",
        "hint",
        "inputs",
        "is_removed",
        "is_view",
        "mark",
        "name",
        "notes",
        "once_per_batch",
        "op",
        "origins",
        "outputs",
        "overwrites",
        "role",
        "scratch",
        "stage",
        "to_loss",
    )

    def __init__(self, op: "Op", like: "Node | None" = None) -> None:
        self.op = op
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        # What a replacement inherits.
        self.name: str = like.name if like else ""
        self.role: Role = like.role if like else "forward"
        self.origins: tuple[str, ...] = like.origins if like else ()
        self.hint: Hint = like.hint if like else NO_HINT
        self.mark: Mark = like.mark if like else None
        self.device: int | None = like.device if like else None
        self.stage: int | None = like.stage if like else None
        self.once_per_batch: bool = like.once_per_batch if like else False
        self.to_loss: bool = like.to_loss if like else False  # set by autodiff, and sticky
        # Ordering edges, each with whether it is a tie. Change them through `Graph.order`.
        self.after: dict[Node, bool] = {}  # the nodes that this one runs after
        self.before: dict[Node, bool] = {}
        # Subgraphs of an If or Loop. They are closed: outer values arrive as their inputs.
        self.graphs: tuple[Graph, ...] = ()
        self.body: Sequence[Node] = ()  # the nodes that a fused node stands for
        self.call: Call | None = None
        # Decided by the in-place pass and by `allocate`.
        self.is_view = False
        self.overwrites: dict[int, int] = dict(op.updates())  # result position -> operand position
        self.scratch: Buffer | None = None
        self.notes: tuple[str, ...] = ()
        self.is_removed = False

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def set_input(self, position: int, value: Value) -> None:
        old = self.inputs[position]
        old.readers[self].remove(position)
        if not old.readers[self]:
            del old.readers[self]
        self.inputs[position] = value
        value.readers.setdefault(self, []).append(position)

    def replace_input(self, old: Value, new: Value) -> None:
        for position in list(old.readers[self]):
            self.set_input(position, new)

    def outer_values(self) -> Iterator[tuple[Value, Value]]:
        """Each outer input of its subgraphs, with the operand that it stands for."""
        for graph in self.graphs:
            pairs = zip(reversed(graph.inputs), reversed(self.inputs), strict=False)
            yield from (pair for pair in pairs if pair[0].kind == "outer")

    def predecessors(self) -> Iterator["Node"]:
        """All that must run first, perhaps with repeats: producers, ordering edges, and the other
        readers of an operand that the op updates."""
        for value in self.inputs:
            if value.producer is not None:
                yield value.producer
        yield from self.after
        if self.overwrites:
            for position in self.op.updates().values():
                yield from (node for node in self.inputs[position].readers if node is not self)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.name}>"
