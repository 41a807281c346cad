"""Quantise and dequantise pairs, and the integer operators that they fuse into."""

from typing import Any

import numpy as np

from graphcert.cases.data import integers
from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import Sketch
from graphcert.suite.rewrites.table import miss, pattern

# Scales are powers of two and inputs lie well inside a step, so no result hangs on a rounding.
STEPS = np.array([[-150, -37, -3, 0], [2, 9, 41, 170], [-9, 300, 64, 1]])
OFF_GRID = (STEPS + 0.3) / 16
FINE = (1 / 16, np.uint8(128))
BYTES = integers(100, 156)
UNSIGNED_ZERO, UNSIGNED_TWO = np.uint8(0), np.uint8(2)


def _grid(s: Sketch, x: Ref, scale: Any, zero: Any, **attributes: Any) -> Any:
    """Quantise and dequantise again."""
    operands = [scale] if zero is None else [scale, zero]
    return _real(s, s.QuantizeLinear(x, *operands, **attributes), scale, zero, **attributes)


def _real(s: Sketch, x: Ref, scale: Any, zero: Any, **attributes: Any) -> Any:
    return s.DequantizeLinear(
        x, s.c(scale, "float32"), *([] if zero is None else [zero]), **attributes
    )


@pattern(
    (3, 4),
    miss(values=OFF_GRID),
    one_pair=miss(grids=[FINE]),
    no_zero_point=miss(grids=[(1 / 16, None)]),
    coarse_first=miss(grids=[(1.0, np.uint8(128)), FINE]),
    coarse_second=miss(grids=[FINE, (0.75, np.uint8(128))], values=STEPS / 4 + 0.01),
    other_zero_point=miss(grids=[FINE, (1 / 16, np.uint8(10))]),
    other_type=miss(grids=[(1 / 16, np.uint8(0)), (1 / 16, np.int8(0))]),
)
def quantize_twice(s: Sketch, x: Ref, grids: Any = (FINE, FINE)) -> Any:
    """A second trip through the same grid can go. The first, or one through another, cannot."""
    for grid in grids:
        x = _grid(s, x, *grid)
    return x


@pattern(
    (3, 4),
    miss(dtype="uint8", values=BYTES),
    other_scale=miss(grid=(1 / 32, np.uint8(128))),
    other_zero_point=miss(grid=(1 / 16, np.uint8(120))),
    other_type=miss(grid=(1 / 16, np.int8(0))),
    transposed=miss(between=["Transpose"]),
    transposed_other_scale=miss(between=["Transpose"], grid=(1 / 32, np.uint8(128))),
    reshaped_other_zero_point=miss(between=[("Reshape", [2, 6])], grid=(1 / 16, np.uint8(120))),
    relu=miss(between=["Relu"]),
    padded=miss(between=[("Pad", [1, 0, 0, 1])]),
    pooled=miss(shape=(1, 1, 4, 4), between=[("MaxPool", {"kernel_shape": [2, 2]})]),
    largest=miss(between=[("ReduceMax", {"axes": [1]})]),
    absolute=miss(between=["Abs"]),
    leaky=miss(between=[("LeakyRelu", {"alpha": 0.5})], grid=(1 / 32, np.uint8(128))),
)
def requantize(s: Sketch, x: Ref, between: Any = (), grid: Any = FINE) -> Any:
    """Dequantise, move the data, quantise: the move can be made on the integers."""
    return s.QuantizeLinear(s.chain(_real(s, x, *FINE), *between), *grid)


@pattern(
    (3, 4),
    miss(values=OFF_GRID),
    zero_inside=miss(zero=np.uint8(128)),
    signed=miss(zero=np.int8(-128)),
    signed_zero_inside=miss(zero=np.int8(0)),
    no_zero_point=miss(zero=None),
    clip_covers=miss(step=("Clip", 0.0, 16.0)),
    clip_cuts_top=miss(step=("Clip", 0.0, 6.0)),
    clip_cuts_bottom=miss(step=("Clip", 1.0, 16.0)),
    clip_signed=miss(step=("Clip", 0.0, 16.0), zero=np.int8(0)),
)
def relu_quantize(s: Sketch, x: Ref, step: Any = "Relu", zero: Any = UNSIGNED_ZERO) -> Any:
    """Saturation does the work of a Relu or Clip, if the grid ends where it does."""
    return _grid(s, s.chain(x, step), 1 / 16, zero)


@pattern(
    (3, 3), miss(values=OFF_GRID[:, :3]), default_axis=miss(axis=None), last_axis=miss(axis=-1)
)
def transpose_quantize(s: Sketch, x: Ref, axis: Any = 0) -> Any:
    """Transposes cancel across quantisation by axis, whose axis must follow."""
    grid = [1 / 16, 1 / 4, 1.0], np.array([0, 5, -7], "int8")
    return s.Transpose(_grid(s, s.Transpose(x), *grid, axis=axis))


@pattern(
    (3, 4),
    miss(dtype="uint8", values=integers(124, 133)),
    signed_weight=miss(zero=np.int8(1)),
    real_result=miss(quantized=False),
    weight_by_column=miss(scale=[0.5, 1.0, 2.0, 1.0], zero=np.zeros(4, "int8"), axis=1),
    weight_by_row=miss(scale=[0.5, 1.0, 2.0, 1.0], zero=np.zeros(4, "int8"), axis=0),
    weight_by_row_real_result=miss(
        scale=[0.5, 1.0, 2.0, 1.0], zero=np.zeros(4, "int8"), axis=0, quantized=False
    ),
    gemm=miss(op="Gemm", bias=1 / 32),
    gemm_alpha=miss(op="Gemm", bias=1 / 32, alpha=2.0),
    gemm_beta=miss(op="Gemm", bias=1 / 32, beta=2.0),
    gemm_other_bias_scale=miss(op="Gemm", bias=1 / 8),
    conv=miss(shape=(1, 4, 2, 2), op="Conv", weight=(4, 4, 1, 1), bias=1 / 32),
    conv_other_bias_scale=miss(shape=(1, 4, 2, 2), op="Conv", weight=(4, 4, 1, 1), bias=1 / 8),
    conv_padded=miss(shape=(1, 4, 2, 2), op="Conv", weight=(4, 4, 1, 1), pads=[1, 0, 0, 1]),
    conv_by_input_channel=miss(
        shape=(1, 4, 2, 2),
        op="Conv",
        weight=(4, 4, 1, 1),
        scale=[0.5, 1.0, 2.0, 1.0],
        zero=np.zeros(4, "int8"),
        axis=1,
    ),
    add=miss(op="Add", weight=(4,)),
    mul=miss(op="Mul", weight=(3, 1)),
)
def quantized_op(
    s: Sketch,
    x: Ref,
    op: str = "MatMul",
    weight: Any = (4, 4),
    scale: Any = 0.5,
    zero: Any = UNSIGNED_TWO,
    axis: Any = None,
    bias: Any = None,
    quantized: bool = True,
    **attributes: Any,
) -> Any:
    """An operator between dequantise and quantise runs on integers."""
    stored = s.w(*weight, values=integers(0, 4), dtype=zero.dtype)
    operands = [_real(s, x, *FINE), _real(s, stored, scale, zero, axis=axis)]
    if bias:
        operands.append(_real(s, s.w(4, dtype="int32"), bias, np.int32(0)))
    y = s.op(op, *operands, **attributes)
    return s.QuantizeLinear(y, 1 / 32, np.uint8(128)) if quantized else y


@pattern(
    (4, 4),
    miss(dtype="uint8", values=BYTES),
    scale_by_column=miss(scale=(4,)),
    scale_by_row=miss(scale=(4, 1)),
    first_scale_by_column=miss(first=(4,)),
    first_scale_by_row=miss(first=(4, 1)),
    bias_column=miss(bias=(4, 1)),
    scalar_bias=miss(bias=(1,)),
)
def integer_matmul(s: Sketch, x: Ref, first: Any = (), scale: Any = (), bias: Any = (4,)) -> Any:
    """MatMulInteger, a Cast, two scales and a bias are one operator."""
    product = s.MatMulInteger(x, s.w(4, 4), np.uint8(128), np.uint8(3))
    scales = s.Mul(s.fed(*first, dtype="float32"), s.w(*scale, dtype="float32"))
    return s.Add(s.Mul(s.cast(product, "float32"), scales), s.w(*bias, dtype="float32"))


@pattern(
    (2, 4),
    miss(values=np.array([[-55, 200, 3.25, 0], [17.25, -9.25, 80, 1]]) / 16),
    zero_point_ignored=miss(centred=False),
)
def dynamic_matmul(s: Sketch, x: Ref, centred: bool = True) -> Any:
    """DynamicQuantizeLinear goes into the integer product that reads all three of its results."""
    stored, scale, zero = s.DynamicQuantizeLinear(x, out=3)
    product = s.MatMulInteger(
        stored, s.w(4, 3, dtype="uint8"), *([zero, np.uint8(3)] if centred else [])
    )
    return s.Mul(s.cast(product, "float32"), s.Mul(scale, 0.25))


@pattern((1, 1, 3, 3), miss(dtype="uint8"), zero_point=miss(zero=np.uint8(4)))
def pad_integer_conv(s: Sketch, x: Ref, zero: Any = UNSIGNED_ZERO) -> Any:
    """ConvInteger pads with its zero point, so padded zeros are not the same."""
    return s.ConvInteger(s.Pad(x, [0, 0, 1, 1] * 2), s.w(2, 1, 2, 2), zero)
