"""Joining, splitting and padding."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Shape, Type, Value
from graphcert_ref.kernels.resampling import Taps
from graphcert_ref.ops.definition import Backward, Op, Results, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import axis_of, cast, common_dtype, one_of, resized
from graphcert_ref.ops.registry import op
from graphcert_ref.ops.source import Source
from graphcert_ref.ops.views import Slice, narrow


def _pieces(parts: Sequence[Array | Value], axis: int) -> list[tuple[slice, ...]]:
    """Where each part lies in all of them, joined along `axis`."""
    whole = (slice(None),) * len(parts[0].shape)
    bounds = _bounds([x.shape[axis] for x in parts])
    return [(*whole[:axis], slice(*ends), *whole[axis + 1 :]) for ends in bounds]


def _bounds(lengths: Sequence[int]) -> list[tuple[int, int]]:
    return list(pairwise(accumulate(lengths, initial=0)))


@op("Concat")
class Concat(Op, frozen=True):
    axis: int

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        # PyTorch lets an empty vector join anything, and exports it.
        parts = [x for x in source.operands if x.shape != (0,)] or source.operands
        return g(cls(axis_of(source.attributes["axis"], parts[0].ndim)), *parts)

    def infer(self, *parts: Value) -> Type:
        if len({(len(x.shape), resized(x.shape, self.axis)) for x in parts}) > 1:
            raise ValueError(f"cannot join {[list(x.shape) for x in parts]} on axis {self.axis}")
        length = sum(x.shape[self.axis] for x in parts)
        return Type(common_dtype(*parts), resized(parts[0].shape, self.axis, length))

    def run(self, *parts: Array, out: Array) -> None:
        for x, slot in zip(parts, _pieces(parts, self.axis), strict=True):
            out[slot] = x

    def slots(self, node: Node) -> Sequence[tuple[slice, ...]]:
        return _pieces(node.inputs, self.axis)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        bounds = _bounds([x.shape[self.axis] for x in at.inputs])
        return [narrow(at.grad, self.axis, start, stop) for start, stop in bounds]

    def is_identity(self, node: Node) -> bool:
        return len(node.inputs) == 1


@op("Split")
class Split(Op, frozen=True):
    axis: int
    sizes: tuple[int, ...]

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, count = source[0], len(source.outputs)
        axis = axis_of(source.attributes["axis"], x.ndim)
        length = x.shape[axis]
        most = -(-length // count)
        even = tuple(min(most, max(length - most * i, 0)) for i in range(count))
        return g.emit(cls(axis, source.ints(1, "split") or even), x)

    def expand(self, g: Emitter, x: Tensor) -> Results:
        return [narrow(x, self.axis, start, stop) for start, stop in _bounds(self.sizes)]

    def infer(self, x: Value) -> list[Type]:
        if sum(self.sizes) != x.shape[self.axis] or min(self.sizes) < 0:
            raise ValueError(f"cannot split {x.shape[self.axis]} into {list(self.sizes)}")
        return [Type(x.dtype, resized(x.shape, self.axis, size)) for size in self.sizes]

    def run(self, x: Array, *, out: Array | tuple[Array, ...]) -> None:
        parts = out if isinstance(out, tuple) else (out,)
        for y, piece in zip(parts, _pieces(parts, self.axis), strict=True):
            y[...] = x[piece]

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        pairs = zip(at.grads, at.outputs, strict=True)
        return [g(Concat(self.axis), *(dy or g.full(y.shape, 0, y.dtype) for dy, y in pairs))]

    def export(self, w: Writer, node: Node, *inputs: str) -> Sequence[str]:
        return w.nodes("Split", len(self.sizes), *inputs, w.constant(self.sizes), axis=self.axis)


@op("Pad")
class Pad(Op, frozen=True):
    """Surrounds its operand with `value`. No amount is negative."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    value: float = 0
    inplace_priority = 1.0

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, pads = source[0], source.ints(1, "pads") or ()
        axes = source.ints(3) or range(x.ndim)
        if len(pads) != 2 * len(axes):
            raise ValueError(f"{len(axes)} axes need {2 * len(axes)} pads, not {len(pads)}")
        before, after = [0] * x.ndim, [0] * x.ndim
        for i, axis in enumerate(axes):
            before[axis_of(axis, x.ndim)], after[axis] = pads[i], pads[len(axes) + i]
        mode = one_of(source, "mode", {m: m for m in ("constant", "reflect", "edge", "wrap")})
        if mode != "constant":
            return _repeat_edges(g, x, before, after, mode)
        fill = source.optional(2)
        if fill is None or not fill.size:
            return pad(x, before, after, source.attributes.get("value", 0))
        if fill.constant is not None:
            return pad(x, before, after, fill.constant.item())
        inside = pad(g.full(x.shape, 1, np.uint8), before, after)
        return g.Where(cast(inside, np.dtype(bool)), pad(x, before, after), fill.reshape(()))

    def infer(self, x: Value) -> Type:
        return Type(x.dtype, tuple(map(sum, zip(self.before, x.shape, self.after, strict=True))))

    def run(self, x: Array, *, out: Array) -> None:
        inside = self._inside(x.shape)
        for axis, span in enumerate(inside):
            out[(*inside[:axis], slice(span.start))] = self.value
            out[(*inside[:axis], slice(span.stop, None))] = self.value
        out[inside] = x

    def _inside(self, shape: Shape) -> tuple[slice, ...]:
        return tuple(slice(start, start + n) for start, n in zip(self.before, shape, strict=True))

    def slots(self, node: Node) -> Sequence[tuple[slice, ...]]:
        return [self._inside(x.shape) for x in node.inputs if x.size]

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(Slice(self.before, (1,) * len(self.before), at.inputs[0].shape), at.grad)]

    def is_identity(self, node: Node) -> bool:
        return not any(self.before + self.after)

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        if not self.before:
            return w.node("Identity", *inputs)
        fill = w.constant(self.value, node.output.dtype)
        return w.node("Pad", *inputs, w.constant(self.before + self.after), fill)


def pad(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """Negative amounts crop."""
    edges = list(zip(before, x.shape, after, strict=True))
    if min(map(sum, edges), default=0) < 0:
        raise ValueError(f"the pads remove more than all of {list(x.shape)}")
    kept = _cropped(x, before, after)
    if kept is not x and max(*before, *after) <= 0:
        return kept
    starts = [min(max(edge[0], 0), sum(edge)) for edge in edges]
    ends = [sum(edge) - start - n for edge, start, n in zip(edges, starts, kept.shape, strict=True)]
    return x.g(Pad(tuple(starts), tuple(ends), value), kept)


def _cropped(x: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
    edges = zip(before, x.shape, after, strict=True)
    kept = Slice.of([range(max(-start, 0), n + min(end, 0)) for start, n, end in edges])
    return x if kept.shape == x.shape else x.g(kept, x)


def _repeat_edges(g: Emitter, x: Tensor, before: list[int], after: list[int], mode: Any) -> Tensor:
    x = _cropped(x, before, after)
    maps = []
    for axis, length in enumerate(x.shape):
        amounts = max(before[axis], 0), max(after[axis], 0)
        if any(amounts):
            maps.append((axis, Taps.selecting(np.pad(np.arange(length), amounts, mode))))
    return g.Resample(x, maps=tuple(maps))
