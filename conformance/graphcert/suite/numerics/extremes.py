"""Special values, large magnitudes and long reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import uniform
from graphcert.cases.registry import case
from graphcert.suite._sketch import Sketch, several

Graph = Callable[[Sketch], Any]
INF, NAN = np.inf, np.nan


def _on(values: Any, *steps: Any) -> Graph:
    return lambda s: s.chain(s.fed(*np.shape(values), values=values), *steps)


# Only what IEEE 754 or ONNX's own text settles. Max, Relu and Clip of NaN are left alone.
SPECIAL: dict[str, Graph] = {
    "arithmetic": _on([INF, -INF, NAN, 2], ("Mul", -2.0), ("Add", 1.0)),
    "over_zero": lambda s: s.Div(s.fed(3, values=[1, -1, 0]), s.fed(values=0)),
    "is_nan": _on([1, -1, INF, NAN], "Sqrt", "IsNaN"),
    "is_inf": _on([1, 0, INF, NAN], "Log", ("IsInf", {"detect_positive": 0})),
    "compare": lambda s: [
        s.op(op, s.fed(4, values=[NAN, INF, -INF, 1]), 1.0)
        for op in ("Less", "GreaterOrEqual", "Equal")
    ],
    "replace_nan": lambda s: s.Where(s.IsNaN(x := s.fed(3, values=[NAN, 1, INF])), 0.0, x),
    "exp": _on([-INF, INF, 0], "Exp"),
    "clip": _on([-INF, INF, 0.5], ("Clip", -1.0, 1.0)),
    "relu": _on([-INF, INF, 0.5], "Relu"),
    "largest": _on([[-INF, -INF], [-INF, -3], [INF, 1]], ("ReduceMax", [1])),
    "sum": _on([[INF, 1], [INF, -INF], [NAN, 1], [1, 2]], ("ReduceSum", [1])),
    "masked_softmax": _on([[0.5, -INF, 1.5], [-INF, -INF, 2]], "Softmax"),
    "moves": _on([[NAN, INF], [-INF, 1]], "Transpose", ("Gather", [1, 0])),
    "halves_to_even": _on([0.5, 1.5, 2.5, -0.5, -1.5, 1001], "Round"),
    "first_of_ties": _on([[1, 3, 3], [2, 2, 2]], ("ArgMax", {"axis": 1})),
    "ties_in_order": _on([2, 3, 2, 3, 2], ("TopK", [4], {"out": 2})),
}
# The answer is of an ordinary size, but the naive formula overflows on the way to it.
LARGE: dict[str, Graph] = {
    "softmax": _on([[1000, 1001, 999], [-1000, -1001, -999]], "Softmax"),
    "log_softmax": _on([[0, -200, 1], [500, 0, -500]], "LogSoftmax"),
    "sigmoid": _on([-1000, -100, 100, 1000], "Sigmoid"),
    "tanh": _on([-1000, -100, 100, 1000], "Tanh"),
    "swish": lambda s: s.Mul(x := s.fed(4, values=[-1000, -100, 100, 1000]), s.Sigmoid(x)),
    "elu": _on([-1000, 100, 1000], "Elu"),
    "cross_entropy": _on([[500, 0, 498], [-300, -301, 0]], ("SoftmaxCrossEntropyLoss", [2, 1])),
    "constant_row_norm": lambda s: s.LayerNormalization(
        s.fed(2, 4, values=[[0], [0.5]]), s.w(4), s.w(4)
    ),
}


@case("numerics/special", "NUM-4", graph=SPECIAL, dtype=["float32", "float16"])
@case("numerics/large", "NUM-5", graph=LARGE, dtype=["float32", "float16"])
def extreme(g: CaseBuilder, graph: Graph, dtype: str) -> None:
    """Infinities, NaN, ties and large magnitudes give what IEEE 754 and ONNX say."""
    g.opset = 20
    g.output(*several(graph(Sketch(g, dtype))))


NEAR_ONE = uniform(0.5, 1.5)
LONG: dict[str, Graph] = {
    "sum": lambda s: s.ReduceSum(s.fed(20_000, values=NEAR_ONE)),
    "mean_of_columns": lambda s: s.ReduceMean(s.fed(4096, 3, values=NEAR_ONE), [0]),
    "dot": lambda s: s.MatMul(s.fed(2, 4096, values=NEAR_ONE), s.fed(4096, 2, values=NEAR_ONE)),
    "vocabulary_softmax": lambda s: s.Gather(s.LogSoftmax(s.fed(1, 30_522)), [0, 30_521], axis=1),
    "wide_layer_norm": lambda s: s.LayerNormalization(s.fed(2, 4096), s.w(4096, values=1.0)),
    "image_mean": lambda s: s.GlobalAveragePool(s.fed(1, 1, 112, 112, values=NEAR_ONE)),
    "deep_conv": lambda s: s.Conv(
        s.fed(1, 512, 3, 3, values=NEAR_ONE), s.w(1, 512, 3, 3, values=NEAR_ONE)
    ),
}


@case("numerics/long", "NUM-6", graph=LONG, dtype=["float32", "float16", "bfloat16"])
def long_reduction(g: CaseBuilder, graph: Graph, dtype: str) -> None:
    """A sum of thousands of terms stalls if it is accumulated in half precision."""
    g.opset = 22
    g.output(graph(Sketch(g, dtype)))
