"""Mathematical functions of one operand."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.kernels import primitives
from graphcert_ref.ops.definition import Kernel, Results, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import Elementwise
from graphcert_ref.ops.registry import op


class Function(Elementwise, frozen=True):
    """Its gradient is one op, which reads either the operand or the result."""

    @property
    def reads_result(self) -> bool:
        """Better where it is possible: the next op often keeps the result anyway."""
        return False

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        """`backward(self, m, dy, x or y)`: the formula of the gradient."""
        raise NotImplementedError(f"{self.name} has no derivative")

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, x: Tensor) -> Results:
        return g(Derivative(self), dy, y if self.reads_result else x)


class ResultFunction(Function, frozen=True):
    @property
    def reads_result(self) -> bool:
        return True


@op()
class Derivative(Elementwise, frozen=True):
    of: Function
    standard = False

    @property
    def name(self) -> str:
        return f"{self.of.name}Grad"

    def attributes(self) -> dict[str, Any]:
        return self.of.attributes()

    def formula(self, m: Any, dy: Any, saved: Any) -> Any:
        return self.of.backward(m, dy, saved)


@op("Neg")
class Neg(Elementwise, frozen=True):
    ufunc = np.negative

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array], scratch: Array) -> Kernel:
        # In numpy 2.4, `negative` gives wrong values for some pairs of strides.
        return functools.partial(np.multiply, inputs[0], -1, out=outputs[0], casting="unsafe")

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, x: Tensor) -> Results:
        return -dy


@op("Abs")
class Abs(Function, frozen=True):
    ufunc = np.absolute

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy * m.Sign(x)


@op("Reciprocal")
class Reciprocal(ResultFunction, frozen=True):
    ufunc = np.reciprocal

    def backward(self, m: Any, dy: Any, y: Any) -> Any:
        return -dy * y * y


@op("Sqrt")
class Sqrt(ResultFunction, frozen=True):
    ufunc = np.sqrt

    def backward(self, m: Any, dy: Any, y: Any) -> Any:
        return dy / (2 * y)


@op("Exp")
class Exp(ResultFunction, frozen=True):
    ufunc = np.exp

    def backward(self, m: Any, dy: Any, y: Any) -> Any:
        return dy * y


@op("Log")
class Log(Function, frozen=True):
    ufunc = np.log

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy / x


@op("Expm1")
class Expm1(Function, frozen=True):
    ufunc = np.expm1

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy * m.Exp(x)

    def expand(self, g: Emitter, *inputs: Tensor) -> Results:
        (x,) = inputs
        half = g.Tanh(x / 2)
        return g.Where(g.Abs(x) < 1, 2 * half / (1 - half), g.Exp(x) - 1)


@op("Log1p")
class Log1p(Function, frozen=True):
    ufunc = np.log1p

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy / (1 + x)

    def expand(self, g: Emitter, *inputs: Tensor) -> Results:
        (x,) = inputs
        # The second term restores what rounding `1 + x` lost.
        rounded = 1 + x
        return g.Log(rounded) + g.Where(g.Abs(x) < 0.5, (x - (rounded - 1)) / rounded, 0)


@op("Sin")
class Sin(Function, frozen=True):
    ufunc = np.sin

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy * m.Cos(x)


@op("Cos")
class Cos(Function, frozen=True):
    ufunc = np.cos

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return -dy * m.Sin(x)


@op("Tan")
class Tan(ResultFunction, frozen=True):
    ufunc = np.tan

    def backward(self, m: Any, dy: Any, y: Any) -> Any:
        return dy * (1 + y * y)


@op("Asin")
class Asin(Function, frozen=True):
    ufunc = np.arcsin

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy / m.Sqrt((1 - x) * (1 + x))


@op("Acos")
class Acos(Function, frozen=True):
    ufunc = np.arccos

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return -dy / m.Sqrt((1 - x) * (1 + x))


@op("Atan")
class Atan(Function, frozen=True):
    ufunc = np.arctan

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy / (1 + x * x)


@op("Sinh")
class Sinh(Function, frozen=True):
    ufunc = np.sinh

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy * m.Cosh(x)


@op("Cosh")
class Cosh(Function, frozen=True):
    ufunc = np.cosh

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy * m.Sinh(x)


@op("Tanh")
class Tanh(ResultFunction, frozen=True):
    ufunc = np.tanh

    def backward(self, m: Any, dy: Any, y: Any) -> Any:
        return dy * (1 - y * y)


@op("Asinh")
class Asinh(Function, frozen=True):
    ufunc = np.arcsinh

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy / m.Sqrt(x * x + 1)


@op("Acosh")
class Acosh(Function, frozen=True):
    ufunc = np.arccosh

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy / m.Sqrt((x - 1) * (x + 1))


@op("Atanh")
class Atanh(Function, frozen=True):
    ufunc = np.arctanh

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy / ((1 - x) * (1 + x))


@op("Erf")
class Erf(Function, frozen=True):
    ufunc = primitives.erf

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy * (2 / np.pi**0.5) * m.Exp(-x * x)


class Staircase(Elementwise, frozen=True):
    traits = Trait.ELEMENTWISE | Trait.NO_GRADIENT


@op("Sign")
class Sign(Staircase, frozen=True):
    ufunc = np.sign


@op("Floor")
class Floor(Staircase, frozen=True):
    ufunc = np.floor


@op("Ceil")
class Ceil(Staircase, frozen=True):
    ufunc = np.ceil


@op("Round")
class Round(Staircase, frozen=True):
    ufunc = np.rint
