"""Traces a formula into a list of primitive terms."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from graphcert_ref.ir import Shape
from graphcert_ref.kernels import primitives
from graphcert_ref.ops import registry
from graphcert_ref.ops.functions import Log1p
from graphcert_ref.ops.kinds import Elementwise, broadcast

FLOATS = ("f", "d")
TYPES = {np.dtype(kind): code for kind, code in zip("fd?iq", "fd?iq", strict=True)}
TYPES[np.dtype(np.int64)] = "q"
"""The element types that kernels take, by their letters in `struct`."""

_ON_FLOATS = {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Max", "Min", "Sqrt", "Floor", "Ceil"}
_FROM_LIBM = {"Log", "Pow", "Sin", "Cos"}
_SINGLE_ONLY = {"Exp", "Expm1"}
_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_ON_BOOLEANS = {"And", "Or", "Xor"}


class Declined(Exception):
    """This engine has no code for the work, which is left to numpy."""


class Term(NamedTuple):
    op: str
    type: str
    operands: tuple[int, ...] = ()
    detail: Any = None
    """The position of an "Operand", the text of a "Constant", or the axes of a reduction."""


def _binary(name: str, swapped: bool = False) -> Callable[["Traced", Any], "Traced"]:
    return lambda x, y: x.m.primitive(name, *((y, x) if swapped else (x, y)))


class Traced:
    __array_ufunc__ = None

    def __init__(self, m: "Tracer", index: int, shape: Shape) -> None:
        self.m, self.index, self.shape = m, index, shape
        self.type = m.terms[index].type

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.type)

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__, __pow__ = _binary("And"), _binary("Or"), _binary("Pow")

    def __neg__(self) -> "Traced":
        return self.m.primitive("Neg", self)

    def __invert__(self) -> "Traced":
        return self.m.Not(self)


class Tracer:
    """The namespace that formulas see. Equal terms are made once. Axes count from the end."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self._indices: dict[Term, int] = {}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        cls = registry.classes().get(name)
        if cls is not None and issubclass(cls, Elementwise) and cls.ufunc is None:
            return lambda *operands, **fields: cls(**fields).formula(self, *operands)
        return partial(self.primitive, name)

    def operand(self, position: int, dtype: np.dtype[Any], shape: Shape) -> Traced:
        return self._term(Term("Operand", code_of(dtype), (), position), shape)

    def typed(self, x: Any, type: str) -> Traced:
        if not isinstance(x, Traced):
            return self._term(Term("Constant", type, (), repr(float(x))), ())
        if x.type == type:
            return x
        if x.type in FLOATS and type in "iq":
            raise Declined  # out of range, LLVM leaves the whole kernel undefined
        return self._term(Term("Cast", type, (x.index,)), x.shape)

    def primitive(self, name: str, *given: Any) -> Traced:
        type = _common_type(given)
        if name in _COMPARISONS and type != "?":
            return self._apply(name, "?", [self.typed(x, type) for x in given])
        known = {"f": _SINGLE_ONLY | _ON_FLOATS | _FROM_LIBM, "d": _ON_FLOATS | _FROM_LIBM}
        if name not in (_ON_BOOLEANS if type == "?" else known.get(type, ())):
            raise Declined
        return self._apply(name, type, [self.typed(x, type) for x in given])

    def Where(self, condition: Traced, a: Any, b: Any) -> Traced:
        type = _common_type((a, b))
        return self._apply("Where", type, [condition, self.typed(a, type), self.typed(b, type)])

    def Cast(self, x: Traced, to: np.dtype[Any]) -> Traced:
        return self.typed(x, code_of(to))

    def Sum(self, a: Traced, b: Traced) -> Traced:
        return a + b

    def Not(self, x: Traced) -> Traced:
        return self.primitive("Xor", x, 1)

    def IsNaN(self, x: Traced) -> Traced:
        return ~self.primitive("Equal", x, x)

    def Reciprocal(self, x: Traced) -> Traced:
        return 1 / x

    def Sign(self, x: Traced) -> Traced:
        return self.Where(x > 0, 1, self.Where(x < 0, -1, self.primitive("Abs", x)))

    def Tanh(self, x: Traced) -> Traced:
        growth = self.primitive("Expm1", self._clip(x, 10) * 2)
        return growth / (growth + 2)

    def Log1p(self: Any, x: Any) -> Any:
        return Log1p().expand(self, x)

    def Erf(self, x: Traced) -> Traced:
        x = self._clip(x, primitives.ERF_SATURATES)
        return self.Tanh(
            self._apply("Polynomial", x.type, [x * x], primitives.ERF_COEFFICIENTS) * x
        )

    def ReduceSum(self, x: Traced, axes: Sequence[int]) -> Traced:
        return self._reduce("ReduceSum", x, axes)

    def ReduceMax(self, x: Traced, axes: Sequence[int]) -> Traced:
        return self._reduce("ReduceMax", x, axes)

    def ReduceMean(self, x: Traced, axes: Sequence[int]) -> Traced:
        return self.ReduceSum(x, axes) / prod(x.shape[axis] for axis in axes)

    def SumTo(self, x: Traced, shape: Shape) -> Traced:
        return Traced(
            self, self.ReduceSum(x, primitives.broadcast_axes(shape, x.shape)).index, shape
        )

    def _clip(self, x: Traced, limit: float) -> Traced:
        return self.primitive("Min", self.primitive("Max", x, -limit), limit)

    def _reduce(self, name: str, x: Traced, axes: Sequence[int]) -> Traced:
        if x.type not in FLOATS:
            raise Declined
        long = tuple(axis - len(x.shape) for axis in sorted(axes) if x.shape[axis] > 1)
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return self._term(Term(name, x.type, (x.index,), long), shape) if long else x

    def _apply(self, name: str, type: str, operands: list[Traced], detail: Any = None) -> Traced:
        term = Term(name, type, tuple(x.index for x in operands), detail)
        return self._term(term, broadcast(*(x.shape for x in operands)))

    def _term(self, term: Term, shape: Shape) -> Traced:
        if term not in self._indices:
            self._indices[term] = len(self.terms)
            self.terms.append(term)
        return Traced(self, self._indices[term], shape)


def code_of(dtype: np.dtype[Any]) -> str:
    if dtype not in TYPES:
        raise Declined
    return TYPES[dtype]


def _common_type(operands: Sequence[Any]) -> str:
    """A lone float64, such as a learning rate, gives way to float32 as a Python number does."""
    traced = [x for x in operands if isinstance(x, Traced)]
    types = {x.type for x in traced}
    if types == {"f", "d"} and all(not x.shape for x in traced if x.type == "d"):
        return "f"
    if len(types) != 1:
        raise Declined
    return types.pop()
