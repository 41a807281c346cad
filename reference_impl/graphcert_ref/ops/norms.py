"""Normalisation. Each norm saves its small statistics, which its gradient reads."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from onnx import helper

from graphcert_ref.ir import Node, Shape, Type, Value
from graphcert_ref.kernels.blocks import wide
from graphcert_ref.ops.definition import Backward, NoGradient, Results, Trait, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import Formula, Rows, axis_of, broadcast, cast, expand_to, resized
from graphcert_ref.ops.reductions import COMPOSITES, ReduceSum, reduced_shape
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Source


class _Aligning(Rows, frozen=True):
    """Statistics are over `axes`. If `groups` is set, the channels of `[N, C, ...]` are first split
    into so many groups, and parameters are vectors with one number for each channel."""

    rank: int
    groups: int

    def aligned(self, shape: Shape) -> Shape:
        if not self.groups or len(shape) > self.rank:
            return shape
        if len(shape) == 1:
            return (self.groups, shape[0] // self.groups, *[1] * (self.rank - 2))
        return resized(shape, 1, self.groups, shape[1] // self.groups)


class _Norm(_Aligning, frozen=True):
    """`x, scale, bias -> y, mean, 1 / deviation`."""

    epsilon: float
    traits = Trait.NORM | Trait.HEAVY | Trait.ROW_REDUCTION

    def infer(self, x: Value, *parameters: Value) -> list[Type]:
        if self.groups and (
            x.shape[1] % self.groups or any(p.shape != x.shape[1:2] for p in parameters)
        ):
            raise ValueError(
                f"its parameters do not suit {x.shape[1]} channels in {self.groups} groups"
            )
        statistic = Type(wide(x.dtype), reduced_shape(self.aligned(x.shape), self.axes))
        return [x.type, statistic, statistic]

    def formula(self, m: Any, x: Any, scale: Any, bias: Any, *running: Any) -> Any:
        mean = m.ReduceMean(x, axes=self.axes)
        centred = x - mean
        variance = m.ReduceMean(centred * centred, axes=self.axes)
        inverse = 1 / m.Sqrt(variance + self.epsilon)
        # With few parameters to a row, it is cheaper to scale the statistic than the row.
        scaled = centred * (inverse * scale) if self.groups else centred * inverse * scale
        return scaled + bias, mean, inverse, *self.moved(mean, variance, *running)

    def moved(self, *args: Any) -> tuple[Any, ...]:
        """The new running statistics."""
        return ()

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor | None]:
        (x, scale, *_), (_, mean, inverse, *_) = at.inputs, at.outputs
        dy, dmean, dinverse, *others = at.grads
        if any(others):
            raise NoGradient("its running statistics have no gradient")
        backward = NormGrad(self.axes, self.rank, self.groups, any(at.wanted[1:3]))
        dx, *parameters = g.emit(
            backward, dy or g.full(x.shape, 0, x.dtype), x, scale, mean, inverse
        )
        share = mean.size / max(x.size, 1)
        if dmean:
            dx += cast(dmean * share, x.dtype)
        if dinverse:
            dx -= cast(dinverse * inverse**3 * share * (cast(x, mean.dtype) - mean), x.dtype)
        return dx, *parameters

    def cost(self, node: Node) -> float:
        return 8.0 * node.output.size


@op()
class NormGrad(_Aligning, frozen=True):
    """`dy, x, scale, mean, 1 / deviation -> dx`, and with `parameters`, `dscale, dbias`."""

    parameters: bool
    traits = Trait.HEAVY | Trait.ROW_REDUCTION

    def infer(self, dy: Value, x: Value, scale: Value, mean: Value, inverse: Value) -> list[Type]:
        return [x.type, scale.type, scale.type] if self.parameters else [x.type]

    def formula(self, m: Any, dy: Any, x: Any, scale: Any, mean: Any, inverse: Any) -> Any:
        unit = (x - mean) * inverse
        dunit = dy * scale
        along_unit = m.ReduceMean(dunit * unit, axes=self.axes)
        dx = (dunit - m.ReduceMean(dunit, axes=self.axes) - unit * along_unit) * inverse
        if not self.parameters:
            return dx
        return dx, m.SumTo(dy * unit, shape=scale.shape), m.SumTo(dy, shape=scale.shape)


def _trailing_axes(source: Source) -> tuple[int, ...]:
    rank = source[0].ndim
    return tuple(range(axis_of(source.attributes["axis"], rank), rank))


def _check_broadcast(shape: Shape, x: Tensor) -> None:
    if broadcast(shape, x.shape) != x.shape:
        raise ValueError(f"parameters {list(shape)} do not broadcast to {list(x.shape)}")


@op("LayerNormalization")
class LayerNormalization(_Norm, frozen=True):
    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, scale = source[0], source[1]
        bias = source.optional(2) or g.constant(np.zeros(scale.shape), x.dtype)
        shape = broadcast(scale.shape, bias.shape)
        _check_broadcast(shape, x)
        norm = cls(_trailing_axes(source), x.ndim, 0, source.attributes["epsilon"])
        y, *saved = g.emit(norm, x, expand_to(scale, shape), expand_to(bias, shape))
        stash = helper.tensor_dtype_to_np_dtype(source.attributes["stash_type"])
        return y, *(cast(s, stash) for s in saved[: len(source.outputs) - 1])


@op("GroupNormalization")
class GroupNormalization(_Norm, frozen=True):
    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, *parameters = source[0], source[1], source[2]
        channels = _channels(x)
        groups = source.attributes.get("num_groups", max(channels, 1))
        if groups < 1:
            raise ValueError(f"num_groups must be positive, but is {groups}")
        if source.opset < 21 and source[1].shape != (channels,):
            each = (groups, channels // groups)
            parameters = [
                expand_to(p.reshape((groups, 1)), each).reshape((channels,)) for p in parameters
            ]
        norm = cls(tuple(range(2, x.ndim + 1)), x.ndim, groups, source.attributes["epsilon"])
        return g(norm, x, *parameters)


@op("InstanceNormalization")
class InstanceNormalization(GroupNormalization, frozen=True):
    pass


def _channels(x: Tensor) -> int:
    if x.ndim < 2:
        raise ValueError(f"its input needs a batch axis and a channel axis, but is {list(x.shape)}")
    return x.shape[1]


@op("BatchNormalization")
class BatchNormalization(_Norm, frozen=True):
    """The training form. It also reads the running mean and variance, and gives new ones."""

    momentum: float

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, *parameters = (source[position] for position in range(5))
        shape, given = x.shape, source.attributes
        if x.ndim == 1 or not given.get("spatial", 1):
            x = x.reshape((shape[0], prod(shape[1:])))
            parameters = [p.reshape((p.size,)) for p in parameters]
        # Operands of unlike types meet in the widest.
        dtypes = {wide(p.dtype) for p in (x, *parameters)}
        operands = [
            cast(p, np.result_type(*dtypes)) if len(dtypes) > 1 else p for p in (x, *parameters)
        ]
        if not given.get("training_mode", any(source.outputs[1:])):
            return cast(
                g(FrozenBatchNormalization(x.ndim, given["epsilon"]), *operands), x.dtype
            ).reshape(shape)
        norm = cls(
            (0, *range(3, x.ndim + 1)),
            x.ndim,
            max(_channels(x), 1),
            given["epsilon"],
            given["momentum"],
        )
        y, mean, inverse, *moved = g.emit(norm, *operands)
        results = [cast(y, x.dtype).reshape(shape)]
        for old, new in zip((source[3], source[4]), moved, strict=True):
            results.append(cast(new, old.dtype).reshape(old.shape))
            g.write_back(old, results[-1])
        if len(source.outputs) > 3:
            results += [cast(s, x.dtype).reshape(source[3].shape) for s in (mean, inverse)]
        return results[: len(source.outputs)]

    def infer(self, x: Value, *parameters: Value) -> list[Type]:
        return [*super().infer(x, *parameters), *(running.type for running in parameters[2:])]

    def moved(self, *args: Any) -> tuple[Any, ...]:
        pairs = zip(args[:2], args[2:], strict=True)
        return tuple(old * self.momentum + batch * (1 - self.momentum) for batch, old in pairs)


@op()
class FrozenBatchNormalization(Formula, frozen=True):
    """The inference form, with given statistics."""

    rank: int
    epsilon: float
    shown_as = "BatchNormalization"
    traits = Trait.NORM | Trait.HEAVY

    def aligned(self, shape: Shape) -> Shape:
        return (*shape, *[1] * (self.rank - 2)) if len(shape) == 1 else shape

    def infer(self, x: Value, *parameters: Value) -> Type:
        if any(p.shape != x.shape[1:2] for p in parameters):
            raise ValueError(f"its parameters do not suit an input of {list(x.shape)}")
        return x.type

    def formula(self, m: Any, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> Any:
        return (x - mean) * (scale / m.Sqrt(variance + self.epsilon)) + bias

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        dtype = wide(at.grad.dtype)
        dy, x, scale, _, mean, variance = (
            cast(t, dtype).reshape(self.aligned(t.shape)) for t in (at.grad, *at.inputs)
        )
        inverse = 1 / g.Sqrt(variance + self.epsilon)
        gain = scale * inverse
        dscale, dbias = (dy * (x - mean)).sum_to(scale.shape) * inverse, dy.sum_to(scale.shape)
        grads = dy * gain, dscale, dbias, -dbias * gain, dscale * gain * inverse * -0.5
        return [cast(d, t.dtype).reshape(t.shape) for d, t in zip(grads, at.inputs, strict=True)]

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        return w.node("BatchNormalization", *inputs, epsilon=self.epsilon)


@op("RMSNormalization")
class RMSNormalization(Rows, frozen=True):
    """`x, scale -> y, 1 / root mean square`."""

    epsilon: float
    traits = Trait.NORM | Trait.HEAVY | Trait.ROW_REDUCTION

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, scale = source[0], source[1]
        _check_broadcast(scale.shape, x)
        dtype = (
            x.dtype if x.dtype == scale.dtype else np.result_type(wide(x.dtype), wide(scale.dtype))
        )
        norm = cls(_trailing_axes(source), source.attributes["epsilon"])
        return cast(g(norm, cast(x, dtype), cast(scale, dtype)), scale.dtype)

    def infer(self, x: Value, scale: Value) -> list[Type]:
        return [x.type, Type(wide(x.dtype), reduced_shape(x.shape, self.axes))]

    def formula(self, m: Any, x: Any, scale: Any) -> Any:
        inverse = 1 / m.Sqrt(m.ReduceMean(x * x, axes=self.axes) + self.epsilon)
        return x * inverse * scale, inverse

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return g.emit(RMSNormGrad(self.axes), at.grad, *at.inputs, at.outputs[1])


@op()
class RMSNormGrad(Rows, frozen=True):
    traits = Trait.HEAVY | Trait.ROW_REDUCTION

    def infer(self, dy: Value, x: Value, scale: Value, inverse: Value) -> list[Type]:
        return [x.type, scale.type]

    def formula(self, m: Any, dy: Any, x: Any, scale: Any, inverse: Any) -> Any:
        unit, dunit = x * inverse, dy * scale
        dx = (dunit - unit * m.ReduceMean(dunit * unit, axes=self.axes)) * inverse
        return dx, m.SumTo(dy * unit, shape=scale.shape)


@loads("LpNormalization")
def load_lp_normalization(g: Emitter, source: Source) -> Results:
    x, order = cast(source[0], wide(source[0].dtype)), source.attributes["p"]
    if order not in (1, 2):
        raise ValueError(f"p must be 1 or 2, but is {order}")
    total = ReduceSum((axis_of(source.attributes["axis"], x.ndim),))
    length = COMPOSITES[f"ReduceL{order}"](g, x, total)
    return cast(x / g.Where(g.Equal(length, 0), 1, length), source[0].dtype)


@loads("MeanVarianceNormalization")
def load_mean_variance_normalization(g: Emitter, source: Source) -> Results:
    """ONNX's function body suits only float32, and takes a variance that cancels."""
    x, given = cast(source[0], wide(source[0].dtype)), source.attributes
    axes = tuple(sorted({axis_of(axis, x.ndim) for axis in given["axes"] or range(x.ndim)}))
    centred = x - g.ReduceMean(x, axes=axes)
    deviation = g.Length(g.ReduceMean(centred * centred, axes=axes))
    return cast(centred / (deviation + given.get("epsilon", 1e-9)), source[0].dtype)
