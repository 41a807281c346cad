"""The float ops that the oracle defines itself, from the ONNX specification.

They are those whose rounding depends on inner steps, and those that `onnx.reference` computes
slowly, in float32 only, or wrongly. Operands are positional and attributes are keywords.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from operator import add, mul, neg, sub, truediv
from typing import Any

import numpy as np
from onnx import helper

from graphcert.interface import Array
from graphcert.oracle import windows
from graphcert.oracle.real import Real, pointwise

Formula = Callable[..., Any]
# Attributes are float32, even on float64 tensors, and so are their defaults.
_EPSILON, _MOMENTUM, _LEAK, _HARD_SLOPE, _LRN_ALPHA = np.array(
    [1e-5, 0.9, 0.01, 0.2, 1e-4], np.float32
).tolist()
# An engine may read a default as the decimal that ONNX prints, which shows on float64 tensors.
DECIMAL_DEFAULTS: dict[str, dict[str, float]] = {
    **{f"{kind}Normalization": {"epsilon": 1e-5} for kind in ("Instance", "Group", "Layer", "RMS")},
    "BatchNormalization": {"epsilon": 1e-5, "momentum": 0.9},
    "LeakyRelu": {"alpha": 0.01},
    "HardSigmoid": {"alpha": 0.2},
    "LRN": {"alpha": 1e-4},
}


def _erf(x: Array) -> Array:
    from scipy.special import erf  # slow to import, and few cases need it

    return np.asarray(erf(x))


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _swish(x: Array, alpha: float = 1.0) -> Array:
    return np.asarray(x * _sigmoid(alpha * x))


def _gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return np.asarray(x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))
    return np.asarray(x / 2 * (1 + _erf(x / np.sqrt(2))))


def _elu(x: Array, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x)


def _selu(
    x: Array, alpha: float = 1.67326319217681885, gamma: float = 1.05070102214813232
) -> Array:
    return gamma * _elu(x, alpha)


# Engines approximate these with an absolute error, and not a relative one.
_APPROXIMATED: dict[str, Formula] = {
    "Sigmoid": _sigmoid,
    "Tanh": np.tanh,
    "Erf": _erf,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "HardSigmoid": lambda x, alpha=_HARD_SLOPE, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "Elu": _elu,
    "Selu": _selu,
    "Celu": lambda x, alpha=1.0: np.maximum(x, 0) + np.minimum(0, alpha * np.expm1(x / alpha)),
}
# The operand times an approximated gate, so the error grows with the operand.
_GATED: dict[str, Formula] = {
    "Gelu": _gelu,
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Swish": _swish,
}


def _approximated(function: Formula, x: Real, **attributes: Any) -> Real:
    return pointwise(partial(function, **attributes), x, floor=0.5)


def _gated(function: Formula, x: Real, **attributes: Any) -> Real:
    return pointwise(partial(function, **attributes), x, floor=np.abs(x.data) / 2)


def _stepped(function: Formula, x: Real) -> Real:
    return x.derive(function(x.data), (x, np.zeros_like), moved=True)


def _absolute(x: Real) -> Real:
    return pointwise(np.abs, x)


def _leaky(x: Real, slope: Real) -> Real:
    return pointwise(lambda x, slope: np.where(x < 0, slope * x, x), x, slope, floor=0.0)


def _clip(x: Real, *bounds: Real | None, **attributes: float) -> Real:
    given = bounds or (attributes.get("min"), attributes.get("max"))
    for choose, bound in zip((np.maximum, np.minimum), given, strict=False):
        if bound is not None:
            x = pointwise(choose, x, x.lift(bound))
    return x


def _add_all(*terms: Real) -> Real:
    """In any order, so each term's size counts."""
    total: Real = reduce(add, terms)
    if len(terms) < 3 or total.rounding.basic(total.data) is total.data:
        return total
    return total.blur(reduce(add, (np.abs(term.data) for term in terms)) / 2)


def _matmul(a: Real, b: Real) -> Real:
    left = a.reshape(1, *a.shape) if a.data.ndim == 1 else a
    right = b.reshape(*b.shape, 1) if b.data.ndim == 1 else b
    product = left @ right
    *batch, rows, columns = product.shape
    return product.reshape(*batch, *[rows][: a.data.ndim - 1], *[columns][: b.data.ndim - 1])


def _gemm(a: Real, b: Real, c: Real | None = None, **attributes: Any) -> Real:
    a = a.transposed() if attributes.get("transA") else a
    b = b.transposed() if attributes.get("transB") else b
    product = (a @ b) * float(attributes.get("alpha", 1))
    return product if c is None else product + c * float(attributes.get("beta", 1))


def _less_largest(x: Real, axes: tuple[int, ...]) -> tuple[Real, Array]:
    largest = np.asarray(x.data.max(axes, keepdims=True, initial=-np.inf))
    largest = np.where(np.isfinite(largest), largest, 0)
    return x - largest, largest


def _log_sum_exp(x: Real, axes: tuple[int, ...]) -> Real:
    shifted, largest = _less_largest(x, axes)
    return shifted.exp().sum(axes).log() + largest


def _softmax(x: Real, axes: tuple[int, ...]) -> Real:
    powers = _less_largest(x, axes)[0].exp()
    return powers / powers.sum(axes)


def _hardmax(x: Real, axes: tuple[int, ...]) -> Real:
    def first_largest(data: Array) -> Array:
        largest = data == data.max(axes, keepdims=True, initial=-np.inf)
        rank = np.where(largest, np.arange(data.size).reshape(data.shape), data.size)
        return np.asarray(rank == rank.min(axes, keepdims=True, initial=data.size))

    return _stepped(first_largest, x)


def _product(x: Real, axes: tuple[int, ...]) -> Real:
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    index = np.moveaxis(np.arange(x.data.size).reshape(x.shape), axes, range(len(axes)))
    rows = index.reshape(int(np.prod([x.shape[axis] for axis in axes])), *kept)
    return reduce(mul, map(x.take, rows), x.lift(np.ones(kept)))


_REDUCTIONS: dict[str, Callable[[Real, tuple[int, ...]], Real]] = {
    "ReduceSum": Real.sum,
    "ReduceMean": Real.mean,
    "ReduceMax": Real.max,
    "ReduceMin": lambda x, axes: -(-x).max(axes),
    "ReduceProd": _product,
    "ReduceL1": lambda x, axes: _absolute(x).sum(axes),
    "ReduceL2": lambda x, axes: (x * x).sum(axes) ** 0.5,
    "ReduceSumSquare": lambda x, axes: (x * x).sum(axes),
    "ReduceLogSum": lambda x, axes: x.sum(axes).log(),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduce(
    reduction: Formula,
    x: Real,
    axes: Sequence[int] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Real:
    rank = x.data.ndim
    if axes is None or not len(axes):
        axes = () if noop_with_empty_axes else range(rank)
    chosen = tuple(sorted({int(axis) % rank for axis in axes}))
    result: Real = reduction(x, chosen)
    kept = [size for axis, size in enumerate(x.shape) if axis not in chosen]
    return result if keepdims else result.reshape(*kept)


def _from_axis(x: Real, axis: int) -> tuple[int, ...]:
    return tuple(range(axis % x.data.ndim, x.data.ndim))


def _spatial(x: Real) -> tuple[int, ...]:
    return tuple(range(2, x.data.ndim))


def _along_axis(function: Formula, opset: int, x: Real, axis: int | None = None) -> Any:
    if opset < 13:  # then the operand was flattened to a matrix at `axis`
        return function(x, _from_axis(x, 1 if axis is None else axis))
    return function(x, ((-1 if axis is None else axis) % x.data.ndim,))


def _moments(x: Real, axes: tuple[int, ...]) -> tuple[Real, Real]:
    """The specification's own bodies take E[x²] - E[x]², so that cancellation is allowed."""
    mean = x.mean(axes)
    centred = x - mean
    return mean, (centred * centred).mean(axes).blur(mean.data**2 * x.rounding.wide_ratio)


def _normalise(x: Real, mean: Real, variance: Real, epsilon: float) -> Real:
    """Engines fold this to `x * a + b`, which cancels terms of the mean's size."""
    return (x - mean).blur(np.abs(mean.data)) / (variance + epsilon) ** 0.5


def _per_channel(values: Real, x: Real) -> Real:
    return values.reshape(-1, *[1] * (x.data.ndim - 2))


def _batch_norm(
    x: Real,
    *parameters: Real,
    epsilon: float = _EPSILON,
    momentum: float = _MOMENTUM,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Real, ...]:
    scale, bias, mean, variance = (_per_channel(p, x) if spatial else p for p in parameters)
    if not training_mode:
        return (_normalise(x, mean, variance, epsilon) * scale + bias,)
    batch = _moments(x, (0, *_spatial(x)))
    running = [
        old * momentum + (new * (1 - momentum)).reshape(-1)
        for old, new in zip(parameters[2:], batch, strict=True)
    ]
    return _normalise(x, *batch, epsilon) * scale + bias, *running


def _instance_norm(x: Real, scale: Real, bias: Real, epsilon: float = _EPSILON) -> Real:
    normal = _normalise(x, *_moments(x, _spatial(x)), epsilon)
    return normal * _per_channel(scale, x) + _per_channel(bias, x)


def _group_norm(
    x: Real,
    scale: Real,
    bias: Real,
    num_groups: int,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Real:
    grouped = _stashed(x, stash_type).reshape(x.shape[0], num_groups, -1)
    normal = x.derive_from(_normalise(grouped, *_moments(grouped, (2,)), epsilon))
    # Before opset 21 there is one scale for each group, and not for each channel.
    normal = normal.reshape(x.shape[0], scale.data.size, -1)
    return (normal * scale.reshape(-1, 1) + bias.reshape(-1, 1)).reshape(*x.shape)


def _stashed(x: Real, stash_type: int) -> Real:
    """Norms take their statistics in another type: float32, unless they say otherwise."""
    rounding = x.rounding.sample.rounding(helper.tensor_dtype_to_np_dtype(stash_type))
    return Real(0, rounding).derive_from(x)


def _layer_norm(
    x: Real,
    scale: Real,
    bias: Real | None = None,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> tuple[Real, ...]:
    stashed = _stashed(x, stash_type)
    mean, variance = _moments(stashed, _from_axis(x, axis))
    y = x.derive_from(_normalise(stashed, mean, variance, epsilon)) * scale
    return y if bias is None else y + bias, mean, (variance + epsilon) ** -0.5


def _rms_norm(
    x: Real, scale: Real, axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1
) -> Real:
    stashed = _stashed(x, stash_type)
    normal = stashed / ((stashed * stashed).mean(_from_axis(x, axis)) + epsilon) ** 0.5
    return scale * x.derive_from(normal)


def _response_norm(
    x: Real, size: int, alpha: float = _LRN_ALPHA, beta: float = 0.75, bias: float = 1.0
) -> Real:
    distance = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
    near = x.lift((distance >= -((size - 1) // 2)) & (distance <= size // 2))
    squares = (near @ (x * x).reshape(*x.shape[:2], -1)).reshape(*x.shape)
    return x / (squares * (alpha / size) + bias) ** beta


def _likelihood_loss(
    log_p: Real,
    labels: Array,
    weight: Real | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> Real:
    counted = np.asarray(labels != ignore_index)
    labels = np.where(counted, labels, 0)
    positions = np.arange(log_p.data.size).reshape(log_p.shape)
    index = np.take_along_axis(positions, np.expand_dims(labels, 1), 1).squeeze(1)
    weights = log_p.lift(counted) if weight is None else weight.take(labels) * counted
    losses = -log_p.take(np.where(counted, index, log_p.data.size)) * weights
    if reduction == "none":
        return losses
    axes = tuple(range(labels.ndim))
    total = losses.sum(axes)
    return (total / weights.sum(axes) if reduction == "mean" else total).reshape()


def _log_softmax(x: Real, axes: tuple[int, ...]) -> Real:
    return x - _log_sum_exp(x, axes)


def _cross_entropy(scores: Real, *others: Any, **attributes: Any) -> tuple[Real, Real]:
    log_p = _log_softmax(scores, (1,))
    return _likelihood_loss(log_p, *others, **attributes), log_p


_FORMULAS: dict[str, Formula] = {
    "Add": add,
    "Sub": sub,
    "Mul": mul,
    "Div": truediv,
    "Neg": neg,
    "Pow": pow,
    "Sqrt": lambda x: x**0.5,
    "Reciprocal": lambda x: x.lift(1.0) / x,
    "Exp": Real.exp,
    "Log": Real.log,
    "Abs": _absolute,
    "Relu": lambda x: pointwise(partial(np.maximum, 0), x),
    "LeakyRelu": lambda x, alpha=_LEAK: _leaky(x, x.lift(alpha)),
    "PRelu": _leaky,
    "Clip": _clip,
    "Max": lambda *xs: reduce(partial(pointwise, np.maximum), xs),
    "Min": lambda *xs: reduce(partial(pointwise, np.minimum), xs),
    "Sum": _add_all,
    "Mean": lambda *xs: _add_all(*xs) / len(xs),
    "Floor": partial(_stepped, np.floor),
    "Ceil": partial(_stepped, np.ceil),
    "Round": partial(_stepped, np.rint),
    "Sign": partial(_stepped, np.sign),
    "Flatten": lambda x, axis=1: x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:])),
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Conv": windows.convolve,
    "ConvTranspose": windows.convolve_transposed,
    "MaxPool": windows.max_pool,
    "AveragePool": windows.average_pool,
    "LpPool": windows.norm_pool,
    "GlobalAveragePool": lambda x: x.mean(_spatial(x)),
    "GlobalMaxPool": lambda x: x.max(_spatial(x)),
    "GlobalLpPool": lambda x, p=2: (_absolute(x) ** p).sum(_spatial(x)) ** (1 / p),
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "LRN": _response_norm,
    "NegativeLogLikelihoodLoss": _likelihood_loss,
    "SoftmaxCrossEntropyLoss": _cross_entropy,
    **{name: partial(_approximated, function) for name, function in _APPROXIMATED.items()},
    **{name: partial(_gated, function) for name, function in _GATED.items()},
    **{name: partial(_reduce, function) for name, function in _REDUCTIONS.items()},
}


_ALONG_AXIS: dict[str, Formula] = {
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "Hardmax": _hardmax,
}


def formula(op_type: str, opset: int) -> Formula | None:
    if op_type in _ALONG_AXIS:
        return partial(_along_axis, _ALONG_AXIS[op_type], opset)
    return _FORMULAS.get(op_type)
