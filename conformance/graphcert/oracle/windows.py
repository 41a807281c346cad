"""Convolutions and pools, as a gather of each window followed by a product or a reduction."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert.oracle.real import Real, pointwise


@dataclass(frozen=True)
class _Axis:
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    windows: int

    def positions(self) -> Array:
        """[tap, window], counted from the first real element."""
        taps = np.arange(self.kernel)[:, None] * self.dilation
        return taps + np.arange(self.windows) * self.stride - self.before


def _per_axis(kernel: tuple[int, ...], given: dict[str, Any]) -> list[tuple[int, ...]]:
    """Kernel size, stride, dilation, and padding before and after."""
    rank = len(kernel)
    pads = given.get("pads") or [0] * 2 * rank
    strides, dilations = (given.get(name) or [1] * rank for name in ("strides", "dilations"))
    return list(zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True))


def _split(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _axes(x: Real, kernel: tuple[int, ...], given: dict[str, Any]) -> list[_Axis]:
    auto_pad, axes = given.get("auto_pad", "NOTSET"), []
    for size, (taps, stride, dilation, before, after) in zip(
        x.shape[2:], _per_axis(kernel, given), strict=True
    ):
        span = (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            before, after = _split(
                max(0, (-(-size // stride) - 1) * stride + span - size), auto_pad
            )
        room = size + before + after - span
        count = room // stride + 1
        # With ceil_mode, a last partial window counts unless it starts in the padding.
        if given.get("ceil_mode"):
            count += bool(room % stride)
            count -= (count - 1) * stride >= size + before
        axes.append(_Axis(size, taps, stride, dilation, before, after, count))
    return axes


def _grids(axes: list[_Axis]) -> list[Array]:
    """Each axis's positions, broadcast to [all taps, all windows]."""
    full = [axis.kernel for axis in axes] + [axis.windows for axis in axes]
    flat = (prod(full[: len(axes)]), prod(full[len(axes) :]))
    grids = []
    for number, axis in enumerate(axes):
        shape = [size if at % len(axes) == number else 1 for at, size in enumerate(full)]
        grids.append(np.broadcast_to(axis.positions().reshape(shape), full).reshape(flat))
    return grids


def _index(batch: int, channels: int, axes: list[_Axis]) -> Array:
    """[batch, channel, tap, window] flat indices; padding is one past the last element."""
    grids, sizes = _grids(axes), [axis.size for axis in axes]
    inside = np.all([(g >= 0) & (g < size) for g, size in zip(grids, sizes, strict=True)], axis=0)
    planes = np.arange(batch * channels).reshape(batch, channels, 1, 1) * prod(sizes)
    within = np.ravel_multi_index(grids, sizes, mode="clip")
    return np.where(inside, planes + within, batch * channels * prod(sizes))


def _biased(y: Real, bias: Real | None) -> Real:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.data.ndim - 2))


def convolve(x: Real, w: Real, bias: Real | None = None, group: int = 1, **given: Any) -> Real:
    axes = _axes(x, w.shape[2:], given)
    batch, depth, sizes = x.shape[0], prod(w.shape[1:]), [axis.windows for axis in axes]
    columns = x.take(_index(batch, x.shape[1], axes)).reshape(batch, group, depth, prod(sizes))
    y = w.reshape(group, -1, depth) @ columns
    return _biased(y.reshape(batch, w.shape[0], *sizes), bias)


def convolve_transposed(
    x: Real, w: Real, bias: Real | None = None, group: int = 1, **given: Any
) -> Real:
    auto_pad, rank, axes = given.get("auto_pad", "NOTSET"), x.data.ndim - 2, []
    extra = given.get("output_padding") or [0] * rank
    for at, (taps, stride, dilation, before, after) in enumerate(_per_axis(w.shape[2:], given)):
        size = x.shape[2 + at]
        full = stride * (size - 1) + extra[at] + (taps - 1) * dilation + 1
        if "output_shape" in given:
            before, after = _split(full - given["output_shape"][at - rank], auto_pad)
        elif auto_pad.startswith("SAME"):
            before, after = _split(full - size * stride, auto_pad)
        axes.append(_Axis(full - before - after, taps, stride, dilation, before, after, size))
    batch, depth, channels = x.shape[0], x.shape[1] // group, w.shape[1] * group
    columns = w.reshape(group, depth, -1).transposed() @ x.reshape(batch, group, depth, -1)
    shape = (batch, channels, *(axis.size for axis in axes))
    y = columns.scatter(_index(batch, channels, axes), prod(shape))
    return _biased(y.reshape(*shape), bias)


def _pooled(x: Real, given: dict[str, Any]) -> tuple[list[_Axis], Array, tuple[int, ...]]:
    axes = _axes(x, tuple(given["kernel_shape"]), given)
    shape = (*x.shape[:2], *(axis.windows for axis in axes))
    return axes, _index(x.shape[0], x.shape[1], axes), shape


def max_pool(x: Real, **given: Any) -> tuple[Real, Array]:
    axes, index, shape = _pooled(x, given)
    taken = x.take(index, -np.inf)
    chosen = np.take_along_axis(index, taken.data.argmax(2, keepdims=True), 2).reshape(shape)
    if given.get("storage_order"):
        sizes = [axis.size for axis in axes]
        plane, within = np.divmod(chosen, prod(sizes))
        by_column = np.ravel_multi_index(np.unravel_index(within, sizes), sizes, order="F")
        chosen = plane * prod(sizes) + by_column
    return taken.max((2,)).reshape(*shape), chosen.astype(np.int64)


def average_pool(x: Real, count_include_pad: int = 0, **given: Any) -> Real:
    axes, index, shape = _pooled(x, given)
    counted = index < x.data.size
    if count_include_pad:  # but never what ceil_mode adds beyond the padding
        grids = zip(_grids(axes), axes, strict=True)
        counted = np.all([grid < axis.size + axis.after for grid, axis in grids], axis=0)
    counts: Array = counted.sum(-2, keepdims=True)
    return (x.take(index).sum((2,)) / counts).reshape(*shape)


def norm_pool(x: Real, p: int = 2, **given: Any) -> Real:
    _, index, shape = _pooled(x, given)
    return ((pointwise(np.abs, x) ** p).take(index).sum((2,)) ** (1 / p)).reshape(*shape)
