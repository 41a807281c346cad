"""Translations of the ops that move elements about."""

from itertools import accumulate, pairwise
from math import ceil, prod
from typing import Any

import numpy as np

from graphcert.adapters.translation.framework import Tensor
from graphcert.adapters.translation.ops import Call, op
from graphcert.interface import Unsupported

Ints = list[int]


def _along(axis: int, x: Tensor, index: Any) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), index)]


op("Shape")(lambda c, x, start=0, end=None: np.array(x.shape[start:end], np.int64))
op("Size")(lambda c, x: np.array(prod(x.shape), np.int64))
op("Transpose")(lambda c, x, perm=None: c.f.permute(x, perm or range(x.ndim)[::-1]))
op("Flatten")(lambda c, x, axis=1: x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:])))
op("Concat")(lambda c, *xs, axis: c.f.xp.concatenate(xs, axis))
op("Tile", static=[1])(lambda c, x, repeats: c.f.xp.tile(x, tuple(repeats)))
op("Trilu", static=[1])(lambda c, x, k=0, upper=1: (c.f.xp.triu if upper else c.f.xp.tril)(x, k))


@op("ConstantOfShape", static=[0])
def _constant_of_shape(c: Call, shape: Ints, *, value: Any = None) -> Tensor:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return c.f.xp.broadcast_to(c.f.tensor(fill), tuple(shape))


@op("Expand", static=[1])
def _expand(c: Call, x: Tensor, shape: Ints) -> Tensor:
    return c.f.xp.broadcast_to(x, np.broadcast_shapes(tuple(x.shape), tuple(shape)))


@op("Reshape", static=[1])
def _reshape(c: Call, x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)])


@op("Squeeze", static=[1])
def _squeeze(c: Call, x: Tensor, axes: Ints | None = None) -> Tensor:
    gone = [i for i, n in enumerate(x.shape) if n == 1] if axes is None else axes
    return x.reshape(np.delete(np.array(x.shape, int), gone).tolist())


@op("Unsqueeze", static=[1])
def _unsqueeze(c: Call, x: Tensor, axes: Ints | int) -> Tensor:
    return x.reshape(np.expand_dims(np.broadcast_to(0, tuple(x.shape)), axes).shape)


@op("Slice", static=[1, 2, 3, 4])
def _slice(
    c: Call,
    x: Tensor,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Tensor:
    for at, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis, step = axes[at] if axes else at, steps[at] if steps else 1
        size = x.shape[axis]
        taken = range(size)[max(start, -size) : end : step]
        if step > 0:
            x = _along(axis, x, slice(taken.start, taken.stop, min(step, size + 1)))
        else:  # torch has no negative steps
            forwards = slice(size - 1 - taken.start, size - 1 - taken.stop, min(-step, size + 1))
            x = _along(axis, c.f.xp.flip(x, (axis,)), forwards)
    return x


@op("Split", static=[1])
def _split(
    c: Call, x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    sizes = split or [ceil(x.shape[axis] / c.results)] * c.results
    return tuple(_along(axis, x, slice(*ends)) for ends in pairwise([0, *accumulate(sizes)]))


@op("Pad", static=[1, 2, 3])
def _pad(
    c: Call, x: Tensor, pads: Ints, value: Any = 0, axes: Ints | None = None, mode: Any = "constant"
) -> Tensor:
    amounts = [(0, 0)] * x.ndim
    for at, axis in enumerate(range(x.ndim) if axes is None else axes):
        amounts[axis] = pads[at], pads[at + len(pads) // 2]
    if mode == "constant":
        return c.f.pad(x, amounts, np.ravel(value or 0)[0].item())
    if min(pads) < 0:
        raise Unsupported("the translation crops only in constant mode")
    for axis, amount in enumerate(amounts):
        if any(amount):
            x = _along(axis, x, c.f.tensor(np.pad(np.arange(x.shape[axis]), amount, mode)))
    return x


def _positions(c: Call, indices: Tensor) -> Tensor:
    return c.f.cast(indices, np.dtype(np.int64))


def _by_element(c: Call, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    grid = [c.f.tensor(np.ascontiguousarray(a)) for a in np.indices(indices.shape, sparse=True)]
    grid[axis] = _positions(c, indices)
    return tuple(grid)


def _by_row(indices: Tensor) -> tuple[Tensor, ...]:
    return tuple(indices[..., at] for at in range(indices.shape[-1]))


def _scatter(c: Call, x: Tensor, index: Any, updates: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "add"):
        raise Unsupported(f"the translation cannot scatter with {reduction}")
    return c.f.put(x, index, updates, reduction == "add")


@op("Gather")
def _gather(c: Call, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    taken = _along(axis, x, _positions(c, indices).reshape(-1))
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


op("GatherElements")(lambda c, x, indices, axis=0: x[_by_element(c, indices, axis)])
op("GatherND")(lambda c, x, indices: x[_by_row(indices)])


@op("ScatterElements")
def _scatter_elements(
    c: Call, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scatter(c, x, _by_element(c, indices, axis), updates, reduction)


@op("ScatterND")
def _scatter_nd(
    c: Call, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    return _scatter(c, x, _by_row(indices), updates, reduction)


@op("CumSum", static=[1])
def _cumsum(c: Call, x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = int(np.ravel(axis)[0]) % x.ndim
    seen = c.f.xp.flip(x, (axis,)) if reverse else x
    sums = c.f.cast(c.f.xp.cumsum(seen, axis), c.f.dtype(x))
    if exclusive:
        sums = c.f.pad(sums, [(1, -1) if at == axis else (0, 0) for at in range(x.ndim)], 0)
    return c.f.xp.flip(sums, (axis,)) if reverse else sums
