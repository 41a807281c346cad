"""The ops that engines run in place, and the ops that they turn into views."""

import numpy as np
from onnx import TensorProto

from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.suite._parts import Unary, cut, flipped, numbers


def _normalised(g: GraphBuilder, x: Ref) -> Ref:
    channels = x.shape[1:2]
    operands = [numbers(g, channels) for _ in range(3)]
    result: Ref = g.BatchNormalization(x, *operands, numbers(g, channels, 0.5, 2))
    return result


def _checkered(x: Ref) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
    return np.asarray(np.indices(x.shape).sum(axis=0) % 2 == 0)


# Each takes a 4 x 4 operand and gives a result of the same size that differs from it.
WRITERS: dict[str, Unary] = {
    "relu": lambda g, x: g.Relu(x),
    "sigmoid": lambda g, x: g.Sigmoid(x),
    "add_left": lambda g, x: g.Add(x, numbers(g, x.shape)),
    "mul_right": lambda g, x: g.Mul(numbers(g, x.shape), x),
    "tanh": lambda g, x: g.Tanh(x),
    "exp": lambda g, x: g.Exp(x),
    "neg": lambda g, x: g.Neg(x),
    "clip": lambda g, x: g.Clip(x, -0.2, 0.3),
    "leaky_relu": lambda g, x: g.LeakyRelu(x, alpha=0.3),
    "prelu": lambda g, x: g.PRelu(x, numbers(g, x.shape[-1:])),
    "scale": lambda g, x: g.Scale(x, -1.5),
    "sub_right": lambda g, x: g.Sub(numbers(g, x.shape), x),
    "div_left": lambda g, x: g.Div(x, numbers(g, x.shape, 1.5, 3)),
    "sum_last": lambda g, x: g.Sum(numbers(g, x.shape), numbers(g, x.shape), x),
    "where": lambda g, x: g.Where(_checkered(x), x, numbers(g, x.shape)),
    "softmax": lambda g, x: g.Softmax(x),
    "batch_norm": _normalised,
    "layer_norm": lambda g, x: g.LayerNormalization(x, numbers(g, x.shape[-1:])),
    "cumsum": lambda g, x: g.CumSum(x, np.int64(1)),
    "trilu": lambda g, x: g.Trilu(x),
    "gemm_addend": lambda g, x: g.Gemm(numbers(g, x.shape), numbers(g, x.shape), x),
    "scatter_nd": lambda g, x: g.ScatterND(x, [[2], [0]], numbers(g, (2, 4))),
    "scatter_elements": lambda g, x: g.ScatterElements(x, [[1, 3, 0, 2]], numbers(g, (1, 4))),
}
COMMON_WRITERS = {name: WRITERS[name] for name in ("relu", "sigmoid", "add_left", "scatter_nd")}

# Each takes a 4 x 4 operand, and keeps at least two axes.
VIEWS: dict[str, Unary] = {
    "identity": lambda g, x: g.Identity(x),
    "reshape": lambda g, x: g.Reshape(x, [2, 8]),
    "flatten": lambda g, x: g.Flatten(x, axis=0),
    "unsqueeze": lambda g, x: g.Unsqueeze(x, [1]),
    "squeeze": lambda g, x: g.Squeeze(g.Unsqueeze(x, [0, 2]), [0]),
    "transpose": lambda g, x: g.Transpose(x),
    "rows": lambda g, x: cut(g, x, 0, 1, 3),
    "columns": lambda g, x: cut(g, x, 1, 1, 4),
    "strided": lambda g, x: cut(g, x, 1, 1, 4, 2),
    "reversed": flipped,
    "split": lambda g, x: g.Split(x, [1, 3], out=2)[1],
    "gather_row": lambda g, x: g.Gather(x, [2]),
    "expand": lambda g, x: g.Expand(x, [2, 4, 4]),
    "dropout": lambda g, x: g.Dropout(x),
    "same_cast": lambda g, x: g.Cast(x, to=TensorProto.FLOAT),
    "lone_concat": lambda g, x: g.Concat(x, axis=0),
    "pad": lambda g, x: g.Pad(x, [1, 0, 1, 0]),
    "chain": lambda g, x: cut(g, g.Transpose(g.Reshape(x, [8, 2])), 1, 2, 7),
}
