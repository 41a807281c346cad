"""Nodes and constants that look alike but differ, and so must be neither merged nor shared."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.cases.registry import case
from graphcert.checks.calls import Share
from graphcert.suite._parts import (
    EXPOSED,
    F32,
    both_ways,
    expose,
    if_else,
    local_function,
    loop,
    mixed,
    numbers,
    temporary,
)

IMAGE = (2, 2, 4, 4)
Twins = Callable[[GraphBuilder, Ref, Ref], tuple[Ref, Ref]]
"""Applies one twin to each of two operands, which may be the same value."""


@dataclass(frozen=True)
class Attributes:
    """One op, with the same other operands, under two sets of attributes."""

    op: str
    first: Mapping[str, Any]
    second: Mapping[str, Any]
    operands: Sequence[Any] = ()
    """A tuple is the shape of a constant; anything else is the operand itself."""
    common: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, g: GraphBuilder, x: Ref, y: Ref) -> tuple[Ref, Ref]:
        rest = [
            numbers(g, item, 0.2, 1.2) if isinstance(item, tuple) else g.const(item)
            for item in self.operands
        ]
        make = partial(getattr(g, self.op), **self.common)
        return make(x, *rest, **self.first), make(y, *rest, **self.second)


_POOL = {"kernel_shape": [2, 2]}
ATTRIBUTES: dict[str, Twins] = {
    "float": Attributes("LeakyRelu", {"alpha": 0.1}, {"alpha": 0.2}),
    "float_in_fifth_digit": Attributes("LeakyRelu", {"alpha": 0.5}, {"alpha": 0.50004}),
    "float_or_default": Attributes("Elu", {}, {"alpha": 0.5}),
    "zero_or_default": Attributes("LeakyRelu", {"alpha": 0.0}, {}),
    "second_float": Attributes(
        "HardSigmoid", {"beta": 0.5}, {"beta": 0.25}, common={"alpha": 0.25}
    ),
    "floats_swapped": Attributes(
        "HardSigmoid", {"alpha": 0.2, "beta": 0.4}, {"alpha": 0.4, "beta": 0.2}
    ),
    "same_value_other_name": Attributes("HardSigmoid", {"alpha": 0.3}, {"beta": 0.3}),
    "function_attribute": Attributes("Scale", {"factor": 2.0}, {"factor": 3.0}),
    "equal_hashes": Attributes("Scale", {"factor": -1.0}, {"factor": -2.0}),  # in Python
    "axis": Attributes("Softmax", {"axis": 2}, {"axis": 3}),
    "negative_axis": Attributes("LogSoftmax", {"axis": -1}, {"axis": -2}),
    "permutation": Attributes("Transpose", {"perm": [1, 0, 2, 3]}, {"perm": [0, 1, 3, 2]}),
    "flag": Attributes("Trilu", {"upper": 1}, {"upper": 0}),
    "which_flag": Attributes("CumSum", {"reverse": 1}, {"exclusive": 1}, [np.int64(3)]),
    "keepdims": Attributes("ReduceSum", {"keepdims": 0}, {"keepdims": 1}, [[2]]),
    "string": Attributes("Pad", {"mode": "edge"}, {"mode": "reflect"}, [[0, 0, 1, 1] * 2]),
    "equation": Attributes(
        "Einsum", {"equation": "abij,jk->abik"}, {"equation": "abij,kj->abik"}, [(4, 4)]
    ),
    "gather_axis": Attributes("Gather", {"axis": 2}, {"axis": 3}, [[3, 0, 1, 2]]),
    "conv_pads": Attributes("Conv", {"pads": [1, 1, 0, 0]}, {"pads": [0, 0, 1, 1]}, [(2, 2, 2, 2)]),
    "conv_auto_pad": Attributes(
        "Conv", {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, [(2, 2, 2, 2)]
    ),
    "stride_or_dilation": Attributes(
        "Conv", {"strides": [2, 2]}, {"dilations": [2, 2]}, [(2, 2, 2, 2)]
    ),
    "pool_counts_padding": Attributes(
        "AveragePool", {"count_include_pad": 1}, {}, common=_POOL | {"pads": [1] * 4}
    ),
    "pool_pads": Attributes(
        "MaxPool", {"pads": [1, 0, 0, 1]}, {"pads": [0, 1, 1, 0]}, common=_POOL
    ),
    "epsilon": Attributes("LayerNormalization", {}, {"epsilon": 0.1}, [(4,)]),
    "norm_axis": Attributes("LayerNormalization", {"axis": -1}, {"axis": -2}, [(1,)]),
    "batch_norm_epsilon": Attributes("BatchNormalization", {}, {"epsilon": 0.1}, [(2,)] * 4),
}


def _operands(op: str, first: Sequence[Any], second: Sequence[Any], **common: Any) -> Twins:
    return lambda g, x, y: (g.op(op, x, *first, **common), g.op(op, y, *second, **common))


def _ops(first: str, second: str, binary: bool = False) -> Twins:
    def twins(g: GraphBuilder, x: Ref, y: Ref) -> tuple[Ref, Ref]:
        rest = [numbers(g, IMAGE)] if binary else []
        return g.op(first, x, *rest), g.op(second, y, *rest)

    return twins


def _swapped(op: str, **attributes: Any) -> Twins:
    def twins(g: GraphBuilder, x: Ref, y: Ref) -> tuple[Ref, Ref]:
        other = numbers(g, IMAGE)
        return g.op(op, x, other, **attributes), g.op(op, other, y, **attributes)

    return twins


def _repeats(g: GraphBuilder, x: Ref, y: Ref) -> tuple[Ref, Ref]:
    other = numbers(g, IMAGE)
    return g.Sum(x, x, other), g.Sum(y, other, other)


def _slots(g: GraphBuilder, x: Ref, y: Ref) -> tuple[Ref, Ref]:
    limit = g.const(0.1, F32)
    return g.Clip(x, limit), g.Clip(y, None, limit)


def _one_more_operand(g: GraphBuilder, x: Ref, y: Ref) -> tuple[Ref, Ref]:
    weights = numbers(g, (2, 2, 1, 1))
    return g.Conv(x, weights), g.Conv(y, weights, numbers(g, [2]))


def _other_result(g: GraphBuilder, x: Ref, y: Ref) -> tuple[Ref, Ref]:
    return g.Split(x, num_outputs=2, out=2)[0], g.Split(y, num_outputs=2, out=2)[1]


def _through(g: GraphBuilder, x: Ref, y: Ref) -> tuple[Ref, Ref]:
    a, b = g.Cast(x, to=TensorProto.FLOAT16), g.Cast(y, to=TensorProto.INT32)
    return g.Cast(a, to=TensorProto.FLOAT), g.Cast(b, to=TensorProto.FLOAT)


OTHER_OPS: dict[str, Twins] = {
    "sigmoid_or_tanh": _ops("Sigmoid", "Tanh"),
    "add_or_sub": _ops("Add", "Sub", binary=True),
    "mul_or_matmul": _ops("Mul", "MatMul", binary=True),
    "max_or_min": _ops("Max", "Min", binary=True),
}
OPERANDS: dict[str, Twins] = {
    "sub_swapped": _swapped("Sub"),
    "matmul_swapped": _swapped("MatMul"),
    "concat_swapped": _swapped("Concat", axis=3),
    "operand_repeated": _repeats,
    "optional_slot": _slots,
    "one_more_operand": _one_more_operand,
    "other_result": _other_result,
    "cast_type": _through,
    "slice_start": _operands("Slice", [[0], [2], [3]], [[2], [4], [3]]),
    "slice_step": _operands("Slice", [[0], [2], [3], [1]], [[0], [4], [3], [2]]),
    "slice_axis": _operands("Slice", [[-1], [-5], [2], [-1]], [[-1], [-5], [3], [-1]]),
    "reshape_target": _operands("Reshape", [[4, 16]], [[16, 4]]),
    "reduce_axes": _operands("ReduceMean", [[2]], [[3]], keepdims=0),
    "pad_side": _operands("Pad", [[0, 0, 0, 1, 0, 0, 0, 0]], [[0, 0, 0, 0, 0, 0, 0, 1]]),
    "pad_value": _operands("Pad", [[0, 0, 0, 1] * 2, 0.5], [[0, 0, 0, 1] * 2, -0.5]),
    "clip_bounds": _operands("Clip", [-0.1, 0.2], [-0.1, 0.4]),
    "scalar": _operands("Mul", [2.0], [3.0]),
    "indices": _operands("Gather", [[0, 1, 3, 2]], [[1, 0, 3, 2]], axis=3),
    "diagonal": _operands("Trilu", [np.int64(-1)], [np.int64(-2)]),
}
TWINS = ATTRIBUTES | OTHER_OPS | OPERANDS


@case("outlining/twin-siblings", rule="OUT-2", twins=TWINS, exposed=EXPOSED)
def siblings(g: CaseBuilder, twins: Twins, exposed: bool) -> None:
    """Two nodes read one value and differ in one thing. Merging them loses that thing."""
    h = g.Neg(g.input("x", F32, IMAGE))
    pair = twins(g, h, h)
    g.output(*(g.Neg(value) for value in pair))
    expose(g, exposed, *pair)
    g.pin(merge_duplicates=True)


@case("outlining/twin-blocks", rule="OUT-2", twins=TWINS)
def blocks(g: CaseBuilder, twins: Twins) -> None:
    """Two blocks differ in one node. One shared graph, or one cached kernel, cannot serve both."""
    pair = twins(g, temporary(g, IMAGE), temporary(g, IMAGE, "y"))
    g.output(*(g.Neg(value) for value in pair))
    g.pin(outline=True, outline_threshold=-1.0, outline_trim=False)

    if twins in [ATTRIBUTES[name] for name in ("float", "function_attribute", "axis", "conv_pads")]:
        g.check(Share("OUT-9", nodes=(pair[0].node, pair[1].node), expected=False))


_FUSABLE = (
    "float",
    "float_in_fifth_digit",
    "equal_hashes",
    "axis",
    "add_or_sub",
    "sub_swapped",
    "scalar",
    "clip_bounds",
)


@case(
    "outlining/twin-bodies",
    rule="OUT-2",
    twins={name: TWINS[name] for name in _FUSABLE},
    inside=["branch", "loop", "function", "fused"],
)
def bodies(g: CaseBuilder, twins: Twins, inside: str) -> None:
    """Two nodes have equal operands and attributes, but for one node deep in their bodies."""
    h = temporary(g, IMAGE)
    condition = both_ways(g) if inside == "branch" else h

    def build(which: int) -> Ref:
        def body(b: GraphBuilder, x: Ref) -> list[Ref]:
            return [b.Tanh(twins(b, x, x)[which])]

        if inside == "branch":
            return if_else(g, condition, lambda b: b.Neg(h), lambda b: body(b, h)[0])
        if inside == "loop":
            return loop(g, 2, [h], body)[0]
        if inside == "fused":
            return body(g, g.Sin(mixed(g, h)))[0]
        result: Ref = local_function(g, f"Block{which}", [h], body)(h)
        return result

    g.output(*(mixed(g, build(which)) for which in range(2)))
    g.pin(outline=True, outline_threshold=0.0, merge_duplicates=True, fuse=inside == "fused")


def _one_changed(size: int, at: int) -> tuple[Any, Any]:
    base = np.linspace(1, 2, size, dtype=F32)
    return base, np.where(np.arange(size) == at, np.float32(3), base)


_RAMP = np.arange(1, 5, dtype=F32)
_SIGNED = np.array([-1, -2, 3, 4], np.int8)
CONSTANTS: dict[str, tuple[Any, Any]] = {
    "sign_of_zero": (np.zeros(4, F32), -np.zeros(4, F32)),
    "sign_of_scalar_zero": (np.float32(0), np.float32(-0.0)),
    "nearly_equal": (np.float32(1), np.float32(1.00002)),
    "both_tiny": (np.float32(1e-12), np.float32(2e-12)),
    "same_bytes_other_shape": (_RAMP.reshape(1, 4), _RAMP.reshape(4, 1)),
    "same_bytes_other_rank": (np.array([2], F32), np.array([[[2]]], F32)),
    "same_bytes_other_dtype": (_RAMP, _RAMP.view(np.int32)),
    "same_bytes_other_sign": (_SIGNED, _SIGNED.view(np.uint8)),
    "same_sum": (_RAMP, _RAMP[::-1].copy()),
    "last_element": _one_changed(8, 7),
    "middle_of_large": _one_changed(1200, 600),  # printing a large array leaves out its middle
    "infinities": (np.float32(np.inf), np.float32(-np.inf)),
}


@case(
    "outlining/twin-constants",
    rule="OUT-2",
    pair=CONSTANTS,
    form=["initializer", "node", "folded", "merged"],
)
def constants(g: CaseBuilder, pair: tuple[Any, Any], form: str) -> None:
    """Equal constants are often pooled. These are equal only by a careless test."""
    x = g.input("x", F32, [1])
    for array in map(np.asarray, pair):
        constant = g.Constant(value=array) if form == "node" else g.const(array)
        if form == "folded":
            constant = g.Reshape(g.Reshape(constant, [-1]), list(array.shape))
        if array.dtype != F32:
            constant = g.Cast(constant, to=TensorProto.FLOAT)
        result = g.Mul(x, constant) if array.any() else g.Div(x, constant)
        g.output(g.Neg(result) if form == "merged" else result)
    # Readers that are outputs, or have become calls, may be out of the reach of merging.
    g.pin(outline=form != "merged", outline_threshold=0.0, merge_duplicates=True, patterns=None)


SIGNATURES = {
    "other_shape": ((F32, (2, 8)), (F32, (4, 4))),
    "other_rank": ((F32, (4, 4)), (F32, (1, 4, 4))),
    "other_dtype": ((F32, (4, 4)), ("float64", (4, 4))),
    "same_width_dtype": ((F32, (4, 4)), ("int32", (4, 4))),
}


@case("outlining/twin-signatures", rule="OUT-2", types=SIGNATURES, fuse=[False, True])
def signatures(g: CaseBuilder, types: Sequence[tuple[str, tuple[int, ...]]], fuse: bool) -> None:
    """The same ops on operands of another shape or dtype need a graph of their own."""
    sums = []
    for name, (dtype, shape) in zip("xy", types, strict=True):
        x = g.input(name, dtype, shape)
        sums.append(g.ReduceSum(g.Mul(g.Abs(x), x), [-1]))
    g.output(*sums)
    g.pin(outline=True, outline_threshold=0.0, outline_trim=False, fuse=fuse)
    if not fuse:
        g.check(Share("OUT-9", nodes=(sums[0].node, sums[1].node), expected=False))
