"""Clips, and activations spelt out in primitives."""

from typing import Any

from graphcert.cases.data import integers, uniform
from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import Sketch
from graphcert.suite.rewrites.table import miss, pattern

WIDE = uniform(-8, 8)
ROOT_TWO = 2**0.5


def _clip(low: float | None, high: float | None) -> tuple[str, dict[str, float | None]]:
    return "Clip", {"min": low, "max": high}


@pattern(
    (4, 6),
    miss(values=WIDE),
    positive_floor=miss(low=2.0, high=5.0),
    no_floor=miss(low=None),
    no_ceiling=miss(high=None),
    no_bounds=miss(low=None, high=None),
    all_negative=miss(low=-3.0, high=-1.0),
    clip_first=miss(order=-1),
    clip_first_all_negative=miss(low=-3.0, high=-1.0, order=-1),
    clip_first_no_floor=miss(low=None, order=-1),
    leaky=miss(op="LeakyRelu"),
    attributes=miss(opset=10),
    attributes_no_floor=miss(opset=10, low=None),
    int32=miss(dtype="int32"),
    int8=miss(dtype="int8"),
)
def relu_clip(
    s: Sketch, x: Ref, low: Any = -1.0, high: Any = 1.0, order: int = 1, op: str = "Relu"
) -> Any:
    """Relu beside Clip is one Clip."""
    return s.chain(x, *[op, ("Clip", {"min": low, "max": high})][::order])


@pattern(
    (4, 6),
    miss(values=WIDE),
    inside=miss(second=(-1.0, 1.0)),
    outside=miss(second=(-5.0, 6.0)),
    above=miss(second=(5.0, 6.0)),
    below=miss(second=(-6.0, -5.0)),
    one_sided=miss(first=(-2.0, None), second=(None, 3.0)),
    same_side=miss(first=(None, 2.0), second=(None, 3.0)),
    attributes=miss(opset=10),
)
def clip_clip(s: Sketch, x: Ref, first: Any = (-2.0, 4.0), second: Any = (-3.0, 2.0)) -> Any:
    """Two Clips are one, even if their ranges do not meet."""
    return s.chain(x, _clip(*first), _clip(*second))


@pattern(
    (4, 6),
    miss(values=WIDE),
    ceiling_first=miss(ops=("Min", "Max"), bounds=(3.0, -1.0)),
    crossed=miss(bounds=(3.0, -1.0)),
    ceiling_first_crossed=miss(ops=("Min", "Max")),
    max_max=miss(ops=("Max", "Max")),
    min_min=miss(ops=("Min", "Min")),
    relu6=miss(bounds=(0.0, 6.0)),
    third_operand=miss(extra=True),
    max_max_third_operand=miss(ops=("Max", "Max"), extra=True),
    int32=miss(dtype="int32"),
)
def max_min(
    s: Sketch, x: Ref, ops: Any = ("Max", "Min"), bounds: Any = (-1.0, 3.0), extra: bool = False
) -> Any:
    """Max then Min with constants is Clip."""
    more = [s.fed(6, values=WIDE)] if extra else []
    return s.op(ops[1], s.op(ops[0], x, bounds[0], *more), bounds[1])


@pattern(
    (4, 6),
    miss(values=WIDE),
    minimum=miss(step=("Min", 0.0)),
    zeros_widen=miss(shape=(4, 1), step=("Max", [0.0] * 3)),
    third_operand=miss(step=("Max", 0.0, 2.0)),
    clip=miss(step=_clip(0.0, None)),
    clip_with_ceiling=miss(step=_clip(0.0, 6.0)),
    clip_ceiling_only=miss(step=_clip(None, 0.0)),
    leaky_zero=miss(step=("LeakyRelu", {"alpha": 0.0})),
    leaky_default=miss(step="LeakyRelu"),
    leaky_steep=miss(step=("LeakyRelu", {"alpha": 2.0})),
    prelu_scalar=miss(step=("PRelu", [0.25])),
    prelu_vector=miss(step=("PRelu", [0.25, 0.5, 2.0, -1.0, 0.0, 0.25])),
    prelu_last_axis=miss(shape=(2, 3, 3), step=("PRelu", [0.25, 0.5, 2.0])),
    thresholded_default=miss(step="ThresholdedRelu"),
)
def max_zero(s: Sketch, x: Ref, step: Any = ("Max", 0.0)) -> Any:
    """Max(x, 0) and its like are Relu."""
    return s.chain(x, step)


@pattern((3, 4), steep=miss(slope=2.0), falling=miss(slope=-0.5), minimum=miss(op="Min"))
def max_leaky(s: Sketch, x: Ref, slope: float = 0.25, op: str = "Max") -> Any:
    """Max(x, a * x) is LeakyRelu, if a is at most 1."""
    return s.op(op, x, s.Mul(x, slope))


@pattern((2, 3, 3), per_channel=miss(slope=(3, 1)), added=miss(op="Add"))
def relu_prelu(s: Sketch, x: Ref, slope: Any = (3,), op: str = "Sub") -> Any:
    """Relu(x) - a * Relu(-x) is PRelu."""
    return s.op(op, s.Relu(x), s.Mul(s.Relu(s.Neg(x)), s.w(*slope)))


@pattern(
    (3, 4),
    silu=miss(alpha=None),
    falling=miss(alpha=-1.0),
    tanh=miss(gate="Tanh"),
    hard=miss(alpha=None, gate="HardSigmoid", values=WIDE),
    scaled_outside_too=miss(outer_scaled=True),
)
def quick_gelu(
    s: Sketch, x: Ref, alpha: Any = 1.702, gate: str = "Sigmoid", outer_scaled: bool = False
) -> Any:
    """x * Sigmoid(a * x) is QuickGelu, or Swish."""
    scaled = x if alpha is None else s.Mul(x, alpha)
    return s.Mul(scaled if outer_scaled else x, s.op(gate, scaled))


@pattern(
    (3, 4),
    three_parts=miss(shape=(3, 6), parts=3),
    rows=miss(shape=(4, 4), axis=0),
    other_half=miss(order=-1),
)
def swiglu(s: Sketch, x: Ref, parts: int = 2, axis: int = -1, order: int = 1) -> Any:
    """A split into a gate and a value, with SiLU on the gate, is one gated unit."""
    gate, value, *rest = s.Split(x, axis=axis, split=[2] * parts, out=parts)[::order]
    return s.Mul(s.Mul(gate, s.Sigmoid(gate)), value), *rest


@pattern((3, 4), plain_sigmoid=miss(top=1.0), beta=miss(beta=-1.5))
def exp_swish(s: Sketch, x: Ref, top: Any = None, beta: float | None = None) -> Any:
    """x / (1 + exp(-x)) is Swish."""
    exponent = s.Neg(x if beta is None else s.Mul(x, beta))
    return s.Div(top or x, s.Add(s.Exp(exponent), 1.0))


@pattern((3, 4), softplus_alone=miss(whole=False), sigmoid=miss(squash="Sigmoid"))
def mish(s: Sketch, x: Ref, whole: bool = True, squash: str = "Tanh") -> Any:
    """x * tanh(log(exp(x) + 1)) is Mish."""
    softplus = s.Log(s.Add(s.Exp(x), 1.0))
    return s.Mul(x, s.op(squash, softplus)) if whole else softplus


@pattern(
    (4, 6),
    miss(values=WIDE),
    gate_alone=miss(times_x=False),
    relu_min=miss(clamp=["Relu", ("Min", 6.0)]),
    max_min=miss(clamp=[("Max", 0.0), ("Min", 6.0)]),
    no_ceiling=miss(clamp=[_clip(0.0, None)]),
    times_sixth=miss(last=("Mul", 1 / 6)),
    times_six=miss(last=("Mul", 6.0)),
    int32=miss(dtype="int32", values=integers(-3, 8)),
)
def hard_swish(
    s: Sketch,
    x: Ref,
    times_x: bool = True,
    clamp: Any = (("Clip", {"min": 0.0, "max": 6.0}),),
    last: Any = ("Div", 6.0),
) -> Any:
    """x * Clip(x + 3, 0, 6) / 6 is HardSwish."""
    gate = s.chain(x, ("Add", 3.0), *clamp)
    return s.chain(s.Mul(gate, x) if times_x else gate, last)


@pattern((4, 6), miss(values=WIDE))
def hard_sigmoid_mul(s: Sketch, x: Ref) -> Any:
    """x * HardSigmoid(x) is HardSwish, if alpha is 1/6 and beta 1/2."""
    return s.Mul(s.HardSigmoid(x, alpha=1 / 6, beta=0.5), x)


def _gelu_tail(s: Sketch, x: Ref, curve: Ref, half: str) -> Any:
    gate = s.Add(curve, 1.0)
    if half == "first":
        return s.Mul(s.Mul(x, 0.5), gate)
    return s.Mul(s.Mul(x, gate), 0.5) if half == "last" else s.Mul(x, s.Mul(gate, 0.5))


@pattern(
    (2, 3, 4),
    half_first=miss(half="first"),
    half_on_gate=miss(half="gate"),
    times_root_half=miss(scale=("Mul", 1 / ROOT_TWO)),
    times_root_two=miss(scale=("Mul", ROOT_TWO)),
    over_two=miss(scale=("Div", 2.0)),
    tanh=miss(curve="Tanh"),
    opset20=miss(opset=20),
    opset13=miss(opset=13),
)
def gelu_erf(
    s: Sketch, x: Ref, half: str = "last", scale: Any = ("Div", ROOT_TWO), curve: str = "Erf"
) -> Any:
    """x * (1 + erf(x / sqrt 2)) / 2 is Gelu."""
    return _gelu_tail(s, x, s.chain(x, scale, curve), half)


@pattern((2, 3, 4), half_last=miss(half="last"), square=miss(power=2.0), opset13=miss(opset=13))
def gelu_tanh(s: Sketch, x: Ref, half: str = "first", power: float = 3.0) -> Any:
    """The tanh form of Gelu, with a cube. It is not the erf form."""
    inner = s.Add(x, s.Mul(s.Pow(x, power), 0.044715))
    return _gelu_tail(s, x, s.Tanh(s.Mul(inner, 0.7978845608)), half)


@pattern((2, 3, 4))
def gelu_tanh_factored(s: Sketch, x: Ref) -> Any:
    """The tanh form of Gelu, with x taken out of the polynomial."""
    polynomial = s.Add(s.Mul(s.Mul(x, 0.044715), x), 1.0)
    return _gelu_tail(s, x, s.Tanh(s.Mul(s.Mul(x, 0.7978845608), polynomial)), "first")


@pattern(
    (2, 4, 4),
    miss(opset=20),
    tanh=miss(approximate="tanh"),
    column=miss(bias=(4, 1)),
    one_element=miss(bias=(1,)),
    bias_widens=miss(shape=(2, 4, 1)),
    both_vectors=miss(shape=(4,)),
    vector_widens=miss(shape=(1,)),
)
def bias_gelu(s: Sketch, x: Ref, bias: Any = (4,), approximate: str = "none") -> Any:
    """A bias along the last axis goes into Gelu."""
    return s.Gelu(s.Add(x, s.w(*bias)), approximate=approximate)


@pattern(
    (3, 3, 3),
    first_axis=miss(axes=([0], [0])),
    unshifted=miss(axes=(None, [-1])),
    max_on_other_axis=miss(axes=([1], [-1])),
    two_axes=miss(axes=([1, 2], [1, 2])),
    not_kept=miss(axes=(None, [-1]), keepdims=0),
    mean=miss(total="ReduceMean"),
    middle_axis_opset11=miss(opset=11, axes=([1], [1])),
)
def spelt_softmax(
    s: Sketch, x: Ref, axes: Any = ([-1], [-1]), keepdims: int = 1, total: str = "ReduceSum"
) -> Any:
    """exp(x - max) / sum is Softmax."""
    grown = s.Exp(x if axes[0] is None else s.Sub(x, s.ReduceMax(x, axes=axes[0])))
    return s.Div(grown, s.op(total, grown, axes=axes[1], keepdims=keepdims))


@pattern(
    (3, 3, 3),
    first_axis=miss(axes=([0], [0])),
    max_on_other_axis=miss(axes=([1], [-1])),
    sum_on_more_axes=miss(axes=([-1], [1, 2])),
    unshifted_result=miss(shifted_result=False),
)
def spelt_log_softmax(
    s: Sketch, x: Ref, axes: Any = ([-1], [-1]), shifted_result: bool = True
) -> Any:
    """y - log(sum(exp(y))), with y = x - max, is LogSoftmax."""
    shifted = s.Sub(x, s.ReduceMax(x, axes=axes[0]))
    total = s.Log(s.ReduceSum(s.Exp(shifted), axes=axes[1]))
    return s.Sub(shifted if shifted_result else x, total)


@pattern(
    (3, 3, 3),
    default_axis_opset11=miss(opset=11, axis=None),
    default_axis=miss(axis=None),
    exp_of_log_softmax=miss(ops=("LogSoftmax", "Exp")),
    arg_max=miss(axis=1, ops=("Softmax", ("ArgMax", {"axis": 1}))),
    arg_max_on_other_axis=miss(ops=("Softmax", ("ArgMax", {"axis": 1}))),
    sum_on_other_axis=miss(ops=("Softmax", ("ReduceSum", {"axes": [1]}))),
    axis_of_one=miss(shape=(3, 1, 3), axis=1),
    axis_of_one_opset11=miss(opset=11, shape=(3, 1, 3), axis=1),
)
def log_softmax(s: Sketch, x: Ref, axis: int | None = -1, ops: Any = ("Softmax", "Log")) -> Any:
    """Log of Softmax is LogSoftmax, and a Softmax before ArgMax can go."""
    return s.chain(s.op(ops[0], x, axis=axis), ops[1])


@pattern(
    (3, 3, 3),
    vector=miss(other=(3,)),
    column=miss(other=(3, 1)),
    widens=miss(shape=(3, 1), other=(3,)),
    scaled=miss(op="Mul"),
)
def bias_softmax(s: Sketch, x: Ref, other: Any = (), op: str = "Add") -> Any:
    """A bias goes into Softmax, or vanishes if it is constant along the axis."""
    return s.Softmax(s.op(op, x, s.w(*other)), axis=-1)
