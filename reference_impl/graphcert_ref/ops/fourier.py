"""The discrete Fourier transform, whole and in frames."""

from collections.abc import Sequence
from math import prod

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.kernels.blocks import blocks, wide
from graphcert_ref.ops.constants import number
from graphcert_ref.ops.definition import Backward, Op, Results, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.joining import pad
from graphcert_ref.ops.kinds import axis_of, cast, resized
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Source
from graphcert_ref.ops.views import inverse, narrow


@op()
class Fourier(Op, frozen=True):
    """Transforms the rows of `[rows, length, 2]`. Neither direction is scaled, so each is the
    other's gradient."""

    backward: bool
    shown_as = "DFT"

    def infer(self, x: Value) -> Type:
        return x.type

    def run(self, x: Array, *, out: Array) -> None:
        for block in blocks(x.shape, whole=(1, 2)):
            rows = np.ascontiguousarray(x[block]).view(np.result_type(x, 1j))
            result = (
                np.fft.ifft(rows, axis=1, norm="forward")
                if self.backward
                else np.fft.fft(rows, axis=1)
            )
            out[block] = np.concatenate([result.real, result.imag], 2)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(Fourier(not self.backward), at.grad)]

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        y = w.node("DFT", *inputs, axis=1, inverse=int(self.backward))
        return (
            w.node("Mul", y, w.constant(node.output.shape[1], node.output.dtype))
            if self.backward
            else y
        )


def _transform(x: Tensor, length: int, backward: bool, onesided: bool) -> Tensor:
    """Along the last axis but one, which is first cut or padded to `length`."""
    g, (*stack, given, parts) = x.g, x.shape
    if length < 1 or parts not in (1, 2):
        raise ValueError(f"there is no transform of length {length} for {list(x.shape)}")
    rows, half = x.reshape((prod(stack), given, parts)), length // 2 + 1
    rows = pad(rows, (0, 0, 0), (0, length - given, 2 - parts))
    if backward and onesided:
        # Each missing frequency is the conjugate of one that is there, and doubles its real part.
        shares = np.ones((length, 1))
        shares[1 : (length + 1) // 2], shares[half:] = 2, 0
        rows *= g.constant(shares, x.dtype)
    rows = g(Fourier(backward), rows)
    if backward:
        rows /= length
    if onesided:
        rows = narrow(rows, 2, 0, 1) if backward else narrow(rows, 1, 0, half)
    return rows.reshape((*stack, *rows.shape[1:]))


@loads("DFT")
def load_dft(g: Emitter, source: Source) -> Results:
    x, given = cast(source[0], wide(source[0].dtype)), source.attributes
    axis = axis_of(given["axis"] if "axis" in given else number(source, 2, default=-2), x.ndim)
    if axis == x.ndim - 1:
        raise ValueError(
            "the last axis holds the real and imaginary parts, and cannot be transformed"
        )
    backward, onesided = bool(given["inverse"]), bool(given["onesided"])
    length = number(
        source, 1, default=2 * (x.shape[axis] - 1) if backward and onesided else x.shape[axis]
    )
    perm = [*resized(tuple(range(x.ndim - 1)), axis), axis, x.ndim - 1]
    y = _transform(x.transpose(perm), length, backward, onesided)
    return cast(y.transpose(inverse(perm)), source[0].dtype)


@loads("STFT")
def load_stft(g: Emitter, source: Source) -> Results:
    x, step, window = cast(source[0], wide(source[0].dtype)), number(source, 1), source.optional(2)
    x = x.reshape((*x.shape, 1)) if x.ndim == 2 else x
    length = number(source, 3, default=window.size if window else x.shape[1])
    if step < 1 or not 0 < length <= x.shape[1]:
        raise ValueError(f"a signal of {x.shape[1]} has no frames of {length}, {step} apart")
    starts = np.arange(0, x.shape[1] - length + 1, step)
    frames = g.Gather(x, g.constant(starts[:, None]) + g.constant(np.arange(length)), axis=1)
    if window:
        frames *= cast(window, x.dtype).reshape((length, 1))
    return cast(
        _transform(frames, length, False, bool(source.attributes["onesided"])), source[0].dtype
    )
