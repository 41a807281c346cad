"""Writing graphs as expressions: for import, gradients, expansions and patterns."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphcert.interface import Array
from graphcert_ref.ir import Graph, Node, Shape, Value
from graphcert_ref.ops import registry

if TYPE_CHECKING:
    from graphcert_ref.ops.definition import Op


def _binary(name: str, swapped: bool = False) -> Callable[["Tensor", "Tensor | float"], "Tensor"]:
    def apply(self: "Tensor", other: "Tensor | float") -> "Tensor":
        op = registry.classes()[name]()
        return self.g(op, other, self) if swapped else self.g(op, self, other)

    return apply


class Tensor:
    """A value whose operators add nodes. `==` keeps its usual meaning; use `g.Equal`."""

    __slots__ = ("g", "value")
    __array_ufunc__ = None  # so that `numpy scalar * tensor` comes here

    def __init__(self, g: "Emitter", value: Value) -> None:
        self.g = g
        self.value = value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def constant(self) -> Array | None:
        return self.value.constant

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        """Adds no node if the shape is that already. One size may be -1."""
        sizes = tuple(self.size // -math.prod(shape) if n == -1 else int(n) for n in shape)
        return self if sizes == self.shape else self.g.Reshape(self, shape=sizes)

    def transpose(self, perm: Sequence[int]) -> "Tensor":
        in_order = list(perm) == sorted(perm)
        return self if in_order else self.g.Transpose(self, perm=tuple(perm))

    def sum_to(self, shape: Shape) -> "Tensor":
        """Undo broadcasting."""
        return self if shape == self.shape else self.g.SumTo(self, shape=shape)

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __pow__, __matmul__ = _binary("Pow"), _binary("MatMul")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__ = _binary("And"), _binary("Or")

    def __neg__(self) -> "Tensor":
        return self.g.Neg(self)

    def __invert__(self) -> "Tensor":
        return self.g.Not(self)


class Emitter:
    """Appends nodes to a graph, each inheriting from `like`.

    `g(Transpose(perm), x)` and `g.Transpose(x, perm=perm)` are the same; the second needs no
    import. A Python number takes the dtype of the last tensor among the operands.
    """

    def __init__(self, graph: Graph, like: Node | None = None) -> None:
        self.graph = graph
        self.like = like

    def __call__(self, op: "Op", *operands: Tensor | float) -> Tensor:
        """Add a node and return its first result."""
        return self.emit(op, *operands)[0]

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if name not in registry.classes():
            raise AttributeError(f"there is no op called {name}")
        cls = registry.classes()[name]
        return lambda *operands, **attributes: self(cls(**attributes), *operands)

    def emit(self, op: "Op", *operands: Tensor | float) -> list[Tensor]:
        """Add a node and return all its results."""
        dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Tensor)), None)
        inputs = [(x if isinstance(x, Tensor) else self.constant(x, dtype)).value for x in operands]
        return self.tensors(self.add(op, inputs))

    def add(self, op: "Op", inputs: Sequence[Value]) -> Sequence[Value]:
        return self.graph.add(op, inputs, like=self.like).outputs

    def expansion(self, op: "Op", inputs: Sequence[Value]) -> list[Value] | None:
        """Add what `op.expand` gives, if anything, and return its results."""
        results = op.expand(self, *self.tensors(inputs))
        if results is None:
            return None
        return [x.value for x in ([results] if isinstance(results, Tensor) else results) if x]

    def tensors(self, values: Sequence[Value]) -> list[Tensor]:
        return [Tensor(self, value) for value in values]

    def constant(self, content: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        return Tensor(self, self.graph.stored("constant", np.asarray(content, dtype, order="C")))

    def full(self, shape: Shape, fill: float, dtype: DTypeLike) -> Tensor:
        """A tensor of one number, which takes no memory until it is needed."""
        scalar = self.constant(fill, dtype)
        return self.Expand(scalar, shape=shape) if shape else scalar

    def clock(self) -> Tensor:
        """The operand that random ops draw from."""
        return Tensor(self, self.graph.clock)

    def write_back(self, old: Tensor, new: Tensor) -> None:
        """Keep `new` for the next micro-batch, if `old` is a running statistic of a model that is
        being trained. Otherwise do nothing."""
        if old.value.kind == "weight" and old.value.data is not None:
            node = self.graph.add(
                registry.classes()["Assign"](), [old.value, new.value], like=self.like
            )
            node.role, node.mark = "update", None
