"""Empty, scalar and broadcast shapes, and sizes that do not fill a vector register."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import positive
from graphcert.cases.registry import case
from graphcert.suite._sketch import Sketch, several

Graph = Callable[[Sketch], Any]

EMPTY: dict[str, Graph] = {
    "elementwise": lambda s: s.Relu(s.Add(s.fed(0, 3), s.fed(3))),
    "broadcast_to_nothing": lambda s: s.Mul(s.fed(2, 1), s.fed(0)),
    "sum": lambda s: s.Add(s.ReduceSum(s.fed(2, 0), [1]), s.fed(3)),
    "product": lambda s: s.ReduceProd(s.fed(2, 0), [1]),
    "largest": lambda s: s.ReduceMax(s.fed(2, 0), [1]),
    "sum_of_other_axis": lambda s: s.ReduceSum(s.fed(2, 0), [0], keepdims=0),
    "matmul_inner": lambda s: s.Add(s.MatMul(s.fed(2, 0), s.fed(0, 3)), s.fed(2, 3)),
    "matmul_outer": lambda s: s.MatMul(s.fed(0, 2), s.w(2, 3)),
    "gemm_inner": lambda s: s.Gemm(s.fed(2, 0), s.fed(0, 3), s.fed(3), beta=0.5),
    "conv_batch": lambda s: s.Relu(s.Conv(s.fed(0, 2, 3, 3), s.w(2, 2, 2, 2))),
    "softmax_batch": lambda s: s.Softmax(s.fed(0, 3)),
    "concat": lambda s: s.Concat(s.fed(2, 0), s.Neg(s.fed(2, 3)), s.fed(2, 0), axis=1),
    "split": lambda s: s.Split(s.fed(3), [0, 3, 0], out=3),
    "slice_then_concat": lambda s: s.Concat(s.Slice(x := s.fed(4), [3], [1]), x, axis=0),
    "gather": lambda s: s.Gather(s.fed(3, 2), s.fed(0, dtype="int64")),
    "scatter": lambda s: s.ScatterND(s.fed(3, 2), s.fed(0, 1, dtype="int64"), s.fed(0, 2)),
    "pad": lambda s: s.Pad(s.fed(0, 2), [1, 0, 1, 0], 2.0),
    "transpose": lambda s: s.Reshape(s.Transpose(s.fed(2, 0, 3)), [-1, 6]),
    "found_nothing": lambda s: s.ReduceSum(s.cast(s.NonZero(s.fed(4, values=0)), "float32"), [1]),
}
SCALAR: dict[str, Graph] = {
    "elementwise": lambda s: s.Tanh(s.Sub(s.fed(), s.fed())),
    "with_one_element": lambda s: s.Div(s.fed(), s.fed(1, 1)),
    "sum": lambda s: s.ReduceSum(s.fed()),
    "sum_to_scalar": lambda s: s.Mul(s.ReduceSum(s.fed(2, 3), keepdims=0), s.fed()),
    "dot": lambda s: s.Neg(s.MatMul(s.fed(3), s.fed(3))),
    "gather": lambda s: s.Exp(s.Gather(s.fed(3), np.int64(-1))),
    "views": lambda s: s.chain(s.fed(), ("Unsqueeze", [0, 1]), "Squeeze", "Transpose"),
    "flatten": lambda s: s.Flatten(s.fed(), axis=0),
    "expand": lambda s: s.Expand(s.fed(), [2, 2]),
    "where": lambda s: s.Where(s.Less(x := s.fed(), y := s.fed()), x, y),
    "cast": lambda s: s.cast(s.fed(values=-2.5), "int64"),
}


@case("numerics/empty", "NUM-3", graph=EMPTY)
@case("numerics/scalar", "NUM-3", graph=SCALAR)
def odd_shape(g: CaseBuilder, graph: Graph) -> None:
    """A tensor with no elements, or no axes, is a tensor like any other."""
    g.opset = 20
    g.output(*several(graph(Sketch(g))))


BROADCASTS = {
    "outer": ((3, 1), (3,)),
    "first_is_smaller": ((3,), (3, 3)),
    "middle": ((3, 3, 3), (3, 1)),
    "alternating": ((2, 1, 2, 1), (2, 1, 2)),
    "more_axes_fewer_elements": ((3, 3), (1, 1, 1, 1)),
    "seven_axes": ((2, 1, 2, 1, 2, 1, 2), (2, 2, 1, 1, 2, 1)),
}


@case("numerics/broadcast", "NUM-3", shapes=BROADCASTS, op=["Sub", "Pow", "Less", "Where"])
def broadcast(g: CaseBuilder, shapes: Any, op: str) -> None:
    """Shapes align at their last axis, and the operands keep their order."""
    s = Sketch(g)
    a, b = (s.fed(*shape, values=positive) for shape in shapes)
    g.output(s.Where(s.Less(b, 1.0), a, b) if op == "Where" else s.op(op, a, b))


RAGGED: dict[str, Callable[[Sketch, int], Any]] = {
    "elementwise": lambda s, n: s.Sigmoid(s.Mul(s.fed(3, n), s.fed(n))),
    "rows": lambda s, n: [s.Softmax(x := s.fed(3, n)), s.ReduceMax(s.Sub(x, 3.0), [1])],
    "columns": lambda s, n: s.ReduceMean(s.fed(n, 3), [0]),
    "matmul": lambda s, n: s.MatMul(s.fed(5, n), s.w(n, min(n, 19))),
    "transpose": lambda s, n: s.Transpose(s.fed(n, 9)),
}


@case("numerics/ragged", "NUM-3", graph=RAGGED, size=[17, 131])
def ragged(g: CaseBuilder, graph: Callable[[Sketch, int], Any], size: int) -> None:
    """A tiled or vectorised loop has a remainder, whose padding must not count."""
    g.output(*several(graph(Sketch(g), size)))
