"""Ops that only re-index their operand."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Shape, Type, Value
from graphcert_ref.ops.definition import Backward, Op, Results, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import View, axis_of, broadcast, one_of
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Source


@op("Identity")
class Identity(View, frozen=True):
    def select(self, x: Array) -> Array:
        return x

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [at.grad]


@op("Transpose")
class Transpose(View, frozen=True):
    perm: tuple[int, ...]
    inplace_priority = 100.0

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x = source[0]
        perm = source.attributes.get("perm", range(x.ndim)[::-1])
        return g(cls(tuple(axis_of(axis, x.ndim) for axis in perm)), x)

    def select(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(Transpose(inverse(self.perm)), at.grad)]

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        return w.node("Transpose", *inputs, perm=self.perm or None)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(perm.index, range(len(perm))))


@op("Reshape")
class Reshape(View, frozen=True):
    shape: Shape

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, asked = source[0], source.ints(1, "shape") or ()
        sizes = list(asked)
        if not source.attributes.get("allowzero"):
            sizes = [x.shape[i] if n == 0 and i < x.ndim else n for i, n in enumerate(asked)]
        if sizes.count(-1) == 1 and prod(sizes) < 0:
            sizes[sizes.index(-1)] = x.size // -prod(sizes)
        if min(sizes, default=0) < 0 or prod(sizes) != x.size:
            raise ValueError(f"cannot reshape {list(x.shape)} to {list(asked)}")
        return g(cls(tuple(sizes)), x)

    def select(self, x: Array) -> Array:
        return x.reshape(self.shape, copy=False)

    def run(self, x: Array, *, out: Array) -> None:
        if out.flags.c_contiguous:
            out.reshape(x.shape)[...] = x
        else:
            super().run(x, out=out)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [at.grad.reshape(at.inputs[0].shape)]

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        return w.node(
            "Reshape", *inputs, w.constant(self.shape), allowzero=1 if 0 in self.shape else None
        )


@loads("Flatten")
def load_flatten(g: Emitter, source: Source) -> Results:
    x, axis = source[0], source.attributes["axis"]
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return g(Reshape((prod(x.shape[:axis]), prod(x.shape[axis:]))), x)


@loads("Squeeze")
def load_squeeze(g: Emitter, source: Source) -> Results:
    x = source[0]
    axes = source.ints(1, "axes")
    return g(Reshape(np.broadcast_to(0, x.shape).squeeze(axes).shape), x)


@loads("Unsqueeze")
def load_unsqueeze(g: Emitter, source: Source) -> Results:
    x = source[0]
    axes = source.ints(1, "axes") or ()
    return g(Reshape(np.expand_dims(np.broadcast_to(0, x.shape), axes).shape), x)


@op("Expand")
class Expand(View, frozen=True):
    shape: Shape

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        return g(cls(broadcast(source[0].shape, source.ints(1) or ())), source[0])

    def select(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def run(self, x: Array, *, out: Array) -> None:
        out[...] = x

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [at.grad.sum_to(at.inputs[0].shape)]

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        return w.node("Expand", *inputs, w.constant(self.shape))


@op("Slice")
class Slice(View, frozen=True):
    """Along every axis, `shape` elements from `starts`, `steps` apart."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: Shape

    @classmethod
    def of(cls, ranges: Sequence[range]) -> "Slice":
        return cls(
            tuple(r.start if r else 0 for r in ranges),
            tuple(r.step if len(r) > 1 else 1 for r in ranges),
            tuple(map(len, ranges)),
        )

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x = source[0]
        starts, ends = source.ints(1, "starts") or (), source.ints(2, "ends") or ()
        axes = source.ints(3, "axes") or range(len(starts))
        steps = source.ints(4) or [1] * len(starts)
        ranges = [range(length) for length in x.shape]
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            length = x.shape[axis_of(axis, x.ndim)]
            # Unlike Python, ONNX moves a backward slice's start up to the first element.
            ranges[axis] = range(length)[max(start, -length) : end : step]
        return g(cls.of(ranges), x)

    @property
    def ranges(self) -> list[range]:
        axes = zip(self.starts, self.steps, self.shape, strict=True)
        return [range(start, start + step * count, step) for start, step, count in axes]

    def select(self, x: Array) -> Array:
        return x[
            (..., *(slice(r.start, None if r.stop < 0 else r.stop, r.step) for r in self.ranges))
        ]

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        shape = at.inputs[0].shape
        if any(step != 1 for step in self.steps):
            return [g(SliceGrad(self, shape), at.grad)]
        after = tuple(length - r.stop for length, r in zip(shape, self.ranges, strict=True))
        return [g.Pad(at.grad, before=self.starts, after=after)]

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        if not self.shape:
            return w.node("Identity", *inputs)
        ends = [np.iinfo(np.int64).min if r.stop < 0 else r.stop for r in self.ranges]
        bounds = self.starts, ends, range(len(ends)), self.steps
        return w.node("Slice", *inputs, *map(w.constant, bounds))


def narrow(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    """A range of one axis."""
    ranges = [range(start, stop) if i == axis else range(n) for i, n in enumerate(x.shape)]
    return x.g(Slice.of(ranges), x)


@op()
class SliceGrad(Op, frozen=True):
    """Zeros of `shape`, with the operand where a slice with steps took its elements from."""

    of: Slice
    shape: Shape

    def attributes(self) -> dict[str, Any]:
        return self.of.attributes() | {"shape": self.shape}

    def infer(self, dy: Value) -> Type:
        return Type(dy.dtype, self.shape)

    def run(self, dy: Array, *, out: Array) -> None:
        out[...] = 0
        self.of.select(out)[...] = dy

    def expand(self, g: Emitter, dy: Tensor) -> Results:
        for axis, (taken, length) in enumerate(zip(self.of.ranges, self.shape, strict=True)):
            if taken != range(length):
                dy = g.GatherGrad(dy, g.constant(taken, np.int64), axis=axis, length=length)
        return dy


@loads("Tile")
def load_tile(g: Emitter, source: Source) -> Results:
    x = source[0]
    pairs = list(zip(source.ints(1) or (), x.shape, strict=True))
    if all(repeats == 1 for repeats, _ in pairs):
        return g(Identity(), x)
    spaced = x.reshape([n for length in x.shape for n in (1, length)])
    repeated = g(Expand(tuple(n for pair in pairs for n in pair)), spaced)
    return repeated.reshape([repeats * length for repeats, length in pairs])


@loads("DepthToSpace", "SpaceToDepth")
def load_shuffle(g: Emitter, source: Source) -> Results:
    x, side = source[0], source.attributes["blocksize"]
    if side < 1:
        raise ValueError(f"blocksize must be positive, but is {side}")
    source.attributes.setdefault("mode", "DCR")
    # From the deep form, with its channels split in three, to [n, c, h, side, w, side].
    perm = one_of(source, "mode", {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)})
    n, c, h, w = x.shape
    if source.op_type == "SpaceToDepth":
        h, w = h // side, w // side
        deep = x.reshape((n, c, h, side, w, side)).transpose(inverse(perm))
        return deep.reshape((n, c * side * side, h, w))
    c //= side * side
    deep = x.reshape([(n, c, h, side, w, side)[axis] for axis in inverse(perm)])
    return deep.transpose(perm).reshape((n, c, h * side, w * side))
