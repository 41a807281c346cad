"""Nodes and constants that look alike, for common subexpression elimination to tell apart."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.suite._sketch import Sketch, type_code

RAMP = np.arange(1, 5, dtype="float32")
LONG = np.ones(1100, "float32")  # past the point where a printed array is cut short
LONG_BUT_ONE = np.where(np.arange(1100) == 550, 9, LONG)


def _constant(s: Sketch, x: Ref, value: Any) -> Any:
    return s.Mul(x, s.Constant(value=value))


Pair = Callable[[Sketch, Ref], list[Any]]
TWINS: dict[str, Pair] = {
    "equal": lambda s, x: [s.Relu(x), s.Relu(x)],
    "float_attribute": lambda s, x: [s.LeakyRelu(x, alpha=a) for a in (0.25, 0.2501)],
    "attribute_left_out": lambda s, x: [s.Softmax(x), s.Softmax(x, axis=0)],
    "attribute_names": lambda s, x: [s.Gemm(x, x, transA=1), s.Gemm(x, x, transB=1)],
    "attributes_crossed": lambda s, x: [
        s.HardSigmoid(x, alpha=a, beta=b) for a, b in ((0.25, 0.5), (0.5, 0.25))
    ],
    "minus_one_and_two": lambda s, x: [
        s.Softmax(x, axis=axis) for axis in (-1, -2)
    ],  # equal hashes in Python
    "list_order": lambda s, x: [s.Transpose(x, perm=perm) for perm in ([0, 1], [1, 0])],
    "text_attribute": lambda s, x: [
        s.Pad(x, pads, mode=mode)
        for pads in [s.c([1] * 4, "int64")]
        for mode in ("edge", "reflect")
    ],
    "cast_type": lambda s, x: [s.cast(x, "int32"), s.cast(x, "float64")],
    "optional_slot": lambda s, x: [s.Clip(x, bound := s.c(0.5)), s.Clip(x, None, bound)],
    "operand_count": lambda s, x: [s.Sum(x, x), s.Sum(x, x, x)],
    "other_result": lambda s, x: [s.Relu(half) for half in s.Split(x, num_outputs=2, out=2)],
    "result_count": lambda s, x: [
        s.MaxPool(y := s.Unsqueeze(x, [0]), kernel_shape=[2]),
        *s.MaxPool(y, kernel_shape=[2], out=2),
    ],
    "tensor_attribute": lambda s, x: [_constant(s, x, RAMP), _constant(s, x, RAMP[::-1])],
    "tensor_attribute_shape": lambda s, x: [_constant(s, x, RAMP), _constant(s, x, RAMP[:, None])],
    "fill_value": lambda s, x: [
        s.ConstantOfShape(shape, value=RAMP[at : at + 1]) for shape in [s.Shape(x)] for at in (0, 1)
    ],
    "constant_shape": lambda s, x: [s.Add(x, RAMP), s.Add(x, RAMP[:, None])],
    "constant_rank": lambda s, x: [s.Gather(x, np.int64(1)), s.Gather(x, [1])],
    "constant_type": lambda s, x: [s.Add(x, RAMP), s.Add(s.cast(x, "int32"), RAMP.view("int32"))],
    "constant_close": lambda s, x: [
        s.Mul(x, 1e-9),
        s.Mul(x, 2e-9),
        s.Mul(x, 3.0),
        s.Mul(x, 3.00002),
    ],
    "constant_long": lambda s, x: [
        s.Gather(values, s.fed(dtype="int64", values=550)) for values in (LONG, LONG_BUT_ONE)
    ],
    "constant_zero_sign": lambda s, x: [s.Div(x, 0.0), s.Div(x, -0.0)],
    "constant_beyond_float": lambda s, x: [s.Add(s.cast(x, "int64"), 2**60 + n) for n in (0, 1)],
}


@case("rewrites/twins", "REW-15", pair=TWINS)
def twins(g: CaseBuilder, pair: Pair) -> None:
    """Nodes that differ in one respect are not merged."""
    s = Sketch(g)
    g.output(*(s.Neg(result) for result in pair(s, s.fed(4, 4))))


@case(
    "rewrites/twins-swapped",
    "REW-15",
    op=["Sub", "Div", "MatMul", "Less", "PRelu", "Concat", "Pow"],
)
def twins_swapped(g: CaseBuilder, op: str) -> None:
    """Only a commutative operator equals its twin with the operands swapped."""
    s = Sketch(g)
    a, b = (s.Abs(s.fed(3, 3)) if op == "Pow" else s.fed(3, 3) for _ in "ab")
    attributes = {"axis": 0} if op == "Concat" else {}
    g.output(s.Concat(s.op(op, a, b, **attributes), s.op(op, b, a, **attributes), axis=0))


@case("rewrites/twin-branches", "REW-15", difference=["op", "constant", "outer_value"])
def twin_branches(g: CaseBuilder, difference: str) -> None:
    """Two Ifs have the same operands, and differ only inside their branches."""
    s = Sketch(g)
    condition, outer = s.fed(dtype="bool", values=True), [s.fed(3), s.fed(3)]
    for second in (False, True):
        branches = {"then_branch": g.subgraph(), "else_branch": g.subgraph()}
        for branch in branches.values():
            constant = branch.const(3 if second and difference == "constant" else 2, "float32", "k")
            op = "Add" if second and difference == "op" else "Mul"
            branch.output(
                branch.op(op, outer[second and difference == "outer_value"], constant, out="r")
            )
        g.output(s.Neg(s.If(condition, **branches)))


@case("rewrites/twin-strings", "REW-15")
def twin_strings(g: CaseBuilder) -> None:
    """A tensor of strings, as an attribute or a constant, can be compared and hashed."""
    s = Sketch(g)
    x = s.fed(2)
    for words in (["1", "23"], ["12", "3"]):
        text = s.Constant(value=np.array(words, object))
        g.output(s.Add(x, s.Cast(text, to=type_code("float32"))))
