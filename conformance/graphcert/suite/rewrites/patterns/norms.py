"""Normalisations spelt out in primitives."""

from typing import Any

from graphcert.cases.data import uniform
from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import Sketch
from graphcert.suite.rewrites.table import miss, pattern

CUBE = (4, 4, 4)
OFF_CENTRE = uniform(-1, 3)


def _affine(s: Sketch, y: Ref, gain: Any, bias: Any) -> Any:
    y = y if gain is None else s.Mul(y, s.w(*gain))
    return y if bias is None else s.Add(y, s.w(*bias))


def _root(s: Sketch, value: Ref, epsilon: Any, outside: bool) -> Any:
    return s.Add(s.Sqrt(value), epsilon) if outside else s.Sqrt(s.Add(value, epsilon))


@pattern(
    CUBE,
    miss(values=OFF_CENTRE),
    oblong=miss(shape=(2, 3, 4)),
    middle_axis=miss(axes=([1], [1])),
    first_axis=miss(axes=([0], [0])),
    last_two=miss(axes=([1, 2], [1, 2]), gain=(4, 4), bias=(4, 4)),
    last_two_short_gain=miss(axes=([-2, -1], [-2, -1])),
    outer_two=miss(axes=([0, 2], [0, 2]), gain=(4, 4), bias=(4, 4)),
    all_axes=miss(axes=(None, None)),
    gain_column=miss(gain=(4, 1)),
    bias_column=miss(bias=(4, 1)),
    scalar_gain=miss(gain=(), bias=()),
    gain_widens=miss(shape=(3, 1)),
    bias_adds_axis=miss(shape=(3, 4), bias=(2, 1, 4)),
    no_bias=miss(bias=None),
    no_gain=miss(gain=None, bias=None),
    epsilon_outside=miss(epsilon=0.1, outside=True),
    large_epsilon=miss(epsilon=0.5),
    tiny_values=miss(epsilon=1e-12, values=uniform(-1e-4, 1e-4)),
    squared_by_product=miss(by_product=True),
    sum_of_squares=miss(spread="ReduceSum"),
    opset13=miss(opset=13),
)
def layer_norm(
    s: Sketch,
    x: Ref,
    axes: Any = ([-1], [-1]),
    gain: Any = (4,),
    bias: Any = (4,),
    epsilon: float = 1e-5,
    outside: bool = False,
    by_product: bool = False,
    spread: str = "ReduceMean",
) -> Any:
    """(x - mean) / sqrt(variance + epsilon) * gain + bias is LayerNormalization."""
    centred = s.Sub(x, s.ReduceMean(x, axes=axes[0]))
    squares = s.Mul(centred, centred) if by_product else s.Pow(centred, 2.0)
    deviation = _root(s, s.op(spread, squares, axes=axes[1]), epsilon, outside)
    return _affine(s, s.Div(centred, deviation), gain, bias)


@pattern(
    CUBE,
    gain_widens=miss(shape=(3, 1)),
    gain_adds_axis=miss(shape=(3, 4), gain=(2, 1, 4)),
    gain_column=miss(gain=(4, 1)),
    scalar_gain=miss(gain=()),
    middle_axis=miss(axes=[1]),
    last_two=miss(axes=[1, 2], gain=(4, 4)),
    epsilon_outside=miss(epsilon=0.1, outside=True),
    tiny_values=miss(epsilon=1e-12, values=uniform(-1e-4, 1e-4)),
    reciprocal=miss(reciprocal=True),
    reciprocal_opset23=miss(opset=23, reciprocal=True),
    reciprocal_gain_widens=miss(opset=23, shape=(3, 1), reciprocal=True),
    computed_in_float32=miss(dtype="float16", inner="float32", values=uniform(200, 400)),
)
def rms_norm(
    s: Sketch,
    x: Ref,
    axes: Any = (-1,),
    gain: Any = (4,),
    epsilon: float = 1e-6,
    outside: bool = False,
    reciprocal: bool = False,
    inner: str | None = None,
) -> Any:
    """x / sqrt(mean(x²) + epsilon) * gain is RMS normalisation."""
    wide = s.cast(x, inner) if inner else x
    root = _root(s, s.ReduceMean(s.Pow(wide, 2.0), axes=list(axes), keepdims=1), epsilon, outside)
    y = s.Mul(wide, s.Reciprocal(root)) if reciprocal else s.Div(wide, root)
    return _affine(s, s.cast(y, x.dtype) if inner else y, gain, None)


@pattern(
    CUBE,
    matrices=miss(shape=(4, 4), skip=(4, 4)),
    skip_row=miss(skip=(4,)),
    skip_one_batch=miss(skip=(1, 4, 4)),
    unknown_skip_widens=miss(shape=(4, 1, 4), sizes_known=False),
    skip_one_position=miss(skip=(4, 1, 4)),
    skip_widens=miss(shape=(1, 4, 4)),
    two_axes=miss(axis=1, gain=(4, 4)),
    two_axes_short_gain=miss(axis=1),
    gain_matrix=miss(gain=(4, 4)),
    with_bias=miss(bias=(4,)),
    bias_column=miss(bias=(4, 1)),
    no_shift=miss(shift=False),
    statistics=miss(out=3),
    tiny_values=miss(values=uniform(-1e-3, 1e-3), skip_values=0.0),
    far_from_zero=miss(values=uniform(300, 302)),
)
def skip_layer_norm(
    s: Sketch,
    x: Ref,
    skip: Any = CUBE,
    skip_values: Any = None,
    bias: Any = None,
    gain: Any = (4,),
    shift: bool = True,
    **attributes: Any,
) -> Any:
    """A residual Add, and a bias before it, go into LayerNormalization."""
    y = s.Add(_affine(s, x, None, bias), s.fed(*skip, values=skip_values))
    return s.LayerNormalization(y, s.w(*gain), *([s.w(*gain)] if shift else []), **attributes)


@pattern(
    CUBE,
    has_bias=miss(own_bias=True),
    column=miss(bias=(4, 1)),
    adds_axis=miss(shape=(4, 4), bias=(2, 1, 4)),
    scaled=miss(own_bias=True, gain=(4,), bias=None),
)
def layer_norm_bias(
    s: Sketch, x: Ref, own_bias: bool = False, gain: Any = None, bias: Any = (4,)
) -> Any:
    """A scale or shift after LayerNormalization goes into its own."""
    y = s.LayerNormalization(x, s.w(4), *([s.w(4)] if own_bias else []))
    return _affine(s, y, gain, bias)


@pattern(
    (2, 4, 2, 2),
    inner_gain=miss(inner=(None, 0.0)),
    inner_bias=miss(inner=(1.0, None)),
    across_batches=miss(grouped=[1, 2, -1]),
    along_width=miss(affine=(2,)),
    groups_split_channels=miss(grouped=[0, 8, -1]),
)
def group_norm(
    s: Sketch, x: Ref, grouped: Any = (0, 2, -1), inner: Any = (1.0, 0.0), affine: Any = (4, 1, 1)
) -> Any:
    """InstanceNormalization between Reshapes is GroupNormalization."""
    gain, bias = (s.w(grouped[1], values=values) for values in inner)
    y = s.InstanceNormalization(s.Reshape(x, grouped), gain, bias)
    return _affine(s, s.Reshape(y, x.shape), affine, affine)


@pattern(
    (4, 4),
    floor=miss(guard="Max", epsilon=6.0),
    large_epsilon=miss(epsilon=2.0),
    mean=miss(total="ReduceMean"),
)
def l2_norm(
    s: Sketch, x: Ref, guard: str = "Add", epsilon: float = 1e-6, total: str = "ReduceSum"
) -> Any:
    """x / sqrt(sum(x²) + epsilon) is an L2 normalisation."""
    return s.Div(x, s.Sqrt(s.op(guard, s.op(total, s.Pow(x, 2.0), axes=[1]), epsilon)))
