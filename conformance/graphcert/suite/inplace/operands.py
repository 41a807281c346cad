"""Ops whose result cannot simply take the place of an operand."""

from collections.abc import Callable

import numpy as np
from onnx import helper

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import integers, positive
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.cases.registry import case
from graphcert.suite._parts import F32, SQUARE, Unary, cut, flipped, mixed, numbers, temporary
from graphcert.suite.inplace.needed import watch_memory

# The operand's own elements, in other positions.
REARRANGED: dict[str, Unary] = {
    "itself": lambda g, h: h,
    "transposed": lambda g, h: g.Transpose(h),
    "rows_reversed": flipped,
    "columns_reversed": lambda g, h: flipped(g, h, 1),
    "first_row": lambda g, h: cut(g, h, 0, 0, 1),
    "first_column": lambda g, h: cut(g, h, 1, 0, 1),
    "first_element": lambda g, h: g.Slice(h, [0, 0], [1, 1]),
    "row_expanded": lambda g, h: g.Expand(cut(g, h, 0, 1, 2), list(h.shape)),
}


@case(
    "inplace/own-elements",
    rule="INP-4",
    other=REARRANGED,
    op=["Sub", "Mul"],
    side=["left", "right"],
    where=lambda other, op, side: other is not REARRANGED["itself"] or side == "left",
)
def own_elements(g: CaseBuilder, other: Unary, op: str, side: str) -> None:
    """Both operands are dead afterwards, but one is a view of the other."""
    watch_memory(g, "INP-4")
    h = temporary(g, (12, 12))  # longer than one vector register, which could hide the fault
    operands = (h, other(g, h))[:: 1 if side == "left" else -1]
    g.output(mixed(g, g.op(op, *operands)))


def _as_image(op: Unary) -> Unary:
    return lambda g, h: g.Reshape(op(g, g.Reshape(h, [1, 1, *h.shape])), list(h.shape))


def _rotation(h: Ref) -> list[int]:
    return [h.shape[0] - 1, *range(h.shape[0] - 1)]


# Each result has its operand's size, but an element of it depends on elements elsewhere.
NOT_ELEMENTWISE: dict[str, Unary] = {
    "matmul": mixed,
    "matmul_right": lambda g, h: g.MatMul(numbers(g, h.shape), h),
    "matmul_itself": lambda g, h: g.MatMul(h, h),
    "gemm_adds_its_factor": lambda g, h: g.Gemm(h, numbers(g, h.shape), h),
    "matmul_plus_its_factor": lambda g, h: g.Add(mixed(g, h), h),
    "transpose": lambda g, h: g.Transpose(h),
    "reversal": flipped,
    "gather": lambda g, h: g.Gather(h, _rotation(h)),
    "gather_elements": lambda g, h: g.GatherElements(h, np.tile(_rotation(h), (12, 1)), axis=1),
    "roll": lambda g, h: g.Concat(cut(g, h, 0, -1, 99), cut(g, h, 0, 0, -1), axis=0),
    "shift": lambda g, h: g.Pad(cut(g, h, 1, 0, -1), [0, 1, 0, 0]),
    "scatter_own_rows": lambda g, h: g.ScatterND(h, [[1], [2], [3]], cut(g, h, 0, 0, 3)),
    "exclusive_cumsum": lambda g, h: g.CumSum(h, np.int64(0), exclusive=1),
    "softmax_down_columns": lambda g, h: g.Softmax(h, axis=0),
    "log_softmax": lambda g, h: g.LogSoftmax(h),
    "conv": _as_image(lambda g, h: g.Conv(h, numbers(g, (1, 1, 3, 3)), pads=[1] * 4)),
    "max_pool": _as_image(lambda g, h: g.MaxPool(h, kernel_shape=[3, 3], pads=[1] * 4)),
    "average_pool": _as_image(lambda g, h: g.AveragePool(h, kernel_shape=[3, 3], pads=[1] * 4)),
    "sum_reads_it_last": lambda g, h: g.Sum(mixed(g, h), mixed(g, h), h),
    "sum_reads_it_twice": lambda g, h: g.Sum(h, mixed(g, h), h),
    "mean_of_three": lambda g, h: g.Mean(mixed(g, h), h, h),
    "max_reads_it_last": lambda g, h: g.Max(mixed(g, h), mixed(g, h), h),
    "silu": lambda g, h: g.Mul(g.Sigmoid(h), h),
    "hard_swish": lambda g, h: g.HardSwish(h),
    "softsign": lambda g, h: g.Softsign(h),
    "elu": lambda g, h: g.Elu(h),
    "where_keeps_the_second": lambda g, h: g.Where(g.Greater(h, 0.1), mixed(g, h), h),
}


@case("inplace/dead-operand", rule="INP-4", op=NOT_ELEMENTWISE, fuse=[False, True])
def dead_operand(g: CaseBuilder, op: Unary, fuse: bool) -> None:
    """The operand dies here and has the right size, but the kernel writes before its last read."""
    watch_memory(g, "INP-4")
    g.ask(fuse=fuse)
    result = op(g, g.Neg(temporary(g, (12, 12))))
    g.output(mixed(g, g.Neg(result) if fuse else result))


@case("inplace/long-reversal", rule="INP-4", op=["Neg", "Add"])
def long_reversal(g: CaseBuilder, op: str) -> None:
    """Long enough for a kernel to work in blocks, and so to read what an earlier block wrote."""
    watch_memory(g, "INP-4")
    h = g.Abs(g.input("x", F32, [40_000]))
    operands = [flipped(g, h), h][: 1 if op == "Neg" else 2]
    g.output(cut(g, g.op(op, *operands), 0, 0, 40_000, 97))
    g.ask(fuse=True)


# The operand that dies, and one that is still needed.
BROADCASTS = {
    "row": ((4,), (4, 4)),
    "column": ((4, 1), (4, 4)),
    "one_element": ((1,), (4, 4)),
    "both_grow": ((4, 1), (1, 4)),
    "same_size_lower_rank": ((4, 4), (1, 4, 4)),
    "same_size_crossed": ((4,), (4, 1)),
}


@case(
    "inplace/broadcast", rule="INP-4", shapes=BROADCASTS, op=["Sub", "Div"], side=["left", "right"]
)
def broadcast(g: CaseBuilder, shapes: tuple[tuple[int, ...], ...], op: str, side: str) -> None:
    """The only operand that may be overwritten has another shape than the result."""
    watch_memory(g, "INP-4")
    dead, live = (g.Sqrt(g.input(n, F32, s, positive)) for n, s in zip("xy", shapes, strict=True))
    result = g.op(op, *(dead, live)[:: 1 if side == "left" else -1])
    g.output(g.Add(mixed(g, result), live))


@case(
    "inplace/repeated-elements",
    rule="INP-4",
    how=["expand", "tile", "concat"],
    op=["Sigmoid", "Add"],
)
def repeated_elements(g: CaseBuilder, how: str, op: str) -> None:
    """As a view, the operand would hold each element four times, and have it changed four times."""
    watch_memory(g, "INP-4")
    row = temporary(g, (1, 4))
    if how == "concat":
        rows = g.Concat(row, row, row, row, axis=0)
    else:
        rows = g.Expand(row, [4, 4]) if how == "expand" else g.Tile(row, [4, 1])
    g.output(mixed(g, g.Sigmoid(rows) if op == "Sigmoid" else g.Add(rows, numbers(g, SQUARE))))


CASTS = [
    ("float16", "float32"),
    ("float32", "float64"),
    ("float32", "float16"),
    ("float64", "float32"),
    ("int32", "float32"),
    ("int32", "int64"),
    ("int8", "int32"),
    ("int64", "int32"),
]


def _cast(g: GraphBuilder, x: Ref, dtype: str) -> Ref:
    result: Ref = g.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    return result


@case(
    "inplace/cast",
    rule="INP-4",
    types={f"{a}_to_{b}": (a, b) for a, b in CASTS},
    needed=[False, True],
)
def cast(g: CaseBuilder, types: tuple[str, str], needed: bool) -> None:
    """The shapes agree, but the elements have another width or meaning."""
    watch_memory(g, "INP-4")
    h = g.Neg(g.input("x", types[0], (6, 6), integers(-9, 10)))
    result = g.Abs(_cast(g, h, types[1]))
    g.output(g.Sub(_cast(g, result, types[0]), h) if needed else result)


MASKED: dict[str, Callable[[GraphBuilder, Ref, Ref], Ref]] = {
    "mask_read_again": lambda g, h, m: g.Where(g.Xor(g.Not(m), g.Transpose(m)), h, g.Neg(h)),
    "mask_is_narrower": lambda g, h, m: g.Where(m, numbers(g, SQUARE), numbers(g, SQUARE)),
    "compared_value_read_again": lambda g, h, m: g.Mul(_cast(g, m, F32), h),
}


@case("inplace/mask", rule="INP-4", use=MASKED)
def mask(g: CaseBuilder, use: Callable[[GraphBuilder, Ref, Ref], Ref]) -> None:
    """A comparison's result has its operand's shape, and a quarter of its bytes."""
    watch_memory(g, "INP-4")
    h = g.Neg(g.input("x", F32, SQUARE))
    g.output(mixed(g, use(g, h, g.Greater(h, 0.0))))
