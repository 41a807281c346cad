"""A random graph in the making.

Each value carries a rough bound on its magnitude, and whether every backend must get the same bits
for it. Moves use the first to stay clear of overflow, and give only exact values to ops that jump
(comparisons, casts, ArgMax). So a mismatch means a fault, and not bad luck in rounding.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import Any, TypeVar

import numpy as np
import onnx

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import is_float
from graphcert.cases.graph_builder import GraphBuilder, Ref, tensor_type

Shape = tuple[int, ...]
MAX_ELEMENTS, MAX_RANK = 400, 5
TAME = 24.0
"""Larger values are squashed before use, so a product of two stays well inside float16."""
_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Term:
    ref: Ref
    dtype: np.dtype[Any]
    shape: Shape
    bound: float
    exact: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)


@dataclass(frozen=True)
class Move:
    """Adds a node or a few to a draft, starting from one value that `accepts` allows."""

    play: Callable[["Draft", Term], object]
    accepts: Callable[[Term], bool]
    differentiable: bool
    since: int
    """The first opset that has its ops."""
    nests: bool


@dataclass
class Draft:
    """One graph, or one body or block in it, with the values that its next node may read."""

    root: CaseBuilder
    graph: GraphBuilder
    rng: Random
    moves: Sequence[Move]
    training: bool = False
    dtypes: Collection[str] | None = None
    """The element types that the backend takes. None means any."""
    pool: list[Term] = field(default_factory=list)
    constants: list[Term] = field(default_factory=list)
    depth: int = 0
    closed: bool = False
    """Inside a function, where nothing of the main graph can be read."""
    twist: int = -1
    """Which choice to make differently, so that a replayed block becomes a near twin."""

    def choose(self, options: Sequence[_T]) -> _T:
        self.twist -= 1
        return options[(int(self.rng.random() * len(options)) + (self.twist == -1)) % len(options)]

    def choose_dtype(self, names: Sequence[str]) -> str:
        """The first one, if the backend takes none of them."""
        taken = [name for name in names if self.dtypes is None or name in self.dtypes]
        return self.choose(taken or names[:1])

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def axis(self, x: Term) -> int:
        """Half of them count from the end."""
        return self.choose(range(-x.rank, x.rank))

    def grow(self, nodes: int) -> None:
        """Play moves until about `nodes` more nodes exist."""
        goal = len(self.graph.nodes) + nodes
        for _ in range(8 * nodes):
            if len(self.graph.nodes) >= goal:
                return
            move = self.rng.choice(self.moves)
            usable = [term for term in self.pool if move.accepts(term)]
            if usable and not (move.nests and self.depth >= 2):
                # Mostly the newest value, since passes look for chains; else fan-out.
                term = usable[-1] if self.chance(0.65) else self.rng.choice(usable)
                move.play(self, self.tamed(term))

    def tamed(self, x: Term, bound: float = TAME) -> Term:
        if x.bound <= bound:
            return x
        if x.is_float:
            return self.add("Tanh", x, bound=1)
        return self.add("Mod", x, self.scalar(x, 7), bound=7, exact=True)

    def emit(self, op: str, *operands: Any, **settings: Any) -> Any:
        """Add a node. A setting is an attribute or an operand, whichever this opset makes it."""
        refs = [x.ref if isinstance(x, Term) else x for x in operands]
        for slot, name in enumerate(_operand_names(op, self.graph.opset)):
            if (value := settings.pop(name, None)) is not None:
                refs += [None] * (slot - len(refs)) + [value]
        return self.graph.op(op, *refs, **settings)

    def add(
        self,
        op: str,
        *operands: Any,
        bound: float,
        exact: bool = False,
        shape: Shape | None = None,
        **settings: Any,
    ) -> Term:
        """Add a node and offer its result. `shape` is for when ONNX cannot infer it."""
        if shape is not None:
            settings["types"] = [tensor_type(operands[0].dtype, shape)]
        return self.offer(self.emit(op, *operands, **settings), bound, exact)

    def move_data(self, op: str, x: Term, *operands: Any, **settings: Any) -> Term:
        """Add a node that only picks or rearranges the elements of its data operands."""
        data = [x, *(operand for operand in operands if isinstance(operand, Term))]
        bound, exact = max(t.bound for t in data), all(t.exact for t in data)
        return self.add(op, x, *operands, bound=bound, exact=exact, **settings)

    def offer(self, ref: Ref, bound: float, exact: bool = False) -> Term:
        dtype = ref.dtype
        term = Term(ref, dtype, ref.shape, bound, exact or not is_float(dtype))
        if 0 < term.count <= MAX_ELEMENTS and term.rank <= MAX_RANK:
            self.pool.append(term)
        return term

    def feed(self, dtype: Any, shape: Shape) -> Term:
        ref = self.root.input(self.root.shared.fresh("x"), dtype, shape)
        return self.offer(ref, 2 if is_float(ref.dtype) else 9, exact=True)

    def parameter(self, like: Term, shape: Shape, values: Any = None) -> Term:
        """A weight or constant. It is often one that the graph already has."""
        same = [t for t in self.constants if (t.dtype, t.shape) == (like.dtype, shape)]
        if self.chance(0.3) and same and values is None:
            return self.rng.choice(same)
        name = self.root.shared.fresh("w")
        if self.training and like.is_float and not self.closed and values is None:
            ref = self.root.weight(name, like.dtype, shape)
        else:
            ref = self.constant(self.root.array(name, like.dtype, shape, values), name)
        term = Term(ref, like.dtype, shape, 2 if like.is_float else 9, exact=not self.training)
        if values is None:
            self.constants.append(term)
        return term

    def constant(self, array: Any, name: str | None = None) -> Ref:
        """Passes treat initializers and Constant nodes apart, so there are some of each."""
        if not self.chance(0.1):
            return self.graph.const(array, name=name)
        ref: Ref = self.graph.op("Constant", value=np.asarray(array))
        self.graph.shared.constants[ref] = self.graph.nodes[-1].attribute[0].t
        return ref

    def scalar(self, like: Term, value: float, rank: int = 0) -> Term:
        ref = self.constant(np.full([1] * rank, value, like.dtype))
        return Term(ref, like.dtype, (1,) * rank, abs(value), exact=True)

    def partner(self, x: Term, shape: Shape | None = None) -> Term:
        """A second operand that broadcasts with `x`, or else has exactly `shape`."""
        fitting = [
            term
            for term in self.pool
            if term.dtype == x.dtype
            and term.bound <= TAME
            and (_broadcasts(term.shape, x.shape) if shape is None else term.shape == shape)
        ]
        others = [term for term in fitting if term is not x]
        if self.chance(0.55) and (others or (fitting and self.chance(0.3))):
            return self.rng.choice(others if others and self.chance(0.9) else fitting)
        if shape is None:
            shape = self._broadcastable(x.shape)
        if self.chance(0.2) and not self.closed:
            return self.feed(x.dtype, shape)
        return self.parameter(x, shape)

    def _broadcastable(self, shape: Shape) -> Shape:
        rank = len(shape)
        one_axis = [(size,) + (1,) * (rank - 1 - axis) for axis, size in enumerate(shape)]
        wider = tuple(3 if size == 1 else size for size in shape)
        options = [shape, shape, shape[-1:], (), (1,), (1,) * (rank + 1), wider, *one_axis]
        options += one_axis[1:2] * 2  # per channel, as in a bias
        return self.choose([o for o in options if o == shape or _broadcasts(o, shape)])


def _broadcasts(a: Shape, b: Shape) -> bool:
    pairs = zip(reversed(a), reversed(b), strict=False)
    if max(len(a), len(b)) > MAX_RANK or not all(m == n or 1 in (m, n) for m, n in pairs):
        return False
    return a == b or math.prod(np.broadcast_shapes(a, b)) <= MAX_ELEMENTS


@cache
def _operand_names(op: str, opset: int) -> list[str]:
    return [operand.name for operand in onnx.defs.get_schema(op, opset).inputs]
