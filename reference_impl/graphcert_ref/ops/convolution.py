"""Convolution, its transpose, and their gradients."""

import functools
from collections.abc import Sequence
from math import prod

from graphcert.interface import Array
from graphcert_ref.ir import Node, Shape, Type, Value
from graphcert_ref.kernels.blocks import wide
from graphcert_ref.kernels.convolution import Convolution
from graphcert_ref.kernels.machine import Machine, plus
from graphcert_ref.kernels.windows import Window
from graphcert_ref.ops.definition import Backward, Results, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.joining import pad
from graphcert_ref.ops.kinds import Composed, Product, along, common_dtype
from graphcert_ref.ops.registry import op
from graphcert_ref.ops.sliding import Sliding, read_transposed_window, read_window
from graphcert_ref.ops.source import Source


class _Convolving(Product, Composed, Sliding, frozen=True):
    """One of the three products among `x`, `w` and `y` of a convolution over `window`."""

    window: Window
    group: int

    def shapes(self, first: Shape, second: Shape) -> tuple[int, int, int]:
        """The batch size, and the channels of `x` and of `y`, from the operands' shapes."""
        raise NotImplementedError

    def algorithm(self, first: Array | Value, second: Array | Value) -> Convolution:
        sizes = self.shapes(first.shape, second.shape)
        return _algorithm(self.window, *sizes, self.group, wide(first.dtype).itemsize)

    def work_bytes(self, node: Node) -> int:
        return self.algorithm(*node.inputs[:2]).scratch_bytes()

    def cost(self, node: Node) -> float:
        sizes = self.shapes(node.inputs[0].shape, node.inputs[1].shape)
        return 2.0 * prod(sizes) * prod(self.window.outputs) * self.window.size / self.group


_algorithm = functools.lru_cache(maxsize=256)(Convolution)


def _check_operands(x: Value, w: Value, channels: int, maps: int, bias: Sequence[Value]) -> None:
    common_dtype(x, w, *bias)
    if x.shape[1] != channels:
        raise ValueError(f"the input has {x.shape[1]} channels, but the weights need {channels}")
    if any(b.shape != (maps,) for b in bias):
        raise ValueError(f"the bias must have shape [{maps}]")


def _group(source: Source) -> int:
    group: int = source.attributes["group"]
    if source[1].ndim != source[0].ndim or group < 1 or source[1].shape[0] % group:
        raise ValueError(f"weights {list(source[1].shape)} in {group} groups do not suit the input")
    return group


def _add_bias(on: Machine, out: Array, bias: Sequence[Array]) -> None:
    for vector in bias:
        on.apply(plus, out, out, along(vector, 1, out.ndim))


def _bias_gradient(dy: Tensor) -> Tensor:
    return dy.g.ReduceSum(dy, axes=(0, *range(2, dy.ndim)), keepdims=False)


@op("Conv")
class Conv(_Convolving, frozen=True):
    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        group = _group(source)
        return g(cls(read_window(source, source[1].shape[2:]), group), *source.operands)

    def shapes(self, x: Shape, w: Shape, /) -> tuple[int, int, int]:
        return x[0], x[1], w[0]

    def infer(self, x: Value, w: Value, *bias: Value) -> Type:
        _check_operands(x, w, w.shape[1] * self.group, w.shape[0], bias)
        return Type(x.dtype, (x.shape[0], w.shape[0], *self.window.outputs))

    def perform(self, on: Machine, inputs: Sequence[Array], out: Array, scratch: Array) -> None:
        x, w, *bias = inputs
        self.algorithm(x, w).forward(on, x, w, out, scratch)
        _add_bias(on, out, bias)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        x, w, *bias = at.inputs
        dx = g(ConvDataGrad(self.window, self.group), at.grad, w)
        dw = g(ConvWeightGrad(self.window, self.group), at.grad, x)
        return dx, dw, *(_bias_gradient(at.grad) for _ in bias)

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        x, *others = inputs
        if not self.window.regular:
            cut = [
                [0, 0, *(min(n, 0) for n in side)]
                for side in (self.window.before, self.window.after)
            ]
            x = w.node("Pad", x, w.constant(cut[0] + cut[1]))
        return w.node("Conv", x, *others, **self.attributes())


@op("ConvTranspose")
class ConvTranspose(_Convolving, frozen=True):
    """Its operand lies on the window's outputs, and its result on the window's inputs."""

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        group = _group(source)
        return g(cls(read_transposed_window(source), group), *source.operands)

    def shapes(self, y: Shape, w: Shape, /) -> tuple[int, int, int]:
        return y[0], w[1] * self.group, y[1]

    def infer(self, y: Value, w: Value, *bias: Value) -> Type:
        channels = w.shape[1] * self.group
        _check_operands(y, w, w.shape[0], channels, bias)
        return Type(y.dtype, (y.shape[0], channels, *self.window.inputs))

    def perform(self, on: Machine, inputs: Sequence[Array], out: Array, scratch: Array) -> None:
        y, w, *bias = inputs
        self.algorithm(y, w).data_gradient(on, y, w, out, scratch)
        _add_bias(on, out, bias)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        y, w, *bias = at.inputs
        dy = g(Conv(self.window, self.group), at.grad, w)
        dw = g(ConvWeightGrad(self.window, self.group), y, at.grad)
        return dy, dw, *(_bias_gradient(at.grad) for _ in bias)

    def export(self, w: Writer, node: Node, *inputs: str) -> str | None:
        if not self.window.regular:
            return None
        unreached = [max(-n, 0) for n in self.window.after]
        return w.node("ConvTranspose", *inputs, output_padding=unreached, **self.attributes())

    def expand(self, g: Emitter, y: Tensor, w: Tensor, *bias: Tensor) -> Results:
        window = self.window
        whole = g(ConvTranspose(window.unpadded(), self.group), y, w)
        before, after = ([0, 0, *(-n for n in side)] for side in (window.before, window.after))
        x = pad(whole, before, after)
        return x + bias[0].reshape((x.shape[1], *[1] * len(window.kernel))) if bias else x


@op()
class ConvDataGrad(ConvTranspose, frozen=True):
    pass


@op()
class ConvWeightGrad(_Convolving, frozen=True):
    def shapes(self, dy: Shape, x: Shape, /) -> tuple[int, int, int]:
        return x[0], x[1], dy[1]

    def infer(self, dy: Value, x: Value) -> Type:
        return Type(x.dtype, (dy.shape[1], x.shape[1] // self.group, *self.window.kernel))

    def work_bytes(self, node: Node) -> int:
        return self.algorithm(*node.inputs).scratch_bytes(for_weights=True)

    def perform(self, on: Machine, inputs: Sequence[Array], out: Array, scratch: Array) -> None:
        dy, x = inputs
        self.algorithm(dy, x).weight_gradient(on, dy, x, out, scratch)

    def expand(self, g: Emitter, dy: Tensor, x: Tensor) -> Results:
        """A convolution of `x` by `dy`, in which the batch and the channels trade places."""
        v, (batch, channels, *_) = self.window, x.shape
        depth, spatial = channels // self.group, range(2, x.ndim)
        grouped = x.reshape((batch, self.group, depth, *v.inputs))
        images = grouped.transpose((2, 1, 0, *range(3, x.ndim + 1))).reshape(
            (depth, self.group * batch, *v.inputs)
        )
        window = Window(v.inputs, v.kernel, v.outputs, v.dilations, v.strides, v.before)
        dw = g(Conv(window, self.group), images, dy.transpose((1, 0, *spatial)))
        return dw.transpose((1, 0, *spatial))
