"""Softmax and its relatives."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.ops.definition import Backward, Op, Results, Trait, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import Rows, axis_of
from graphcert_ref.ops.registry import op
from graphcert_ref.ops.source import Source


def shifted(m: Any, x: Any, axes: tuple[int, ...]) -> Any:
    """`x` less its greatest element, so that `Exp` cannot overflow."""
    return x - m.ReduceMax(x, axes=axes)


def log_total(m: Any, x: Any, axes: tuple[int, ...]) -> Any:
    """`log(sum(exp(x)))` for a `shifted` x. The ones are summed apart, or they would swallow the
    small terms, which are all that there is to the loss of a confident model."""
    terms = m.Exp(x)
    ones = m.Floor(terms)
    return m.Log1p(m.ReduceSum(terms - ones, axes=axes) + (m.ReduceSum(ones, axes=axes) - 1))


def _softmax_axes(source: Source) -> tuple[int, ...]:
    """Before opset 13, a row is everything from `axis` on."""
    rank = source[0].ndim
    axis = axis_of(source.attributes["axis"], rank)
    return (axis,) if source.opset >= 13 else tuple(range(axis, rank))


class _SameType(Rows, frozen=True):
    def infer(self, *inputs: Value) -> Type:
        return inputs[0].type

    def cost(self, node: Node) -> float:
        return 8.0 * node.output.size


@op("Softmax")
class Softmax(_SameType, frozen=True):
    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        return g(cls(_softmax_axes(source)), source[0])

    def formula(self, m: Any, x: Any) -> Any:
        weights = m.Exp(shifted(m, x, self.axes))
        return weights / m.ReduceSum(weights, axes=self.axes)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(SoftmaxGrad(self.axes), at.grad, at.outputs[0])]

    def export(self, w: Writer, node: Node, *inputs: str) -> str | None:
        return w.node(self.name, *inputs, axis=self.axes[0]) if len(self.axes) == 1 else None


@op()
class SoftmaxGrad(_SameType, frozen=True):
    def formula(self, m: Any, dy: Any, y: Any) -> Any:
        return y * (dy - m.ReduceSum(dy * y, axes=self.axes))


@op("LogSoftmax")
class LogSoftmax(Softmax, frozen=True):
    def formula(self, m: Any, x: Any) -> Any:
        x = shifted(m, x, self.axes)
        return x - log_total(m, x, self.axes)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(LogSoftmaxGrad(self.axes), at.grad, at.outputs[0])]


@op()
class LogSoftmaxGrad(_SameType, frozen=True):
    def formula(self, m: Any, dy: Any, y: Any) -> Any:
        return dy - m.Exp(y) * m.ReduceSum(dy, axes=self.axes)


@op("Hardmax")
class Hardmax(Op, frozen=True):
    axis: int
    traits = Trait.NO_GRADIENT

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, axes = source[0], _softmax_axes(source)
        first, last = axes[0], axes[-1] + 1
        rows = x.reshape((*x.shape[:first], prod(x.shape[first:last]), *x.shape[last:]))
        return g(cls(first), rows).reshape(x.shape)

    def infer(self, x: Value) -> Type:
        return x.type

    def run(self, x: Array, *, out: Array) -> None:
        out[...] = 0
        if x.size:
            np.put_along_axis(out, x.argmax(self.axis, keepdims=True), 1, self.axis)
