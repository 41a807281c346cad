"""Random ops. A number is a hash of the clock, the node's stream and the element's position.

So a rerun and a gradient draw what the first run drew without keeping it, and an exported step
draws the same on any engine. The stream is an operand, so that equal layers can be outlined.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Layout, Node, Shape, Type, Value
from graphcert_ref.ir.graph import ITERATION, MICRO_BATCH, SEED
from graphcert_ref.kernels.blocks import blocks, part, wide, widened
from graphcert_ref.ops.constants import chosen_dtype, number
from graphcert_ref.ops.definition import Backward, Op, Results, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import NUMPY, along, cast
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Source

_UINT64, _FLOAT64 = np.dtype(np.uint64), np.dtype(np.float64)
_GOLDEN = 0x9E3779B97F4A7C15


def _mix(m: Any, z: Any) -> Any:
    """The output function of SplitMix64 (Steele, Lea and Flood)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = m.BitwiseXor(z, m.ShiftRight(z, shift)) * factor
    return m.BitwiseXor(z, m.ShiftRight(z, 31))


def _key(m: Any, stream: Any, field: Callable[[int], Any]) -> Any:
    for position in (SEED, MICRO_BATCH, ITERATION):
        stream = _mix(m, stream * _GOLDEN + m.Cast(field(position), to=_UINT64))
    return stream


def _uniform(m: Any, key: Any, positions: Any) -> Any:
    """Numbers in [0, 1)."""
    return m.Cast(m.ShiftRight(_mix(m, positions * _GOLDEN + key), 11), to=_FLOAT64) * 2.0**-53


class _Drawing(Op, frozen=True):
    """The last two operands are the clock and the stream."""

    traits = Trait.RANDOM

    def draw(self, *args: Any) -> Any:
        """`draw(self, m, uniform, x, ...)`: the formula of the result."""
        raise NotImplementedError

    def run(self, *inputs: Array, out: Array) -> None:
        *operands, clock, stream = inputs
        key = _key(NUMPY, stream, lambda position: clock[position : position + 1])
        start = 0
        for block in blocks(out.shape):
            target = part(out, block)
            uniform = _uniform(NUMPY, key, np.arange(start, start + target.size, dtype=_UINT64))
            pieces = [widened(part(x, block)) for x in operands]
            target[...] = self.draw(NUMPY, uniform.reshape(target.shape), *pieces)
            start += target.size

    def expand(self, g: Emitter, *inputs: Tensor) -> Results:
        *operands, clock, stream = inputs
        ((dtype, shape),) = self.result_types([x.value for x in inputs])
        shape = shape or ()
        key = _key(g, stream, lambda position: g.Gather(clock, g.constant(position), axis=0))
        positions = g.constant(0, _UINT64)
        for axis, stride in enumerate(Layout.dense(shape).strides):
            positions += g.constant(
                along(np.arange(shape[axis]) * stride, axis, len(shape)), _UINT64
            )
        operands = [cast(x, wide(x.dtype)) for x in operands]
        return cast(self.draw(g, _uniform(g, key, positions), *operands), dtype)

    def cost(self, node: Node) -> float:
        return 12.0 * node.output.size


@op()
class Uniform(_Drawing, frozen=True):
    shape: Shape
    shown_as = "RandomUniform"

    def infer(self, clock: Value, stream: Value) -> Type:
        return Type(_FLOAT64, self.shape)

    def draw(self, *args: Any) -> Any:
        return args[1]


@op("Dropout")
class Dropout(_Drawing, frozen=True):
    ratio: float

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, training = source[0], number(source, 2, default=False)
        ratio = float(number(source, 1, default=0.5)) if training else 0.0
        if not 0 <= ratio < 1:
            raise ValueError(f"ratio must be at least 0 and below 1, but is {ratio}")
        if not ratio:
            kept = x.dtype if source.opset < 10 else bool
            return g.Identity(x), *(g.full(x.shape, 1, kept) for _ in source.outputs[1:])
        keys = _keys(g, source)
        masks = [
            g(DropoutMask(ratio, x.shape), *keys) if named else None for named in source.outputs[1:]
        ]
        return g(cls(ratio), x, *keys), *masks

    def infer(self, x: Value, clock: Value, stream: Value) -> Type:
        return x.type

    def draw(self, *args: Any) -> Any:
        m, uniform, x = args
        return m.Where(uniform >= self.ratio, x * (1 / (1 - self.ratio)), 0)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(self, at.grad, *at.inputs[1:])]

    def overwritable(self, node: Node) -> Sequence[int]:
        return (0,)


@op()
class DropoutMask(_Drawing, frozen=True):
    ratio: float
    shape: Shape

    def infer(self, clock: Value, stream: Value) -> Type:
        return Type(np.dtype(bool), self.shape)

    def draw(self, *args: Any) -> Any:
        return args[1] >= self.ratio


def _keys(g: Emitter, source: Source, draw: int = 0) -> tuple[Tensor, Tensor]:
    """`draw` tells apart the two sets of numbers that one node may need."""
    return g.clock(), g.constant((2 * source.stream + draw) % 2**64, _UINT64)


def _shape(source: Source) -> Shape:
    return source[0].shape if source.inputs else tuple(source.attributes["shape"])


@loads("RandomUniform", "RandomUniformLike")
def load_uniform(g: Emitter, source: Source) -> Results:
    low, high = source.attributes["low"], source.attributes["high"]
    unit = g(Uniform(_shape(source)), *_keys(g, source))
    return cast(unit * (high - low) + low, chosen_dtype(source))


@loads("RandomNormal", "RandomNormalLike")
def load_normal(g: Emitter, source: Source) -> Results:
    """By the Box-Muller transform."""
    first, second = (g(Uniform(_shape(source)), *_keys(g, source, draw)) for draw in range(2))
    unit = g.Sqrt(g.Log(1 - first) * -2) * g.Cos(second * (2 * np.pi))
    return cast(unit * source.attributes["scale"] + source.attributes["mean"], chosen_dtype(source))


@loads("Bernoulli")
def load_bernoulli(g: Emitter, source: Source) -> Results:
    unit = g(Uniform(source[0].shape), *_keys(g, source))
    return cast(unit < cast(source[0], _FLOAT64), chosen_dtype(source))


@loads("Multinomial")
def load_multinomial(g: Emitter, source: Source) -> Results:
    batch, classes = source[0].shape
    chances = g.Softmax(cast(source[0], _FLOAT64), axes=(1,))
    below = g.CumSum(chances, axis=1, exclusive=True, reverse=False).reshape((batch, 1, classes))
    unit = g(Uniform((batch, source.attributes["sample_size"], 1)), *_keys(g, source))
    return g.ReduceSum(cast(below <= unit, chosen_dtype(source)), axes=(2,), keepdims=False) - 1
