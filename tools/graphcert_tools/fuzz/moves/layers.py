"""Moves that mix elements: products, convolutions, pools, norms and reductions."""

import math
from typing import Any

import numpy as np
from onnx import helper

from graphcert.cases.data import positive
from graphcert_tools.fuzz.draft import Draft, Term
from graphcert_tools.fuzz.moves.elementwise import binary, relu
from graphcert_tools.fuzz.moves.table import exact, floating, move, not_double, rank
from graphcert_tools.fuzz.moves.views import pad, transpose

_EPSILONS = (1e-2, 1e-2, 1e-1, 1e-3)  # a tiny one magnifies rounding where a row is constant


def _dot_bound(a: Term, b: Term, terms: int) -> float:
    return a.bound * b.bound * math.sqrt(terms)


@move(floating, rank(1, 4), lambda x: x.shape[-1] <= 16)
def matmul(d: Draft, x: Term) -> None:
    if x.rank > 1 and max(x.shape) <= 16 and d.chance(0.3):
        x = transpose(d, x)
    inner, width = x.shape[-1], d.choose([x.shape[-1], x.shape[-1], 1, 3, 4])
    shape = d.choose([(inner, width)] * 3 + [(*x.shape[:-2], inner, width), (inner,)])
    if len(shape) == 2 and d.chance(0.2):
        other = d.move_data("Transpose", d.partner(x, shape[::-1]), perm=[1, 0])
    else:
        other = d.partner(x, shape)
    square = x.rank > 1 and len(shape) > 1 and width == x.shape[-2]
    operands = (other, x) if square and d.chance(0.3) else (x, other)
    y = d.add("MatMul", *operands, bound=_dot_bound(x, other, inner))
    if d.chance(0.4):
        binary(d, y)


@move(floating, rank(2, 2), lambda x: max(x.shape) <= 16)
def gemm(d: Draft, x: Term) -> None:
    flip_a, flip_b = d.choose([0, 0, 1]), d.choose([0, 1])
    rows, inner = x.shape[:: -1 if flip_a else 1]
    width = d.choose([inner, 3, 4])
    other = d.partner(x, (width, inner) if flip_b else (inner, width))
    bias_shape = d.choose([None, (width,), (rows, width), (rows, 1), ()])
    bias = [] if bias_shape is None else [d.partner(x, bias_shape)]
    scales: dict[str, Any] = {
        "alpha": d.choose([None, 0.5, -1.0]),
        "beta": d.choose([None, 0.5, 0.0]),
    }
    bound = _dot_bound(x, other, inner) + sum(term.bound for term in bias)
    d.add("Gemm", x, other, *bias, transA=flip_a, transB=flip_b, bound=bound, **scales)


def _window(d: Draft, x: Term) -> dict[str, Any]:
    kernel = [min(size, d.choose([1, 2, 2, 3, 3])) for size in x.shape[2:]]
    margins = [d.choose([0, k // 2, k - 1]) for k in kernel * 2] if d.chance(0.5) else None
    strides = d.choose([None, None, [2] * len(kernel)])
    return {"kernel_shape": kernel, "pads": margins, "strides": strides}


def _few_channels(x: Term) -> bool:
    return x.shape[1] <= 8


@move(not_double, rank(3, 4), _few_channels)
def convolution(d: Draft, x: Term) -> None:
    if d.chance(0.25):
        x = pad(d, x)
    window, channels = _window(d, x), x.shape[1]
    groups = d.choose([1, 1, 1, channels])
    filters = channels if groups > 1 else d.choose([channels, channels, 2, 4])
    spread = all(2 * k - 1 <= n for k, n in zip(window["kernel_shape"], x.shape[2:], strict=True))
    dilations = [2] * (x.rank - 2) if spread and d.chance(0.15) else None
    weight = d.parameter(x, (filters, channels // groups, *window["kernel_shape"]))
    bias = [d.parameter(x, (filters,))] if d.chance(0.5) else []
    bound = _dot_bound(x, weight, weight.count // filters) / 2 + 2
    y = d.add("Conv", x, weight, *bias, group=groups, dilations=dilations, bound=bound, **window)
    for follower in (batch_norm, binary, relu):
        if d.chance(0.3) and y.rank == x.rank:
            y = follower(d, y)


@move(not_double, rank(3, 4), _few_channels)
def transposed_convolution(d: Draft, x: Term) -> None:
    kernel = [d.choose([1, 2])] * (x.rank - 2)
    weight = d.parameter(x, (x.shape[1], 2, *kernel))
    bias = [d.parameter(x, (2,))] if d.chance(0.5) else []
    bound = _dot_bound(x, weight, weight.count // 2) + 2
    d.add("ConvTranspose", x, weight, *bias, strides=d.choose([None, kernel]), bound=bound)


@move(not_double, rank(3, 4))
def pool(d: Draft, x: Term) -> None:
    if d.chance(0.3):
        x = pad(d, x)
    op = d.choose(["MaxPool", "AveragePool"] * 2 + ["GlobalAveragePool", "GlobalMaxPool"])
    window = {} if op.startswith("Global") else _window(d, x)
    if op == "AveragePool":
        window["count_include_pad"] = d.choose([0, 1])
    d.add(op, x, bound=x.bound, exact=x.exact and "Max" in op, **window)


@move(not_double, rank(4, 4), since=13)
def upsample(d: Draft, x: Term) -> None:
    scales = np.array([1, 1, d.choose([1, 2]), 2], np.float32)
    d.add("Resize", x, scales=scales, mode=d.choose(["nearest", "linear"]), bound=x.bound)


@move(floating, rank(2, 4), since=14)
def batch_norm(d: Draft, x: Term) -> Term:
    channels = x.shape[1:2]
    scale, bias = d.parameter(x, channels), d.parameter(x, channels)
    at_top = d.depth == 0 and d.graph is d.root
    if d.training and at_top and x.count >= 4 * x.shape[1] and d.graph.opset >= 14:
        return _training_batch_norm(d, x, scale, bias)
    statistics = [d.parameter(x, channels, positive) for _ in range(2)]
    epsilon = d.choose([None, 1e-1])
    bound = 4 * x.bound + 10
    return d.add("BatchNormalization", x, scale, bias, *statistics, epsilon=epsilon, bound=bound)


def _training_batch_norm(d: Draft, x: Term, scale: Term, bias: Term) -> Term:
    """Its running statistics must move once, however often it is recomputed."""
    names = [d.root.shared.fresh(stem) for stem in ("mean", "variance")]
    statistics = [d.root.filled(name, x.dtype, x.shape[1:2], positive) for name in names]
    options = {"training_mode": 1, "epsilon": 0.1, "momentum": d.choose([None, 0.5]), "out": 3}
    return d.offer(d.emit("BatchNormalization", x, scale, bias, *statistics, **options)[0], 10)


@move(floating, rank(1), lambda x: x.shape[-1] > 2, since=17)
def layer_norm(d: Draft, x: Term) -> None:
    axis = d.choose([-1, -1, x.rank - 1, max(-2, -x.rank)])
    if d.chance(0.3):
        other = d.partner(x, d.choose([x.shape, x.shape[-1:]]))
        x = d.add("Add", x, other, bound=x.bound + other.bound)
    affine = [d.parameter(x, x.shape[axis:]) for _ in range(d.choose([1, 2]))]
    d.add("LayerNormalization", x, *affine, axis=axis, epsilon=d.choose(_EPSILONS), bound=8)


@move(not_double, rank(3, 4), lambda x: math.prod(x.shape[2:]) > 2)
def instance_norm(d: Draft, x: Term) -> None:
    affine = [d.parameter(x, x.shape[1:2]) for _ in range(2)]
    d.add("InstanceNormalization", x, *affine, epsilon=d.choose(_EPSILONS), bound=8)


@move(floating, rank(1))
def softmax(d: Draft, x: Term) -> None:
    axis = d.choose([None, d.axis(x), d.axis(x)]) if x.rank > 1 else 0
    if d.chance(0.7):
        d.add("Softmax", x, axis=axis, bound=1)
    else:
        x = d.tamed(x, 4)
        d.add("LogSoftmax", x, axis=axis, bound=2 * x.bound + 4)


@move(rank(1))
def reduction(d: Draft, x: Term) -> None:
    smooth = ["ReduceMean", "ReduceMean", "ReduceSumSquare", "ReduceL1", "ReduceLogSumExp"]
    op = d.choose(["ReduceSum", "ReduceMax", "ReduceMin"] + smooth * x.is_float)
    x = d.tamed(x, 4) if op in ("ReduceSumSquare", "ReduceLogSumExp") else x
    axes = d.choose([[d.axis(x)]] * 3 + [None, sorted({0, x.rank - 1})])
    terms = math.prod(x.shape[axis] for axis in axes or range(x.rank))
    growth = {"ReduceSum": terms, "ReduceL1": terms, "ReduceSumSquare": terms * x.bound}
    bound = x.bound * growth.get(op, 1) + 6 * (op == "ReduceLogSumExp")
    picks = x.exact and op in ("ReduceMax", "ReduceMin")
    keep = d.choose([0, 1, 1])
    y = d.add(op, x, axes=axes, keepdims=keep, bound=bound, exact=picks)
    if keep and d.chance(0.4):
        d.add("Sub", x, y, bound=x.bound + y.bound)


@move(rank(1), since=14)
def running_sum(d: Draft, x: Term) -> None:
    axis = d.axis(x)
    options: dict[str, Any] = {"exclusive": d.choose([0, 1]), "reverse": d.choose([0, 1])}
    d.add("CumSum", x, np.array(axis), bound=x.bound * x.shape[axis], **options)


@move(exact, floating, rank(1), differentiable=False, since=12)
def position(d: Draft, x: Term) -> None:
    axis = d.axis(x)
    options = {"keepdims": d.choose([0, 1]), "select_last_index": d.choose([0, 1])}
    index = d.emit(d.choose(["ArgMax", "ArgMin"]), x, axis=axis, **options)
    to = helper.np_dtype_to_tensor_dtype(x.dtype)
    d.add("Cast", index, to=to, bound=x.shape[axis], exact=True)


@move(floating, rank(1), differentiable=False)
def top_values(d: Draft, x: Term) -> None:
    """Its second result is never read, which memory planners get wrong."""
    axis = d.axis(x)
    count = d.choose([1, x.shape[axis]])
    values, _ = d.emit("TopK", x, [count], axis=axis, largest=d.choose([0, 1]), out=2)
    d.offer(values, x.bound, x.exact)
