"""Pooling."""

from collections.abc import Sequence
from math import prod

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.kernels import pooling, primitives
from graphcert_ref.kernels.blocks import wide
from graphcert_ref.kernels.machine import Machine
from graphcert_ref.kernels.resampling import Taps
from graphcert_ref.kernels.windows import Window
from graphcert_ref.ops.definition import Backward, Results, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.indexing import scatter_flat
from graphcert_ref.ops.joining import pad
from graphcert_ref.ops.kinds import AT_ONCE, Composed, cast
from graphcert_ref.ops.reductions import Length
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.resampling import Resample
from graphcert_ref.ops.sliding import Sliding, read_pads, read_window
from graphcert_ref.ops.source import Source


def _window(source: Source) -> Window:
    return read_window(source, source.attributes["kernel_shape"])


@op("MaxPool")
class MaxPool(Composed, Sliding, frozen=True):
    window: Window

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, window = source[0], _window(source)
        y = g(cls(window), x)
        if not any(source.outputs[1:]):
            return y
        return y, g(MaxPoolIndices(window, source.attributes["storage_order"]), x)

    def infer(self, x: Value) -> Type:
        return Type(x.dtype, (*x.shape[:2], *self.window.outputs))

    def perform(self, on: Machine, inputs: Sequence[Array], out: Array, scratch: Array) -> None:
        pooling.maxima(on, self.window, inputs[0], out)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(MaxPoolGrad(self.window), at.grad, at.inputs[0])]

    def is_identity(self, node: Node) -> bool:
        return self.window.pointwise

    def expand(self, g: Emitter, x: Tensor) -> Results | None:
        """Engines want less padding than kernel, which dilation with `ceil_mode` can exceed."""
        window = self.window
        if all(after < size for after, size in zip(window.after, window.kernel, strict=True)):
            return None
        lowest = primitives.extreme(x.dtype, highest=False)
        padded = pad(x, (0, 0, *window.before), (0, 0, *window.after), lowest)
        return g(MaxPool(window.unpadded()), padded)

    def cost(self, node: Node) -> float:
        return float(node.output.size * self.window.size)


@op()
class MaxPoolIndices(Sliding, frozen=True):
    window: Window
    storage_order: int

    def infer(self, x: Value) -> Type:
        return Type(np.dtype(np.int64), (*x.shape[:2], *self.window.outputs))

    def run(self, x: Array, *, out: Array) -> None:
        y = np.empty(out.shape, x.dtype)  # anew, as a rerun of `x` may differ in its last bits
        pooling.maxima(AT_ONCE, self.window, x, y)
        pooling.first_maxima(self.window, x, y, bool(self.storage_order), out)

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        return w.nodes("MaxPool", 2, inputs[0], **self.attributes())[1]


@op()
class MaxPoolGrad(Composed, Sliding, frozen=True):
    """Equal maxima of a window share its gradient."""

    window: Window

    def infer(self, dy: Value, x: Value) -> Type:
        return x.type

    def scratch_bytes(self, node: Node) -> int:
        return pooling.sharing_bytes(self.window, node.output.shape, node.output.dtype)

    def perform(self, on: Machine, inputs: Sequence[Array], out: Array, scratch: Array) -> None:
        dy, x = inputs
        pooling.share_among_maxima(on, self.window, dy, x, out, scratch)

    def overwritable(self, node: Node) -> Sequence[int]:
        return (1,)

    def expand(self, g: Emitter, dy: Tensor, x: Tensor) -> Results:
        y = g(MaxPool(self.window), x)
        planes, area = prod(x.shape[:2]), prod(self.window.inputs)
        table = g.constant(pooling.source_table(self.window))
        # The padding is one more element, which equals no maximum.
        flat = pad(x.reshape((planes, area)), (0, 0), (0, 1), np.nan)
        rows = (planes, 1, table.shape[1])
        wins = cast(g.Equal(g.Gather(flat, table, axis=1), y.reshape(rows)), x.dtype)
        shares = dy.reshape(rows) / g.Max(g.ReduceSum(wins, axes=(1,)), 1) * wins
        dx = g.GatherGrad(shares, table, axis=1, length=area + 1)
        return pad(dx, (0, 0), (0, -1)).reshape(x.shape)


@op("AveragePool")
class AveragePool(Resample, frozen=True):
    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        window = _window(source)
        with_padding = source.attributes.get("count_include_pad")
        maps = []
        for axis, (before, after) in enumerate(read_pads(source, window)):
            read, inside = _reads(window, axis)
            counted = (
                (read >= -before) & (read < window.inputs[axis] + after) if with_padding else inside
            )
            maps.append((axis + 2, Taps.from_table(read, inside / np.maximum(counted.sum(0), 1))))
        return g(cls(tuple(maps)), source[0])


def _reads(window: Window, axis: int) -> tuple[Array, Array]:
    """`[kernel, outputs]`: the positions that are read, and which of them are not padding."""
    starts = np.arange(window.outputs[axis]) * window.strides[axis] - window.before[axis]
    read = starts + np.arange(window.kernel[axis])[:, None] * window.dilations[axis]
    return read, (read >= 0) & (read < window.inputs[axis])


@loads("LpPool", "GlobalLpPool")
def load_lp_pool(g: Emitter, source: Source) -> Results:
    x, order = cast(source[0], wide(source[0].dtype)), source.attributes["p"]
    if order <= 0:
        raise ValueError(f"p must be positive, but is {order}")
    powers = x * x if order == 2 else g.Abs(x) ** order
    if source.op_type == "GlobalLpPool":
        total = g.ReduceSum(powers, axes=tuple(range(2, x.ndim)))
    else:
        window = _window(source)
        maps = [(axis, Taps.from_table(*_reads(window, axis - 2))) for axis in range(2, x.ndim)]
        total = g(Resample(tuple(maps)), powers)
    return cast(g(Length(), total) if order == 2 else total ** (1 / order), source[0].dtype)


@loads("GlobalAveragePool", "GlobalMaxPool")
def load_global_pool(g: Emitter, source: Source) -> Results:
    reduce = g.ReduceMax if source.op_type == "GlobalMaxPool" else g.ReduceMean
    return reduce(source[0], axes=tuple(range(2, source[0].ndim)))


@loads("MaxUnpool")
def load_max_unpool(g: Emitter, source: Source) -> Results:
    x, given = source[0], source.attributes
    rank = x.ndim - 2
    strides, pads = given.get("strides") or (1,) * rank, given.get("pads") or (0,) * 2 * rank
    axes = zip(x.shape[2:], strides, given["kernel_shape"], pads[:rank], pads[rank:], strict=True)
    inferred = (
        *x.shape[:2],
        *((n - 1) * s + k - before - after for n, s, k, before, after in axes),
    )
    shape = source.ints(2) or inferred
    return scatter_flat(g.full(shape, 0, x.dtype), source[1], x)
