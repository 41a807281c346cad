"""Gathering and scattering. Every form comes down to one Gather or Scatter along an axis."""

import functools
import operator
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Layout, Node, Shape, Type, Value
from graphcert_ref.kernels.blocks import FLOATS, wide
from graphcert_ref.ops.definition import Backward, Op, Results, Trait, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import (
    Elementwise,
    Product,
    along,
    axis_of,
    cast,
    common_dtype,
    one_of,
    resized,
)
from graphcert_ref.ops.reductions import without_zeros
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Declined, Source

_INT64 = np.dtype(np.int64)
# From this many elements to an index, a Python loop over the indices beats `ufunc.at`.
_WIDE_ROW = 48


def check_indices(indices: Array, lengths: int | Array) -> None:
    wrong = (indices < -lengths) | (indices >= lengths)
    if wrong.any():
        length = np.broadcast_to(lengths, indices.shape)[wrong][0]
        raise IndexError(f"index {indices[wrong][0]} is out of range for an axis of {length}")


def _combine_at(combine: np.ufunc, out: Array, indices: Array, updates: Array, axis: int) -> None:
    """Repeated indices all count."""
    rows = np.moveaxis(out, axis, 0)
    updates = np.moveaxis(updates, range(axis, axis + indices.ndim), range(indices.ndim))
    if prod(rows.shape[1:]) < _WIDE_ROW:
        combine.at(rows, indices, updates)
        return
    for place, index in np.ndenumerate(indices):
        row = rows[index]
        combine(row, updates[place], out=row)


@op("Gather")
class Gather(Op, frozen=True):
    axis: int
    traits = Trait.CHECKS_DATA

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        return g(cls(axis_of(source.attributes["axis"], source[0].ndim)), source[0], source[1])

    def infer(self, x: Value, indices: Value) -> Type:
        if indices.dtype.kind != "i":
            raise ValueError(f"indices must be integers, not {indices.dtype}")
        return Type(x.dtype, resized(x.shape, self.axis, *indices.shape))

    def run(self, x: Array, indices: Array, *, out: Array) -> None:
        check_indices(indices, x.shape[self.axis])
        if not out.size:
            return
        if x.flags.c_contiguous:
            x.take(indices, self.axis, out, mode="wrap")
        else:
            out[...] = x[(slice(None),) * self.axis + (indices,)]

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        x, indices = at.inputs
        return [g(GatherGrad(self.axis, x.shape[self.axis]), at.grad, indices)]

    def is_identity(self, node: Node) -> bool:
        x, indices = node.inputs
        known = indices.constant
        return (
            node.output.shape == x.shape
            and known is not None
            and np.array_equal(known, np.arange(known.size))
        )

    def cost(self, node: Node) -> float:
        return float(node.output.size)


@op()
class GatherGrad(Product, frozen=True):
    axis: int
    length: int
    traits = Trait.NONE

    def infer(self, dy: Value, indices: Value) -> Type:
        rest = dy.shape[self.axis + len(indices.shape) :]
        return Type(dy.dtype, (*dy.shape[: self.axis], self.length, *rest))

    def run(self, dy: Array, indices: Array, *, out: Array) -> None:
        check_indices(indices, self.length)
        out[...] = 0
        _combine_at(np.add, out, indices, dy, self.axis)

    def expand(self, g: Emitter, dy: Tensor, indices: Tensor) -> Results:
        shape = self.infer(dy.value, indices.value).shape or ()
        updates = dy.reshape(resized(shape, self.axis, indices.size))
        zeros = g.full(shape, 0, wide(dy.dtype))
        added = g(
            Scatter(self.axis, "add"),
            zeros,
            indices.reshape((indices.size,)),
            cast(updates, zeros.dtype),
        )
        return cast(added, dy.dtype)


_COMBINERS = {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@op()
class Scatter(Op, frozen=True):
    """The counterpart of Gather, for a vector of indices."""

    axis: int
    reduction: str
    traits = Trait.CHECKS_DATA

    def infer(self, x: Value, indices: Value, updates: Value) -> Type:
        return Type(common_dtype(x, updates), x.shape)

    def run(self, x: Array, indices: Array, updates: Array, *, out: Array) -> None:
        check_indices(indices, x.shape[self.axis])
        out[...] = x
        if (combine := _COMBINERS[self.reduction]) is None:
            out[(slice(None),) * self.axis + (indices,)] = updates
        else:
            _combine_at(combine, out, indices, updates, self.axis)

    def overwritable(self, node: Node) -> Sequence[int]:
        return () if node.inputs[0] in node.inputs[1:] else (0,)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor | None]:
        (x, indices, updates), dy = at.inputs, at.grad

        def picked(values: Tensor) -> Tensor:
            return g(Gather(self.axis), values, indices)

        def counted(first: Tensor, others: Tensor) -> Tensor:
            return g(Scatter(self.axis, "add"), first, indices, others)

        if self.reduction == "none":
            return g(self, dy, indices, g.full(updates.shape, 0, dy.dtype)), None, picked(dy)
        if self.reduction == "add":
            return dy, None, picked(dy)
        if self.reduction == "mul":
            (x, x_zeros), (updates, zeros) = without_zeros(x), without_zeros(updates)
            scaled, all_zeros = dy * g(self, x, indices, updates), counted(x_zeros, zeros)
            dx = g.Where(g.Equal(all_zeros, x_zeros), scaled / x, 0)
            return dx, None, g.Where(g.Equal(picked(all_zeros), zeros), picked(scaled) / updates, 0)
        kept, won = (cast(wins, dy.dtype) for wins in g.emit(ScatterWinners(self), *at.inputs))
        share = dy / counted(kept, won)
        return share * kept, None, picked(share) * won

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        x, indices, updates = inputs
        shape = node.inputs[2].shape
        column = w.node("Reshape", indices, w.constant([-1] + [1] * (len(shape) - self.axis - 1)))
        spread = w.node("Expand", column, w.constant(shape))
        return w.node(
            "ScatterElements", x, spread, updates, axis=self.axis, reduction=self.reduction
        )


@op()
class ScatterWinners(Op, frozen=True):
    """Which elements and which updates a scatter by max or min keeps. It is one node, as reruns of
    an operand may differ in their last bits."""

    scatter: Scatter

    def infer(self, x: Value, indices: Value, updates: Value) -> list[Type]:
        return [Type(np.dtype(bool), value.shape) for value in (x, updates)]

    def run(self, x: Array, indices: Array, updates: Array, *, out: tuple[Array, Array]) -> None:
        y = np.empty(x.shape, x.dtype)
        self.scatter.run(x, indices, updates, out=y)
        out[0][...], out[1][...] = x == y, updates == y.take(indices, self.scatter.axis)

    def expand(self, g: Emitter, x: Tensor, indices: Tensor, updates: Tensor) -> Results:
        y = g(self.scatter, x, indices, updates)
        return g.Equal(x, y), g.Equal(updates, g(Gather(self.scatter.axis), y, indices))


@op()
class FromFront(Elementwise, frozen=True):
    """`indices, lengths`: checked, with negative indices counted from the end."""

    traits = Trait.ELEMENTWISE | Trait.CHECKS_DATA
    standard = False

    def formula(self, m: Any, indices: Any, lengths: Any) -> Any:
        return m.Where(indices < 0, indices + lengths, indices)

    def run(self, indices: Array, lengths: Array, *, out: Array) -> None:
        check_indices(indices, lengths)
        super().run(indices, lengths, out=out)


def element_places(shape: Shape, indices: Tensor, axis: int) -> Tensor:
    """The flat positions, in a tensor of `shape`, that GatherElements' indices stand for."""
    if indices.ndim != len(shape) or any(
        map(operator.gt, resized(indices.shape, axis), resized(shape, axis))
    ):
        raise ValueError(f"indices {list(indices.shape)} do not suit data {list(shape)}")
    g, strides = indices.g, Layout.dense(shape).strides
    offsets = [g(FromFront(), cast(indices, _INT64), shape[axis]) * strides[axis]]
    for other, length in enumerate(indices.shape):
        if other != axis:
            offsets.append(g.constant(along(np.arange(length) * strides[other], other, len(shape))))
    return functools.reduce(operator.add, offsets)


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x.g(Gather(0), x.reshape((x.size,)), element_places(x.shape, indices, axis))


def scatter_flat(
    x: Tensor, places: Tensor, updates: Tensor, reduction: str = "none", depth: int | None = None
) -> Tensor:
    """Scatter into the first `depth` axes, or all of them, taken as one."""
    g, rest = x.g, () if depth is None else x.shape[depth:]
    if updates.shape != (*places.shape, *rest):
        raise ValueError(f"updates {list(updates.shape)} do not suit the indices and the data")
    rows, places = x.reshape((prod(x.shape[:depth]), *rest)), places.reshape((places.size,))
    updates = updates.reshape((places.size, *rest))
    if reduction != "mean":
        return g(Scatter(0, reduction), rows, places, updates).reshape(x.shape)
    if x.dtype not in FLOATS:
        raise Declined
    dtype = wide(x.dtype)
    total = g(Scatter(0, "add"), cast(rows, dtype), places, cast(updates, dtype))
    counts = g(GatherGrad(0, rows.shape[0]), g.full(places.shape, 1, dtype), places) + 1
    return cast(total / counts.reshape((rows.shape[0], *[1] * len(rest))), x.dtype).reshape(x.shape)


def _reduction(source: Source) -> str:
    source.attributes.setdefault("reduction", "none")
    return one_of(source, "reduction", {name: name for name in (*_COMBINERS, "mean")})


@loads("GatherElements")
def load_gather_elements(g: Emitter, source: Source) -> Results:
    return gather_elements(source[0], source[1], axis_of(source.attributes["axis"], source[0].ndim))


@loads("ScatterElements", "Scatter")
def load_scatter_elements(g: Emitter, source: Source) -> Results:
    x = source[0]
    places = element_places(x.shape, source[1], axis_of(source.attributes["axis"], x.ndim))
    return scatter_flat(x, places, source[2], _reduction(source))


def _tuple_places(shape: Shape, indices: Tensor, batch: int) -> tuple[Tensor, int]:
    """The flat positions that GatherND's indices stand for, and how many axes they span."""
    depth = batch + indices.shape[-1] if indices.ndim > batch else len(shape) + 1
    if depth > len(shape) or indices.shape[:batch] != shape[:batch]:
        raise ValueError(f"indices {list(indices.shape)} do not suit data {list(shape)}")
    g, lengths = indices.g, shape[batch:depth]
    checked = g(FromFront(), cast(indices, _INT64), g.constant(lengths, _INT64))
    scaled = checked * g.constant(Layout.dense(lengths).strides, _INT64)
    places = g.ReduceSum(scaled, axes=(indices.ndim - 1,), keepdims=False)
    if batch:
        starts = np.arange(prod(shape[:batch])) * prod(lengths)
        places += g.constant(starts.reshape(*shape[:batch], *[1] * (places.ndim - batch)))
    return places, depth


@loads("GatherND")
def load_gather_nd(g: Emitter, source: Source) -> Results:
    x = source[0]
    places, depth = _tuple_places(x.shape, source[1], source.attributes.get("batch_dims", 0))
    return g(Gather(0), x.reshape((prod(x.shape[:depth]), *x.shape[depth:])), places)


@loads("ScatterND")
def load_scatter_nd(g: Emitter, source: Source) -> Results:
    places, depth = _tuple_places(source[0].shape, source[1], 0)
    return scatter_flat(source[0], places, source[2], _reduction(source), depth)
