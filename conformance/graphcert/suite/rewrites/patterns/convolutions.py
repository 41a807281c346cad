"""Convolutions and pools, and what fuses into them."""

from typing import Any

import numpy as np

from graphcert.cases.data import negative, positive, uniform
from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import Sketch
from graphcert.suite.rewrites.patterns.matmuls import ACTIVATIONS
from graphcert.suite.rewrites.table import miss, pattern

IMAGE = (1, 4, 4, 4)  # channels, height and width are alike, so a wrong axis goes unnoticed
PADDED = [1, 1, 1, 1]
PER_CHANNEL = (4, 1, 1)


def _conv(
    s: Sketch, x: Ref, op: str = "Conv", bias: bool = True, kernel: int = 3, **attributes: Any
) -> Any:
    """As many channels out as in."""
    channels, window = x.shape[1], [kernel] * (len(x.shape) - 2)
    weight = s.w(channels, channels // attributes.get("group", 1), *window)
    return s.op(op, x, weight, *([s.w(channels)] if bias else []), **attributes)


_FORMS = {
    "no_bias": miss(bias=False),
    "grouped": miss(group=2),
    "depthwise": miss(group=4),
    "one_axis": miss(shape=(2, 4, 6)),
    "transposed": miss(op="ConvTranspose"),
    "transposed_grouped": miss(op="ConvTranspose", group=2),
}


@pattern(
    IMAGE,
    **_FORMS,
    three_axes=miss(shape=(1, 2, 3, 3, 3)),
    tiny_variance=miss(variance=uniform(0, 1e-5)),
    blocked_channels=miss(shape=(1, 16, 3, 3), kernel=1),
    relu_between=miss(between=["Relu"]),
    opset9=miss(opset=9),
)
def conv_batch_norm(
    s: Sketch, x: Ref, variance: Any = positive, between: Any = (), **conv: Any
) -> Any:
    """BatchNormalization folds into the weight and bias of the Conv before it."""
    return s.batch_norm(s.chain(_conv(s, x, **conv), *between), variance)


_OPERANDS = {
    "along_width": miss(operand=(4,)),
    "along_height": miss(operand=(4, 1)),
    "along_batch": miss(operand=(4, 1, 1, 1)),
    "full_rank": miss(operand=(1, 4, 1, 1)),
    "everywhere": miss(operand=(4, 4, 4)),
    "scalar": miss(operand=()),
    "one_element": miss(operand=(1, 1, 1)),
    "one_channel_widens": miss(shape=(1, 1, 4, 4)),
    "one_axis_along_batch": miss(shape=(4, 4, 4)),
}


@pattern(
    IMAGE,
    **_OPERANDS,
    no_bias=miss(bias=False),
    transposed=miss(op="ConvTranspose"),
    subtracted=miss(then="Sub"),
)
def conv_add(s: Sketch, x: Ref, operand: Any = PER_CHANNEL, then: str = "Add", **conv: Any) -> Any:
    """A constant for each channel is added to the bias."""
    return s.op(then, _conv(s, x, kernel=1, **conv), s.w(*operand))


@pattern(
    IMAGE,
    **_OPERANDS,
    **{name: _FORMS[name] for name in ("no_bias", "grouped", "transposed", "transposed_grouped")},
    divided=miss(then="Div"),
    relu_between=miss(between=["Relu"]),
)
def conv_mul(
    s: Sketch, x: Ref, operand: Any = PER_CHANNEL, then: str = "Mul", between: Any = (), **conv: Any
) -> Any:
    """A factor for each channel goes into the weight and the bias."""
    return s.op(then, s.chain(_conv(s, x, kernel=1, **conv), *between), s.w(*operand))


@pattern(
    IMAGE,
    padded=miss(pads=PADDED),
    same_padding=miss(auto_pad="SAME_UPPER"),
    per_channel=miss(operand=PER_CHANNEL),
    per_channel_grouped=miss(operand=PER_CHANNEL, group=2),
    along_width=miss(operand=(4,)),
    widens_channels=miss(shape=(1, 1, 4, 4), operand=PER_CHANNEL),
    norm=miss(operand=None),
    norm_padded=miss(operand=None, pads=PADDED),
    transposed=miss(op="ConvTranspose"),
)
def affine_conv(s: Sketch, x: Ref, operand: Any = (), **conv: Any) -> Any:
    """A scale and shift before Conv fold into it, unless it pads: padding is not shifted."""
    y = s.batch_norm(x) if operand is None else s.Add(s.Mul(x, s.w(*operand)), s.w(*operand))
    return _conv(s, y, **{"pads": None if "auto_pad" in conv else [0] * 4, **conv})


@pattern(
    IMAGE,
    **{name: miss(activation=step) for name, step in ACTIVATIONS.items() if "soft" not in name},
    clip_attributes=miss(opset=10, activation=("Clip", {"min": -1.0})),
    blocked_channels=miss(shape=(1, 16, 3, 3), activation=("Clip", -1.0, 2.0)),
    twice=miss(activation="Tanh", then=["Relu"]),
    then_shifted=miss(then=[("Add", -1.0)]),
)
def conv_activation(s: Sketch, x: Ref, activation: Any = "Relu", then: Any = ()) -> Any:
    """An activation goes into Conv."""
    return s.chain(_conv(s, x, kernel=2), activation, *then)


@pattern(
    IMAGE,
    no_bias=miss(bias=False),
    other_broadcasts=miss(other=(1, 4, 1, 1)),
    other_widens=miss(other=(2, 4, 4, 4)),
    activation_first=miss(order=-1),
    blocked_channels=miss(shape=(1, 16, 3, 3)),
    blocked_activation_first=miss(shape=(1, 16, 3, 3), order=-1),
    blocked_two_convs=miss(shape=(1, 16, 3, 3), other="conv"),
    blocked_conv_broadcasts=miss(shape=(1, 16, 3, 3), other="pooled"),
)
def conv_residual(s: Sketch, x: Ref, other: Any = None, order: int = 1, **conv: Any) -> Any:
    """Conv accumulates into the residual, and applies the activation after that."""
    if isinstance(other, str):
        skip = _conv(s, x if other == "conv" else s.GlobalAveragePool(x), kernel=1)
    else:
        skip = x if other is None else s.fed(*other)
    return s.chain(_conv(s, x, kernel=1, **conv), *[("Add", skip), "Relu"][::order])


def _pad(s: Sketch, x: Ref, pads: Any = (0, 0, 1, 1) * 2, value: Any = None, **options: Any) -> Any:
    return s.Pad(
        x, pads=list(pads), **{"value" if s.g.opset < 11 else "constant_value": value}, **options
    )


_PADS = {
    "uneven": miss(pad={"pads": [0, 0, 2, 0, 0, 0, 1, 2]}),
    "crop": miss(pad={"pads": [0, 0, -1, 0, 0, 0, 0, -1]}),
    "channels": miss(pad={"pads": [0, 1, 1, 1, 0, 1, 1, 1]}),
    "batch": miss(pad={"pads": [0, 0, 1, 1, 1, 0, 1, 1]}),
    "reflect": miss(pad={"mode": "reflect"}),
    "edge": miss(pad={"mode": "edge"}),
    "stated_zero": miss(pad={"value": 0.0}),
    "ones": miss(pad={"value": 1.0}),
    "axes": miss(pad={"pads": [1, 0, 2, 1], "axes": [3, 2]}),
    "all_axes_reordered": miss(pad={"axes": [2, 3, 0, 1]}),
    "own_pads": miss(pads=[1, 0, 0, 1]),
    "same_padding": miss(auto_pad="SAME_UPPER"),
    "valid_padding": miss(auto_pad="VALID"),
    "attribute_ones": miss(opset=10, pad={"value": 1.0}),
}


@pattern(
    IMAGE,
    **_PADS,
    crop_of_own_pads=miss(pad={"pads": [0, 0, -1, -1] * 2}, pads=PADDED),
    wrap=miss(opset=19, pad={"mode": "wrap"}),
    one_axis=miss(shape=(1, 2, 5), pad={"pads": [0, 0, 2, 0, 0, 1]}),
    transposed=miss(op="ConvTranspose"),
)
def pad_conv(s: Sketch, x: Ref, pad: Any = None, **conv: Any) -> Any:
    """Zeros padded around the image become Conv's own pads."""
    return _conv(s, _pad(s, x, **(pad or {})), **conv)


@pattern(
    IMAGE,
    miss(values=negative),
    **{name: _PADS[name] for name in ("crop", "reflect", "stated_zero", "own_pads", "channels")},
    opset10=miss(opset=10),
    opset19=miss(opset=19),
    minus_infinity=miss(pad={"value": -np.inf}),
    wider_than_kernel=miss(pad={"pads": [0, 0, 3, 3] * 2}, values=positive),
    indices=miss(values=positive, out=2),
    cast_between=miss(dtype="float64", cast=True),
)
def pad_max_pool(s: Sketch, x: Ref, pad: Any = None, cast: bool = False, **pool: Any) -> Any:
    """MaxPool's own padding never wins, so padded zeros are not the same."""
    y = _pad(s, x, **(pad or {}))
    return s.MaxPool(s.cast(y, "float32") if cast else y, kernel_shape=[3, 3], **pool)


@pattern(
    IMAGE,
    **{
        name: _PADS[name] for name in ("uneven", "crop", "edge", "ones", "own_pads", "same_padding")
    },
    own_pads_counted=miss(pads=PADDED, count_include_pad=1),
    ceil_mode=miss(strides=[2, 2], ceil_mode=1),
    wider_than_kernel=miss(pad={"pads": [0, 0, 3, 3] * 2}),
    opset19=miss(opset=19),
)
def pad_average_pool(s: Sketch, x: Ref, pad: Any = None, **pool: Any) -> Any:
    """Padded zeros become AveragePool's own pads, which must then count, and only they."""
    return s.AveragePool(_pad(s, x, **(pad or {})), kernel_shape=[3, 3], **pool)


@pattern(
    IMAGE,
    average=miss(pool="AveragePool"),
    negative_factor=miss(step=("Mul", -2.0)),
    absolute=miss(step="Abs"),
    hard_swish=miss(step="HardSwish", values=uniform(-3, 0)),
    falling_leaky=miss(step=("LeakyRelu", {"alpha": -1.0})),
    shift_with_padding=miss(
        pool="AveragePool", step=("Add", 2.0), pads=PADDED, count_include_pad=1
    ),
    norm=miss(step=None),
    indices=miss(step=("Mul", 2.0), out=2, storage_order=1),
)
def through_pool(
    s: Sketch, x: Ref, step: Any = "Relu", pool: str = "MaxPool", **attributes: Any
) -> Any:
    """A rising function commutes with MaxPool."""
    y = s.batch_norm(x) if step is None else s.chain(x, step)
    return s.op(pool, y, kernel_shape=[2, 2], **attributes)


@pattern(
    IMAGE,
    maximum=miss(op="MaxPool"),
    whole_width_only=miss(kernel=[2, 4]),
    whole_but_padded=miss(pads=PADDED),
    unit=miss(kernel=[1, 1]),
    unit_strided=miss(kernel=[1, 1], strides=[2, 2]),
    unit_strided_max=miss(op="MaxPool", kernel=[1, 1], strides=[2, 2]),
    dilated_to_whole=miss(op="MaxPool", kernel=[2, 2], dilations=[3, 3]),
)
def global_pool(
    s: Sketch, x: Ref, op: str = "AveragePool", kernel: Any = (4, 4), **attributes: Any
) -> Any:
    """A pool over the whole image is a reduction, and one over a pixel is nothing."""
    return s.op(op, x, kernel_shape=list(kernel), **attributes)


@pattern(
    IMAGE,
    second_padded=miss(second={"kernel": 3, "pads": PADDED}),
    second_strided=miss(
        first={"kernel": 3, "pads": PADDED}, second={"kernel": 1, "strides": [2, 2]}
    ),
    first_grouped=miss(first={"kernel": 1, "group": 2}),
)
def conv_conv(s: Sketch, x: Ref, first: Any = None, second: Any = None) -> Any:
    """A pointwise Conv is a MatMul, merges with its neighbour, or hands its stride up."""
    return _conv(s, _conv(s, x, **(first or {"kernel": 1})), **(second or {"kernel": 1}))


@pattern(
    (1, 16, 2, 2),
    channels_joined=miss(step="concat"),
    rows_joined=miss(step="concat", axis=2),
    upsampled=miss(
        step=(
            "Resize",
            None,
            [1.0, 1.0, 2.0, 2.0],
            {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        )
    ),
    upsampled_rounding_up=miss(
        step=(
            "Resize",
            None,
            [1.0, 1.0, 3.0, 3.0],
            {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil"},
        )
    ),
    upsampled_linear=miss(step=("Resize", None, [1.0, 1.0, 2.0, 2.0], {"mode": "linear"})),
    upsampled_on_axes=miss(
        step=("Resize", None, [1.0, 1.0, 2.0, 3.0], {"mode": "linear", "axes": [0, 1, 3, 2]})
    ),
    pooled_with_padding=miss(
        step=("AveragePool", {"kernel_shape": [2, 2], "pads": PADDED, "count_include_pad": 1})
    ),
    pooled_ceil=miss(
        shape=(1, 16, 4, 4),
        step=(
            "AveragePool",
            {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
        ),
    ),
    pooled_dilated=miss(
        opset=19,
        shape=(1, 16, 3, 3),
        step=("AveragePool", {"kernel_shape": [2, 2], "dilations": [2, 2]}),
    ),
    softmax=miss(step=("Softmax", {"axis": 1})),
    ragged_channels=miss(shape=(1, 20, 2, 2), step="concat"),
    other_transpose=miss(step=("Transpose", {"perm": [0, 3, 2, 1]})),
)
def conv_layout(
    s: Sketch, x: Ref, step: Any = ("Transpose", {"perm": [0, 2, 3, 1]}), axis: int = 1
) -> Any:
    """With enough channels a Conv runs in a blocked layout, which spreads to its readers."""
    y = _conv(s, x, kernel=1)
    return s.Concat(y, _conv(s, x, kernel=1), axis=axis) if step == "concat" else s.chain(y, step)


@pattern(
    IMAGE,
    along_width=miss(operand=(4,)),
    two_norms=miss(operand=None),
    matrix=miss(shape=(4, 4), operand=(4,)),
)
def batch_norm_affine(s: Sketch, x: Ref, operand: Any = PER_CHANNEL) -> Any:
    """BatchNormalization is a scale and a shift, and merges with those after it."""
    y = s.batch_norm(x)
    return s.batch_norm(y) if operand is None else s.Add(s.Mul(y, s.w(*operand)), s.w(*operand))
