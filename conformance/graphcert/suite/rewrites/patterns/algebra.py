"""Identities of arithmetic, each of which fails for some operand order, type, shape or value."""

from typing import Any

import numpy as np

from graphcert.cases.data import integers, negative, positive, uniform
from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import Sketch
from graphcert.suite.rewrites.table import miss, pattern

TINY = uniform(1e-9, 4e-9)


@pattern(
    (3, 4),
    zero_minus=miss(op="Sub", first=True),
    minus_zero=miss(op="Sub"),
    one_over=miss(op="Div", unit=1.0, first=True),
    over_one=miss(op="Div", unit=1.0),
    one_to_the=miss(op="Pow", unit=1.0, first=True),
    plus_one=miss(unit=1.0),
    tiny=miss(unit=1e-9, values=TINY),
    zeros_widen=miss(shape=(3, 1), unit=[0.0] * 4),
    unknown_zeros_widen=miss(shape=(3, 1), unit=[0.0] * 4, sizes_known=False),
    zeros_add_axes=miss(unit=[[[0.0]]]),
    zero_vector_on_scalar=miss(shape=(), unit=[0.0]),
    minus_zeros_widen=miss(shape=(4,), op="Sub", unit=[[0.0]] * 3),
    zeros_sum_to_zero=miss(unit=[0.0, 1.0, -1.0, 0.0]),
    last_is_not_zero=miss(unit=[0.0, 0.0, 0.0, 1.0]),
    empty=miss(shape=(3, 1), unit=np.zeros(0, "float32")),
    int_zero_minus=miss(dtype="int64", op="Sub", first=True),
)
def add_zero(s: Sketch, x: Ref, op: str = "Add", unit: Any = 0.0, first: bool = False) -> Any:
    """x + 0 is x."""
    return s.op(op, unit, x) if first else s.op(op, x, unit)


@pattern(
    (3, 4),
    ones_widen=miss(shape=(3, 1), factor=[1.0] * 4),
    ones_widen_divisor=miss(shape=(1, 4), op="Div", factor=[[1.0]] * 3),
    minus_one=miss(factor=-1.0),
    minus_ones_widen=miss(shape=(3, 1), factor=[-1.0] * 4),
    signs=miss(factor=[1.0, -1.0, 1.0, 1.0]),
    almost_one=miss(factor=1.000008),
    almost_one_in_float64=miss(dtype="float64", factor=1 + 1e-9),
    zero=miss(factor=0.0),
    zeros_widen=miss(shape=(3, 1), factor=[0.0] * 4),
    almost_zero=miss(factor=1e-9),
    zero_times_infinity=miss(factor=0.0, values=[1, np.inf, -np.inf, np.nan]),
    two=miss(factor=2.0),
    int_low_bits_one=miss(dtype="int64", factor=2**32 + 1),
)
def mul_one(s: Sketch, x: Ref, op: str = "Mul", factor: Any = 1.0) -> Any:
    """x * 1 is x, x * 0 is 0, and x * -1 is -x."""
    return s.op(op, x, factor)


@pattern(
    (3, 4),
    int32=miss(dtype="int32", divisor=3, values=integers(0, 99)),
    int_power_of_two=miss(dtype="int32", divisor=4, values=integers(-99, 99)),
    int_minus_one=miss(dtype="int64", divisor=-1),
    int_beyond_float=miss(dtype="int64", divisor=3, values=integers(2**55, 2**56)),
    reciprocal_overflows=miss(dtype="float16", divisor=1e-5, values=uniform(0.01, 0.1)),
    vector=miss(divisor=[2.0, -4.0, 0.5, 3.0]),
)
def div_constant(s: Sketch, x: Ref, divisor: Any = 3.0) -> Any:
    """x / c is x * (1 / c), or a shift."""
    return s.Div(x, divisor)


@pattern(
    (3, 4),
    two_over=miss(one=2.0),
    ones_widen=miss(shape=(3, 1), one=[1.0] * 4, other=(3, 1)),
    one_adds_axes=miss(one=[[[1.0]]]),
    int32=miss(dtype="int32", values=integers(2, 5)),
    int64=miss(dtype="int64", values=integers(2, 5)),
    squared=miss(other=None),
)
def div_mul(s: Sketch, x: Ref, one: Any = 1.0, other: Any = (3, 4)) -> Any:
    """(1 / x) * y is y / x."""
    inverse = s.Div(one, x)
    return s.Mul(inverse, inverse if other is None else s.fed(*other, values=integers(5, 30)))


@pattern(
    (3, 4),
    **{
        f"{a}_{b}".lower(): miss(first=a, second=b)
        for a in ("Add", "Sub", "Mul", "Div")
        for b in ("Add", "Sub", "Mul", "Div")
        if (a, b) != ("Add", "Mul")
    },
    int_div_mul=miss(dtype="int32", first="Div", values=integers(1, 99), constants=(4, 4)),
    int_mul_div=miss(
        dtype="int32", first="Mul", second="Div", values=integers(1, 99), constants=(3, 2)
    ),
    int_add_div=miss(dtype="int32", second="Div", values=integers(1, 99), constants=(3, 2)),
    cancel=miss(second="Sub", constants=(3.0, 3.0)),
    cancel_but_widen=miss(shape=(3, 1), second="Sub", constants=([1.0, 2.0], [1.0, 2.0])),
    row_then_column=miss(second="Add", constants=([1.0, 2.0, 3.0, 4.0], [[1.0], [2.0], [5.0]])),
    product_overflows=miss(
        dtype="float16", first="Mul", values=uniform(0.01, 0.1), constants=(300.0, 400.0)
    ),
    product_underflows=miss(first="Mul", values=uniform(1e30, 2e30), constants=(1e-25, 1e-25)),
)
def linear_chain(
    s: Sketch, x: Ref, first: str = "Add", second: str = "Mul", constants: Any = (3.0, 0.5)
) -> Any:
    """Two operations with constants fold their constants together."""
    return s.op(second, s.op(first, x, constants[0]), constants[1])


@pattern(
    (3, 4),
    div=miss(op="Div"),
    inner_first=miss(order=(-1, 1)),
    both_first=miss(order=(-1, -1)),
    div_both_first=miss(op="Div", order=(-1, -1)),
)
def sub_sub(s: Sketch, x: Ref, op: str = "Sub", order: tuple[int, int] = (1, -1)) -> Any:
    """(x - a) - b is x - (a + b), but b - (x - a) is not."""
    return s.op(op, *[s.op(op, *[x, 3.0][:: order[0]]), 5.0][:: order[1]])


@pattern(
    (3, 1),
    div_mul=miss(do="Div", undo="Mul"),
    mul_div=miss(do="Mul", undo="Div"),
    sub_add=miss(do="Sub", undo="Add"),
    sub_sub=miss(do="Sub"),
    same_shape=miss(shape=(3, 4)),
    int_div_mul=miss(dtype="int32", shape=(3, 4), do="Div", undo="Mul", values=integers(9, 99)),
)
def do_undo(s: Sketch, x: Ref, do: str = "Add", undo: str = "Sub") -> Any:
    """(x + y) - y is x, in the shape that the two broadcast to."""
    y = s.fed(3, 4, values=uniform(2, 8))
    return s.op(undo, s.op(do, x, y), y)


@pattern(
    (3, 4),
    **{
        op.lower(): miss(op=op)
        for op in ("Add", "Mul", "Div", "Max", "Equal", "Less", "LessOrEqual")
    },
    nan_equal=miss(op="Equal", values=[1, np.nan, np.inf, 0]),
    nan_sub=miss(values=[1, np.nan, np.inf, 0]),
    zero_div=miss(op="Div", values=[1, 0, np.inf, -2]),
    xor=miss(dtype="bool", op="Xor"),
    both=miss(dtype="bool", op="And"),
)
def same_operand(s: Sketch, x: Ref, op: str = "Sub") -> Any:
    """x - x is 0, x / x is 1, and x == x is true."""
    return s.op(op, x, x)


@pattern(
    (3, 4),
    div=miss(inner="Div"),
    sub=miss(outer="Sub"),
    common_numerator=miss(inner="Div", order=-1),
    int_div=miss(dtype="int32", inner="Div", values=integers(2, 5)),
    matmul=miss(shape=(3, 3), inner="MatMul"),
    max_of_products=miss(outer="Max"),
)
def common_factor(s: Sketch, x: Ref, inner: str = "Mul", outer: str = "Add", order: int = 1) -> Any:
    """a * x + b * x is (a + b) * x."""
    terms = [s.op(inner, *[s.fed(*x.shape, values=uniform(3, 30)), x][::order]) for _ in "ab"]
    return s.op(outer, *terms)


@pattern(
    (3, 4),
    sub=miss(op="Sub"),
    mul=miss(op="Mul"),
    div=miss(op="Div"),
    maximum=miss(op="Max"),
    less=miss(op="Less"),
    neg_first_sub=miss(op="Sub", negated=(True, False)),
    both=miss(negated=(True, True)),
    both_sub=miss(op="Sub", negated=(True, True)),
    both_mul=miss(op="Mul", negated=(True, True)),
    both_max=miss(op="Max", negated=(True, True)),
    both_less=miss(op="Less", negated=(True, True)),
)
def add_negated(s: Sketch, x: Ref, op: str = "Add", negated: Any = (False, True)) -> Any:
    """x + -y is x - y."""
    pair = zip((x, s.fed(4)), negated, strict=True)
    return s.op(op, *(s.Neg(value) if negate else value for value, negate in pair))


@pattern(
    (3, 4),
    one=miss(exponent=1.0),
    ones_widen=miss(shape=(3, 1), exponent=[1.0] * 4),
    zero=miss(exponent=0.0, values=[0, -1, 2, 0.5]),
    three=miss(exponent=3.0),
    minus_one=miss(exponent=-1.0),
    minus_two=miss(exponent=-2.0),
    half=miss(exponent=0.5, values=positive),
    minus_half=miss(exponent=-0.5, values=positive),
    two_and_a_half=miss(exponent=2.5, values=positive),
    one_and_a_half=miss(exponent=1.5, values=positive),
    int_exponent=miss(exponent=np.int64(3)),
    int_base=miss(dtype="int32", exponent=np.float32(2)),
)
def power(s: Sketch, x: Ref, exponent: Any = 2.0) -> Any:
    """Powers with special exponents become products, roots and reciprocals."""
    return s.Pow(x, exponent)


_PAIRS = {
    "sqrt_of_square": miss(steps=[("Pow", 2.0), "Sqrt"]),
    "half_power_of_square": miss(steps=[("Pow", 2.0), ("Pow", 0.5)]),
    "power_of_power": miss(steps=[("Pow", 2.0), ("Pow", 1.5)]),
    "square_of_sqrt": miss(steps=["Sqrt", ("Pow", 2.0)], values=[4, -1, 0.25, -9]),
    "reciprocal_of_sqrt": miss(steps=["Sqrt", "Reciprocal"], values=positive),
    "exp_of_log": miss(steps=["Log", "Exp"], values=positive),
    "log_of_exp": miss(steps=["Exp", "Log"]),
    "log_of_square": miss(steps=[("Pow", 2.0), "Log"]),
    "asin_of_sin": miss(steps=["Sin", "Asin"], values=uniform(2, 4)),
    "acos_of_cos": miss(steps=["Cos", "Acos"], values=negative),
    "atan_of_tan": miss(steps=["Tan", "Atan"], values=uniform(2, 4)),
    "three_negs": miss(steps=["Neg"] * 3),
    "exp_of_log_of_negative": miss(steps=["Log", "Exp"]),
    "square_of_root_of_negative": miss(steps=["Sqrt", ("Pow", 2.0)]),
    "softmax_twice": miss(steps=["Softmax"] * 2),
    **{
        f"{inner}_{outer}".lower(): miss(steps=[inner, outer])
        for inner, outers in {
            "Abs": ("Abs", "Neg", "Relu", "Sign"),
            "Neg": ("Abs", "Relu", "Floor", "Sigmoid", "Cos", "Sin"),
            "Relu": ("Relu", "Abs", "Sign", "LeakyRelu"),
            "Reciprocal": ("Reciprocal",),
            "Floor": ("Ceil",),
            "Ceil": ("Round",),
            "Sigmoid": ("Sigmoid", "Relu"),
            "Tanh": ("Tanh", "Relu", "Abs"),
            "LeakyRelu": ("LeakyRelu", "Relu"),
            "Elu": ("Elu", "Relu"),
            "HardSwish": ("Relu",),
        }.items()
        for outer in outers
    },
}


@pattern((3, 4), **_PAIRS)
def unary_pair(s: Sketch, x: Ref, steps: Any = ("Neg", "Neg")) -> Any:
    """Two unary operators cancel, or one absorbs the other."""
    return s.chain(x, *steps)


@pattern(
    (3, 4),
    quotient=miss(outer="Div"),
    total=miss(outer="Add"),
    abs_sum=miss(unary="Abs", outer="Add"),
    relu_sum=miss(unary="Relu", outer="Add"),
    relu_product=miss(unary="Relu"),
    reciprocal_sum=miss(unary="Reciprocal", outer="Add"),
    log_difference=miss(unary="Log", outer="Sub", values=positive),
)
def pair_of_unaries(s: Sketch, x: Ref, unary: str = "Exp", outer: str = "Mul") -> Any:
    """exp(x) * exp(y) is exp(x + y)."""
    return s.op(outer, s.op(unary, x), s.op(unary, s.fed(4, values=positive)))


@pattern(
    (3, 4),
    log=miss(unary="Log", values=negative),
    relu=miss(unary="Relu"),
    absolute=miss(unary="Abs"),
    leaky=miss(unary="LeakyRelu"),
)
def unary_of_scaled(s: Sketch, x: Ref, unary: str = "Exp") -> Any:
    """A factor moves through a unary operator, which fails for a negative one."""
    return s.op(unary, s.Mul(x, -1.5))


@pattern(
    (3, 4),
    one=miss(op="Sum", shapes=[]),
    two=miss(shapes=[(4,)]),
    widen=miss(shape=(4,), shapes=[(3, 1), (2, 1, 1)]),
    mean=miss(op="Mean"),
    mean_of_two=miss(op="Mean", shapes=[(3, 4)]),
    maximum=miss(op="Max"),
    minimum=miss(op="Min"),
    mean_of_means=miss(op="Mean", nested=True),
    sum_of_sums=miss(nested=True),
)
def variadic(
    s: Sketch, x: Ref, op: str = "Sum", shapes: Any = ((3, 4), (3, 4)), nested: bool = False
) -> Any:
    """Sum, Mean, Min and Max become binary operators, or flatten into one."""
    y = s.op(op, x, *(s.fed(*shape) for shape in shapes))
    return s.op(op, y, x) if nested else y


@pattern(
    (3, 4),
    miss(dtype="int32", values=integers(-50, 50)),
    fmod=miss(fmod=1),
    negative_divisor=miss(divisor=-4),
    floats=miss(dtype="float32", fmod=1, divisor=3.5, values=[1, -9.25, 8.5, -2]),
)
def modulo(s: Sketch, x: Ref, divisor: Any = 4, fmod: int = 0) -> Any:
    """x mod a power of two is a mask, or x - (x / c) * c."""
    return s.Mod(x, divisor, fmod=fmod)
