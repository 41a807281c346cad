"""The table of translations, and those of arithmetic.

A translation takes a `Call`, then the node's operands by position and its attributes by keyword.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from graphcert.adapters.translation.framework import Framework, Tensor, require_dtype
from graphcert.cases.data import is_float
from graphcert.interface import Unsupported

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    f: Framework
    opset: int
    results: int

    def scalar(self, value: float, like: Tensor) -> Tensor:
        return self.f.tensor(np.asarray(value, self.f.dtype(like)))

    def is_float(self, x: Tensor) -> bool:
        return is_float(self.f.dtype(x))


@dataclass(frozen=True)
class Translation:
    function: Callable[..., Any]
    static: Collection[int]
    """The operands that it needs as Python numbers and lists."""


TRANSLATIONS: dict[str, Translation] = {}


def op(op_type: str, static: Collection[int] = ()) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        TRANSLATIONS[op_type] = Translation(function, static)
        return function

    return register


def _direct(namespace: str, name: str) -> Callable[..., Tensor]:
    return lambda c, *operands: getattr(getattr(c.f, namespace), name)(*operands)


def _folded(name: str) -> Callable[..., Tensor]:
    return lambda c, *operands: reduce(getattr(c.f.xp, name), operands)


_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Greater IsNaN Less
    Log MatMul Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh Where"""
_OTHER_NAME = {
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Sub": "subtract",
    "Xor": "logical_xor",
}
for _op, _name in ({name: name.lower() for name in _SAME_NAME.split()} | _OTHER_NAME).items():
    op(_op)(_direct("xp", _name))
for _op in ("Relu", "Sigmoid", "Softplus"):
    op(_op)(_direct("nn", _op.lower()))
for _op, _name in {"Sum": "add", "Max": "maximum", "Min": "minimum"}.items():
    op(_op)(_folded(_name))

op("Identity")(lambda c, x: x[...])
op("Equal")(lambda c, a, b: a == b)
op("Erf")(lambda c, x: c.f.erf(x))
op("Mean")(lambda c, *xs: reduce(c.f.xp.add, xs) / len(xs))
op("Div")(lambda c, a, b: a / b if c.is_float(a) else c.f.quotient(a, b))
op("Mod")(lambda c, a, b, fmod=0: (c.f.xp.fmod if fmod else c.f.xp.remainder)(a, b))
op("Einsum")(lambda c, *xs, equation: c.f.xp.einsum(equation, *xs))
op("Gelu")(lambda c, x, approximate="none": c.f.gelu(x, approximate == "tanh"))
op("LeakyRelu")(lambda c, x, alpha=0.01: c.f.nn.leaky_relu(x, alpha))
op("Elu")(lambda c, x, alpha=1.0: c.f.nn.elu(x, alpha))
op("Celu")(lambda c, x, alpha=1.0: c.f.nn.celu(x, alpha))
op("Selu")(lambda c, x, alpha=1.6732632, gamma=1.050701: gamma * c.f.nn.elu(x, alpha))
op("PRelu")(lambda c, x, slope: c.f.xp.where(x < 0, x * slope, x))
op("Softsign")(lambda c, x: x / (1 + abs(x)))
op("Mish")(lambda c, x: c.f.nn.mish(x))
op("HardSigmoid")(lambda c, x, alpha=0.2, beta=0.5: c.f.xp.clip(alpha * x + beta, 0, 1))
op("HardSwish")(lambda c, x: x * c.f.xp.clip(x / 6 + 0.5, 0, 1))
op("ThresholdedRelu")(lambda c, x, alpha=1.0: c.f.xp.where(x > alpha, x, 0))
op("CastLike")(lambda c, x, like, saturate=1: c.f.cast(x, c.f.dtype(like)))


@op("Cast")
def _cast(c: Call, x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    return c.f.cast(x, require_dtype(helper.tensor_dtype_to_np_dtype(to)))


@op("Pow")
def _pow(c: Call, x: Tensor, y: Tensor) -> Tensor:
    if c.is_float(x):
        return x ** c.f.cast(y, c.f.dtype(x))
    return c.f.cast(x**y, c.f.dtype(x))


@op("Clip")
def _clip(c: Call, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return x[...] if min is None and max is None else c.f.xp.clip(x, min, max)


@op("Gemm")
def _gemm(
    c: Call,
    a: Tensor,
    b: Tensor,
    bias: Tensor = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = (a.T if transA else a) @ (b.T if transB else b)
    y = y if alpha == 1 else alpha * y
    if bias is not None and beta != 0:
        y = y + (bias if beta == 1 else beta * bias)
    return c.f.cast(y, c.f.dtype(a))


def _softmax(name: str) -> Callable[..., Tensor]:
    def translate(c: Call, x: Tensor, *, axis: int | None = None) -> Tensor:
        function = getattr(c.f.nn, name)
        if c.opset >= 13:
            return function(x, -1 if axis is None else axis)
        at = 1 if axis is None else axis
        return function(x.reshape(prod(x.shape[:at]), prod(x.shape[at:])), 1).reshape(x.shape)

    return translate


op("Softmax")(_softmax("softmax"))
op("LogSoftmax")(_softmax("log_softmax"))


def _reduction(function: Callable[..., Tensor], takes_empty: bool) -> Callable[..., Tensor]:
    def translate(
        c: Call, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if not takes_empty and 0 in x.shape:
            raise Unsupported("the translation cannot take the extreme or mean of an empty tensor")
        if not axes and (noop_with_empty_axes or not x.ndim):
            x, axes, keepdims = x[None], [0], 0
        over = {"axis": tuple(axes or range(x.ndim)), "keepdims": bool(keepdims)}
        return c.f.cast(function(c.f.xp, x, over), c.f.dtype(x))

    return translate


_SUMS: dict[str, Callable[..., Tensor]] = {
    "Sum": lambda xp, x, over: xp.sum(x, **over),
    "L1": lambda xp, x, over: xp.sum(abs(x), **over),
    "L2": lambda xp, x, over: xp.sqrt(xp.sum(x * x, **over)),
    "SumSquare": lambda xp, x, over: xp.sum(x * x, **over),
    "LogSum": lambda xp, x, over: xp.log(xp.sum(x, **over)),
}
_OTHER_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "Max": lambda xp, x, over: xp.amax(x, **over),
    "Min": lambda xp, x, over: xp.amin(x, **over),
    "Mean": lambda xp, x, over: xp.mean(x if "float" in str(x.dtype) else x * 1.0, **over),
}
for _name, _function in (_SUMS | _OTHER_REDUCTIONS).items():
    op(f"Reduce{_name}", static=[1])(_reduction(_function, _name in _SUMS))


def _arg(name: str) -> Callable[..., Tensor]:
    def translate(
        c: Call, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        seen = c.f.xp.flip(x, (axis,)) if select_last_index else x
        found = getattr(c.f.xp, name)(seen, axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found

    return translate


op("ArgMax")(_arg("argmax"))
op("ArgMin")(_arg("argmin"))
