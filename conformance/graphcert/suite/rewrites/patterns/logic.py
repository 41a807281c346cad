"""Comparisons, selections and casts."""

from typing import Any

import numpy as np

from graphcert.cases.data import integers
from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import Sketch, type_code
from graphcert.suite.rewrites.table import miss, pattern

TIES = [[1, 2, 3, -1], [0, 2, -3, 4], [2, 2, 0, 1]]
COMPARISONS = ("Less", "LessOrEqual", "GreaterOrEqual", "Equal")


@pattern(
    (3, 4),
    miss(values=TIES),
    **{op.lower(): miss(op=op) for op in COMPARISONS},
    nan=miss(values=[1, np.nan, 2, 3]),
    nan_less=miss(op="Less", values=[1, np.nan, 2, 3]),
    int32=miss(dtype="int32"),
)
def not_compare(s: Sketch, x: Ref, op: str = "Greater") -> Any:
    """not (x > y) is x <= y, ties included, unless one is NaN."""
    return s.Not(s.op(op, x, s.fed(4, values=2)))


@pattern(
    (3, 4),
    negative_factor=miss(step=("Mul", -2.0)),
    negative_divisor=miss(step=("Div", -2.0)),
    square=miss(step=("Pow", 2.0)),
    absolute=miss(step="Abs"),
    relu=miss(step="Relu", bound=-0.5),
    int_div=miss(dtype="int32", step=("Div", 4), bound=1, values=integers(3, 9)),
    truncated=miss(
        step=("Cast", {"to": type_code("int32")}), bound=1, values=[1.5, 0.5, 2.5, 1.25]
    ),
)
def compare_scaled(s: Sketch, x: Ref, step: Any = ("Mul", 2.0), bound: float = 0.75) -> Any:
    """f(x) > c is x > c', if f rises."""
    return s.Greater(s.chain(x, step), bound)


@pattern(
    (3, 4),
    twice=miss(nots=2),
    thrice=miss(nots=3),
    wide_condition=miss(shape=(4,)),
    two_readers=miss(readers=2),
)
def not_where(s: Sketch, x: Ref, nots: int = 1, readers: int = 1) -> Any:
    """Where(not c, x, y) is Where(c, y, x)."""
    condition = s.chain(s.fed(3, 4, dtype="bool"), *["Not"] * nots)
    return [s.Where(condition, x, s.fed(4)) for _ in range(readers)]


@pattern(
    (3, 4),
    false=miss(condition=False),
    mixed=miss(condition=np.array([True, True, False, True])),
    condition_widens=miss(shape=(4,), condition=np.ones((3, 1), bool)),
    other_widens=miss(shape=(4,), other=(3, 4)),
    same_arms=miss(shape=(4,), condition=None, other=None),
)
def where_constant(s: Sketch, x: Ref, condition: Any = True, other: Any = (4,)) -> Any:
    """A Where with a constant condition, or equal arms, is one of its arms."""
    chosen = s.fed(3, 4, dtype="bool") if condition is None else condition
    return s.Where(chosen, x, x if other is None else s.fed(*other))


@pattern(
    (3, 4),
    less=miss(compare="Less"),
    other_threshold=miss(threshold=1.0),
    other_floor=miss(floor=-1.0),
    at_threshold=miss(threshold=2.0, values=TIES),
    from_threshold=miss(compare="GreaterOrEqual", threshold=2.0, values=TIES),
    nan=miss(values=[1, np.nan, -1, 2]),
)
def where_relu(
    s: Sketch, x: Ref, compare: str = "Greater", threshold: float = 0.0, floor: float = 0.0
) -> Any:
    """Where(x > 0, x, 0) is Relu."""
    return s.Where(s.op(compare, x, threshold), x, floor)


@pattern((3, 4), less=miss(compare="Less"), equal=miss(compare="Equal", values=TIES))
def where_max(s: Sketch, x: Ref, compare: str = "Greater") -> Any:
    """Where(x > y, x, y) is Max."""
    y = s.fed(4, values=[1, -1, 0, 2])
    return s.Where(s.op(compare, x, y), x, y)


@pattern((3, 4), masked_infinity=miss(values=[1, np.inf, np.nan, 2]), ones=miss(other=1.0))
def where_mask(s: Sketch, x: Ref, other: float = 0.0) -> Any:
    """Where(c, x, 0) is x times the mask, unless it hides an infinity."""
    return s.Where(s.fed(4, dtype="bool", values=[1, 0, 0, 1]), x, other)


@pattern(
    (3, 4),
    miss(dtype="bool"),
    **{
        f"{op}_{value}".lower(): miss(op=op, constant=value)
        for op, value in [
            ("And", False),
            ("Or", True),
            ("Or", False),
            ("Xor", True),
            ("Equal", False),
        ]
    },
    widens=miss(shape=(3, 1), constant=np.ones(4, bool)),
    mixed=miss(constant=np.array([True, False, True, True])),
)
def logic_constant(s: Sketch, x: Ref, op: str = "And", constant: Any = True) -> Any:
    """x and true is x."""
    return s.op(op, x, constant)


@pattern((4, 4), miss(dtype="bool"), either=miss(op="Or"), xor=miss(op="Xor"))
def de_morgan(s: Sketch, x: Ref, op: str = "And") -> Any:
    """not x and not y is not (x or y)."""
    return s.op(op, s.Not(x), s.Not(s.fed(4, 4, dtype="bool")))


FRACTIONS = [0.5, -0.75, 2.5, -3.25]
BEYOND_FLOAT = [2**24 + 1, -(2**26) - 3, 2**30 + 65, 7]


@pattern(
    (3, 4),
    same=miss(to=["float32"]),
    via_float16=miss(to=["float16", "float32"], values=[2049, 4099, -8197, 1]),
    via_bfloat16=miss(to=["bfloat16", "float32"], values=[257, 515, -1029, 1]),
    via_int32=miss(to=["int32", "float32"], values=FRACTIONS),
    via_int64_to_float64=miss(to=["int64", "float64"], values=FRACTIONS),
    via_bool=miss(to=["bool", "float32"], values=[0, 0.5, -2, 1]),
    via_int32_to_bool=miss(to=["int32", "bool"], values=FRACTIONS),
    via_bool_to_int32=miss(to=["bool", "int32"], values=FRACTIONS),
    via_uint8=miss(to=["uint8", "float32"], values=[0.5, 200.75, 3.25, 0]),
    via_float16_to_bool=miss(to=["float16", "bool"], values=[1e-10, 1, 0, -1e-12]),
    via_float16_to_int32=miss(to=["float16", "int32"], values=[2049, 4099, -8197, 1]),
    three_steps=miss(to=["float64", "int32", "float64", "float32"], values=FRACTIONS),
    float64_via_float32=miss(dtype="float64", to=["float32", "float64"], values=BEYOND_FLOAT),
    float16_via_float32=miss(dtype="float16", to=["float32", "float16"]),
    float16_via_bfloat16=miss(
        dtype="float16", to=["bfloat16", "float16"], values=[257, 515, -1029, 1]
    ),
    float16_via_int16=miss(dtype="float16", to=["int16", "float16"], values=FRACTIONS),
    int32_via_float32=miss(dtype="int32", to=["float32", "int32"], values=BEYOND_FLOAT),
    int64_via_float64=miss(
        dtype="int64", to=["float64", "int64"], values=[2**53 + 1, 3, -(2**55) - 1, 0]
    ),
    int64_via_int32=miss(dtype="int64", to=["int32", "int64"], values=[2**32 + 5, 2**31, -3, 9]),
    int32_via_int8=miss(dtype="int32", to=["int8", "int32"], values=[200, -129, 5, 256]),
    int32_via_uint8_to_bool=miss(dtype="int32", to=["uint8", "bool"], values=[256, 1, 0, 512]),
    int32_via_uint32=miss(dtype="int32", to=["uint32", "int64"], values=[-1, 5, -200, 0]),
    int8_via_uint8=miss(dtype="int8", to=["uint8", "int32"], values=[-1, 5, -128, 0]),
    uint8_via_int8=miss(dtype="uint8", to=["int8", "float32"], values=[255, 5, 128, 0]),
    int8_via_uint16=miss(dtype="int8", to=["uint16", "int32"], values=[-1, 5, -128, 0]),
    int32_via_bool=miss(dtype="int32", to=["bool", "int32"]),
    uint8_via_bool=miss(dtype="uint8", to=["bool", "uint8"]),
    bool_via_float32=miss(dtype="bool", to=["float32", "bool"]),
)
def cast_chain(s: Sketch, x: Ref, to: Any = ("float64", "float32")) -> Any:
    """Casts in a row merge, unless one of them loses something."""
    for dtype in to:
        x = s.cast(x, dtype)
    return x


@pattern(
    (3, 4),
    int_add=miss(inner="int32", values=FRACTIONS),
    int_div=miss(dtype="int32", inner="float32", outer="float32", op="Div", values=integers(1, 30)),
    widened_product=miss(dtype="int32", inner="int64", outer="int64", op="Mul", values=2**30),
    widened_bytes=miss(dtype="uint8", inner="int32", outer="int32", values=[255, 254, 1, 253]),
    widened_halves=miss(dtype="float16", inner="float32", outer="float32", op="Mul", values=3e4),
    bools_add=miss(dtype="bool", inner="int32", outer="int32"),
)
def cast_around(
    s: Sketch, x: Ref, inner: str = "float64", outer: Any = None, op: str = "Add"
) -> Any:
    """Casts on both sides of an operator go, and it runs in the outer type."""
    y = s.op(op, s.cast(x, inner), s.cast(s.fed(4, values=[3.5, 4.75, 5.5, 7.25]), inner))
    return s.cast(y, outer or x.dtype)


@pattern((3, 4), to_int=miss(like="int32", values=FRACTIONS), same=miss(like="float32"))
def cast_like(s: Sketch, x: Ref, like: str = "float64") -> Any:
    """CastLike becomes Cast, and takes nothing from its second operand but the type."""
    return s.CastLike(x, s.fed(2, dtype=like))


@pattern(
    (3, 4),
    fraction_to_int=miss(value=-2.75, to="int32"),
    fraction_to_bool=miss(value=0.5, to="bool"),
    default_value=miss(value=None),
)
def cast_filled(s: Sketch, x: Ref, value: Any = 2.5, to: str = "float64") -> Any:
    """A Cast folds into the value of ConstantOfShape."""
    fill = None if value is None else np.array([value], "float32")
    return s.Add(x, s.cast(s.cast(s.ConstantOfShape(s.Shape(x), value=fill), to), x.dtype))


@pattern(
    (3, 4),
    miss(values=[0.5, -1.5, 2.5, -0.25]),
    ceil=miss(op="Ceil"),
    half_to_even=miss(op="Round"),
    floor_of_half_more=miss(shift=0.5),
)
def floor_cast(s: Sketch, x: Ref, op: str = "Floor", shift: float | None = None) -> Any:
    """Rounding before a Cast to an integer looks redundant, but Cast truncates."""
    return s.cast(s.op(op, x if shift is None else s.Add(x, shift)), "int32")
