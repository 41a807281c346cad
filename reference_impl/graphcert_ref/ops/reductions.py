"""Reductions and scans along axes."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, ClassVar

import numpy as np
from onnx import TensorProto

from graphcert.interface import Array
from graphcert_ref.ir import Node, Shape, Type, Value
from graphcert_ref.kernels import primitives
from graphcert_ref.kernels.blocks import FLOATS, blocks, part, wide
from graphcert_ref.ops.constants import number
from graphcert_ref.ops.definition import Backward, Op, Results, Trait, Writer
from graphcert_ref.ops.elementwise import truncated_quotient
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.functions import ResultFunction, Staircase
from graphcert_ref.ops.kinds import Rows, axis_of, cast, expand_to
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Source


def _axes(source: Source) -> tuple[int, ...]:
    rank = source[0].ndim
    given = source.ints(1, "axes")
    if not given and not source.attributes.get("noop_with_empty_axes"):
        return tuple(range(rank))
    return tuple(sorted({axis_of(axis, rank) for axis in given or ()}))


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool = True) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


class Reduction(Op, frozen=True):
    axes: tuple[int, ...]
    keepdims: bool = True
    traits = Trait.REDUCTION

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        return g(cls(_axes(source), bool(source.attributes["keepdims"])), source[0])

    def reduce(self, x: Array) -> Any:
        """The result, with its reduced axes kept."""
        raise NotImplementedError

    def spread(self, g: Emitter, dy: Tensor, x: Tensor) -> Tensor:
        """The gradient, or what broadcasts to it. `dy` has the rank of `x`."""
        raise NotImplementedError

    def infer(self, x: Value) -> Type:
        return Type(x.dtype, reduced_shape(x.shape, self.axes, self.keepdims))

    def run(self, x: Array, *, out: Array) -> None:
        kept = reduced_shape(x.shape, self.axes)
        target = out.reshape(kept, copy=False)
        for block in blocks(kept):
            cuts = tuple(slice(None) if i in self.axes else cut for i, cut in enumerate(block))
            target[cuts] = self.reduce(part(x, cuts))

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        (x,) = at.inputs
        kept = reduced_shape(x.shape, self.axes)
        return [expand_to(self.spread(g, at.grad.reshape(kept), x), x.shape)]

    def is_identity(self, node: Node) -> bool:
        shape = node.inputs[0].shape
        return node.output.shape == shape and all(shape[axis] == 1 for axis in self.axes)

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        if not self.axes:
            return w.node("Identity", *inputs)
        return w.node(self.name, *inputs, w.constant(self.axes), keepdims=int(self.keepdims))


@op("ReduceSum")
class ReduceSum(Reduction, frozen=True):
    def reduce(self, x: Array) -> Any:
        return primitives.total(x, self.axes)

    def spread(self, g: Emitter, dy: Tensor, x: Tensor) -> Tensor:
        return dy


@op("ReduceMean")
class ReduceMean(Reduction, frozen=True):
    def reduce(self, x: Array) -> Any:
        if x.dtype in FLOATS:
            return primitives.mean(x, self.axes)
        exact = x if x.itemsize == 8 else x.astype(np.int64)
        return truncated_quotient(primitives.total(exact, self.axes), self._count(x.shape))

    def spread(self, g: Emitter, dy: Tensor, x: Tensor) -> Tensor:
        return g.Scale(dy, factor=1 / max(self._count(x.shape), 1))

    def _count(self, shape: Shape) -> int:
        return prod(shape[axis] for axis in self.axes)


@op("ReduceMax")
class ReduceMax(Reduction, frozen=True):
    def reduce(self, x: Array) -> Any:
        return primitives.peak(x, self.axes)

    def spread(self, g: Emitter, dy: Tensor, x: Tensor) -> Tensor:
        return g(ReduceMaxGrad(self.axes, isinstance(self, ReduceMin)), dy, x) if self.axes else dy

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        if node.output.dtype != bool:
            return super().export(w, node, *inputs)
        numbers = w.node("Cast", *inputs, to=TensorProto.INT32)
        return w.node("Greater", super().export(w, node, numbers), w.constant(0, np.int32))


@op("ReduceMin")
class ReduceMin(ReduceMax, frozen=True):
    def reduce(self, x: Array) -> Any:
        highest = primitives.extreme(x.dtype, highest=True)
        return np.minimum.reduce(x, self.axes, keepdims=True, initial=highest)


@op()
class ReduceMaxGrad(Rows, frozen=True):
    """One node that finds the winners anew, as reruns of `x` may differ in their last bits."""

    least: bool

    def infer(self, dy: Value, x: Value) -> Type:
        return x.type

    def formula(self, m: Any, dy: Any, x: Any) -> Any:
        x = -x if self.least else x
        wins = m.Equal(x, m.ReduceMax(x, axes=self.axes))
        return m.Where(wins, dy / m.ReduceSum(m.Cast(wins, to=dy.dtype), axes=self.axes), 0)


@op("ReduceProd")
class ReduceProd(Reduction, frozen=True):
    def reduce(self, x: Array) -> Any:
        return np.multiply.reduce(x, self.axes, wide(x.dtype), keepdims=True)

    def spread(self, g: Emitter, dy: Tensor, x: Tensor) -> Tensor:
        factors, zeros = without_zeros(x)
        all_zeros, product = g(ReduceSum(self.axes), zeros), g(ReduceProd(self.axes), factors)
        return g.Where(g.Equal(all_zeros, zeros), dy * product / factors, 0)


def without_zeros(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with 1 for each 0, and 1 where it had a 0. The gradient of a product is the product of
    the other factors, which dividing gives only in this way."""
    zeros = cast(x.g.Equal(x, 0), x.dtype)
    return x + zeros, zeros


@op()
class SumTo(Op, frozen=True):
    """Undoes broadcasting."""

    shape: Shape
    shown_as = "ReduceSum"
    traits = Trait.REDUCTION

    def infer(self, x: Value) -> Type:
        return Type(x.dtype, self.shape)

    def run(self, x: Array, *, out: Array) -> None:
        if x.shape == self.shape:
            out[...] = x
        else:
            self._sum(x.shape).run(x, out=out)

    def _sum(self, shape: Shape) -> ReduceSum:
        return ReduceSum(primitives.broadcast_axes(self.shape, shape))

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [expand_to(at.grad, at.inputs[0].shape)]

    def is_identity(self, node: Node) -> bool:
        return node.inputs[0].shape == self.shape

    def expand(self, g: Emitter, x: Tensor) -> Results:
        return g(self._sum(x.shape), x).reshape(self.shape)


@op()
class Length(ResultFunction, frozen=True):
    """The root of a sum of squares, whose gradient at the origin is taken as zero."""

    shown_as = "Sqrt"
    standard = False

    def formula(self, m: Any, x: Any) -> Any:
        return m.Sqrt(x)

    def backward(self, m: Any, dy: Any, y: Any) -> Any:
        return m.Where(y > 0, dy / (2 * y), 0)


@op()
class Offset(Staircase, frozen=True):
    """What to subtract before `Exp` so that it cannot overflow. It cancels, so has no gradient."""

    standard = False

    def formula(self, m: Any, peak: Any) -> Any:
        return m.Where(m.Abs(peak) < np.inf, peak, 0)


def _log_sum_exp(g: Emitter, x: Tensor, total: ReduceSum) -> Tensor:
    offset = g(Offset(), g(ReduceMax(total.axes), x))
    return g.Log(g(total, g.Exp(x - offset))) + offset


COMPOSITES: dict[str, Callable[[Emitter, Tensor, ReduceSum], Tensor]] = {
    "ReduceL1": lambda g, x, total: g(total, g.Abs(x)),
    "ReduceL2": lambda g, x, total: g(Length(), g(total, x * x)),
    "ReduceSumSquare": lambda g, x, total: g(total, x * x),
    "ReduceLogSum": lambda g, x, total: g.Log(g(total, x)),
    "ReduceLogSumExp": _log_sum_exp,
}


@loads(*COMPOSITES)
def load_composite(g: Emitter, source: Source) -> Results:
    x, axes = source[0], _axes(source)
    exact = x.dtype in FLOATS or source.op_type in ("ReduceL1", "ReduceSumSquare")
    terms = cast(x, wide(x.dtype) if exact else np.dtype(np.float64))
    y = cast(COMPOSITES[source.op_type](g, terms, ReduceSum(axes)), x.dtype)
    return y.reshape(reduced_shape(x.shape, axes, source.attributes["keepdims"]))


@op("ArgMax")
class ArgMax(Op, frozen=True):
    axis: int
    keepdims: int = 1
    select_last_index: int = 0
    traits = Trait.REDUCTION
    search: ClassVar[Callable[..., Any]] = np.argmax

    def infer(self, x: Value) -> Type:
        axes = [axis_of(self.axis, len(x.shape))]
        return Type(np.dtype(np.int64), reduced_shape(x.shape, axes, bool(self.keepdims)))

    def run(self, x: Array, *, out: Array) -> None:
        searched = np.flip(x, self.axis) if self.select_last_index else x
        found = type(self).search(searched, self.axis, keepdims=bool(self.keepdims))
        out[...] = x.shape[self.axis] - 1 - found if self.select_last_index else found


@op("ArgMin")
class ArgMin(ArgMax, frozen=True):
    search = np.argmin


@op("CumSum")
class CumSum(Op, frozen=True):
    axis: int
    exclusive: bool
    reverse: bool

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, given = source[0], source.attributes
        axis = axis_of(number(source, 1), x.ndim)
        return g(cls(axis, bool(given["exclusive"]), bool(given["reverse"])), x)

    def infer(self, x: Value) -> Type:
        return x.type

    def run(self, x: Array, *, out: Array) -> None:
        x, out = (np.moveaxis(a, self.axis, 0)[:: -1 if self.reverse else 1] for a in (x, out))
        if self.exclusive:
            out[:1] = 0
            x, out = x[:-1], out[1:]
        for block in blocks(x.shape, whole=[0]):
            out[block] = x[block].cumsum(0, np.float64 if x.dtype in FLOATS else x.dtype)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(CumSum(self.axis, self.exclusive, not self.reverse), at.grad)]

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        flags = {"exclusive": int(self.exclusive), "reverse": int(self.reverse)}
        return w.node("CumSum", *inputs, w.constant(self.axis), **flags)
