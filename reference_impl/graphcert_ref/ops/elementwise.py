"""Arithmetic on several operands, with broadcasting."""

import functools
import operator
from typing import Any, ClassVar

import numpy as np
from onnx import helper

from graphcert.interface import Array
from graphcert_ref.ir import Node, Value
from graphcert_ref.kernels import primitives
from graphcert_ref.kernels.blocks import FLOATS
from graphcert_ref.ops.definition import Results, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import Elementwise, cast, common_dtype
from graphcert_ref.ops.registry import CUSTOM_DOMAIN, op
from graphcert_ref.ops.source import Declined, Source


@op("Add")
class Add(Elementwise, frozen=True):
    ufunc = np.add

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Results:
        return dy, dy


@op("Sub")
class Sub(Elementwise, frozen=True):
    ufunc = np.subtract

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Results:
        return dy, -dy.sum_to(b.shape)


@op("Mul")
class Mul(Elementwise, frozen=True):
    ufunc = np.multiply

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Results:
        return dy * b, dy * a


@op("Div")
class Div(Elementwise, frozen=True):
    ufunc = np.divide

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        return g(IntegerDiv() if source[0].dtype.kind in "iu" else cls(), source[0], source[1])

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Results:
        da = dy / b
        return da, -(da * y).sum_to(b.shape)


def truncated_quotient(a: Array, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


@op()
class IntegerDiv(Elementwise, frozen=True):
    shown_as = "Div"
    ufunc = truncated_quotient


@op("Mod")
class Mod(Elementwise, frozen=True):
    """The remainder with the sign of the divisor."""

    ufunc: ClassVar[np.ufunc] = np.mod

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        return g(Fmod() if source.attributes["fmod"] else cls(), source[0], source[1])

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Results:
        return dy, dy * g.Round((y - a) / b)

    def expand(self, g: Emitter, *inputs: Tensor) -> Results | None:
        a, b = inputs
        if type(self) is Fmod or a.dtype not in FLOATS:
            return None
        rest = g.Fmod(a, b)
        return g.Where(g.Sign(rest) * g.Sign(b) < 0, rest + b, rest)


@op()
class Fmod(Mod, frozen=True):
    """The remainder with the sign of the dividend."""

    shown_as = "Mod"
    ufunc = np.fmod

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        return w.node("Mod", *inputs, fmod=1)


def _power(base: Array, exponent: Any) -> Any:
    if base.dtype.kind in "iu" and np.result_type(exponent).kind in "iu":
        # numpy refuses negative powers of integers; all but those of 1 and -1 truncate to zero.
        powers = np.power(base, np.abs(exponent).astype(base.dtype))
        return np.where((exponent < 0) & (np.abs(base) != 1), 0, powers)
    return np.power(base, exponent)


@op("Pow")
class Pow(Elementwise, frozen=True):
    ufunc = _power

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        base, exponent = source[0], source[1]
        known = exponent.constant
        if known is not None and known.size == 1 and known.ndim <= base.ndim:
            power = float(known.item())
            if base.dtype in FLOATS and power in (2, 3, 4):
                return g(WholePower(int(power)), base)
        return g(cls(), base, exponent)

    def result_dtype(self, *inputs: Value) -> np.dtype[Any]:
        return inputs[0].dtype

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Results:
        power = cast(b, a.dtype)
        slope = g.Where(g.Equal(power, 0), 0, power * a ** (power - 1))
        growth = g.Where(g.Equal(a, 0), 0, y * g.Log(a))
        return dy * slope, cast(dy * growth, b.dtype) if b.dtype in FLOATS else None


@op()
class WholePower(Elementwise, frozen=True):
    """A small constant power, for which multiplying is far quicker than `pow`."""

    exponent: int
    shown_as = "Pow"
    standard = False

    def formula(self, m: Any, x: Any) -> Any:
        return functools.reduce(operator.mul, [x] * self.exponent)

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, x: Tensor) -> Results:
        lower = x if self.exponent == 2 else g(WholePower(self.exponent - 1), x)
        return dy * self.exponent * lower


@op("Scale", domain=CUSTOM_DOMAIN)
class Scale(Elementwise, frozen=True):
    factor: float
    standard = False

    def formula(self, m: Any, x: Any) -> Any:
        return x * self.factor

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, x: Tensor) -> Results:
        return g(self, dy)

    def is_identity(self, node: Node) -> bool:
        return self.factor == 1


class Variadic(Elementwise, frozen=True):
    """A binary `ufunc`, folded over any number of operands."""

    def formula(self, m: Any, *operands: Any) -> Any:
        return functools.reduce(getattr(m, type(self).__name__), operands)

    def is_identity(self, node: Node) -> bool:
        return len(node.inputs) == 1


@op("Sum")
class Sum(Variadic, frozen=True):
    ufunc = np.add

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, *terms: Tensor) -> Results:
        return [dy] * len(terms)


@op("Mean")
class Mean(Variadic, frozen=True):
    def formula(self, m: Any, *operands: Any) -> Any:
        return functools.reduce(operator.add, operands) / len(operands)

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, *terms: Tensor) -> Results:
        return [dy / len(terms)] * len(terms)


@op("Max")
class Max(Variadic, frozen=True):
    ufunc: ClassVar[np.ufunc] = np.maximum

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, *operands: Tensor) -> Results:
        return [g(MaxGrad(type(self).__name__, at), dy, *operands) for at in range(len(operands))]


@op("Min")
class Min(Max, frozen=True):
    ufunc = np.minimum


@op()
class MaxGrad(Elementwise, frozen=True):
    """One node that finds the winners anew, as an operand's reruns may differ in a last bit."""

    extreme: str
    position: int
    standard = False

    def formula(self, m: Any, dy: Any, *operands: Any) -> Any:
        best = functools.reduce(getattr(m, self.extreme), operands)
        wins = [m.Equal(x, best) for x in operands]
        count = functools.reduce(operator.add, (m.Cast(won, to=dy.dtype) for won in wins))
        return m.Where(wins[self.position], dy / count, 0)


@op("Clip")
class Clip(Elementwise, frozen=True):
    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x = source[0]
        bounds = []
        for position, name in enumerate(("min", "max"), 1):
            default = source.attributes.get(
                name, primitives.extreme(x.dtype, highest=name == "max")
            )
            with np.errstate(over="ignore"):
                bounds.append(source.optional(position) or g.constant(default, x.dtype))
        return g(cls(), x, *(bound.reshape(()) for bound in bounds))

    def formula(self, m: Any, x: Any, low: Any, high: Any) -> Any:
        return m.Min(m.Max(x, low), high)

    def vjp(
        self, g: Emitter, dy: Tensor, y: Tensor, x: Tensor, low: Tensor, high: Tensor
    ) -> Results:
        is_relu6 = low.constant == 0 and high.constant == 6
        return (
            g(ClipGrad(at_bounds=not is_relu6), dy, x, low, high),
            g.Where((x < low) & (low <= high), dy, 0),
            g.Where((x > high) | (low > high), dy, 0),
        )


@op()
class ClipGrad(Elementwise, frozen=True):
    """At a bound, PyTorch's clamp passes the gradient on and its ReLU6 does not. Padding and dead
    channels give exact zeros, so the choice shows in the weights."""

    at_bounds: bool
    standard = False

    def formula(self, m: Any, dy: Any, x: Any, low: Any, high: Any) -> Any:
        inside = (x >= low) & (x <= high) if self.at_bounds else (x > low) & (x < high)
        return m.Where(inside, dy, 0)


@op("PRelu")
class PRelu(Elementwise, frozen=True):
    def formula(self, m: Any, x: Any, slope: Any) -> Any:
        return m.Where(x < 0, x * slope, x)

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, x: Tensor, slope: Tensor) -> Results:
        return g.Where(x > 0, dy, dy * slope), dy * g.Min(x, 0)


@op("Where")
class Where(Elementwise, frozen=True):
    ufunc = primitives.where

    def result_dtype(self, *inputs: Value) -> np.dtype[Any]:
        return common_dtype(*inputs[1:])

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, mask: Tensor, a: Tensor, b: Tensor) -> Results:
        return None, g.Where(mask, dy, 0), g.Where(mask, 0, dy)

    def expand(self, g: Emitter, *inputs: Tensor) -> Results | None:
        mask, a, b = inputs
        # Few engines can select between booleans.
        return (mask & a) | (~mask & b) if a.dtype == bool else None


@op("Cast", "CastLike")
class Cast(Elementwise, frozen=True):
    to: np.dtype[Any]

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        like = source.optional(1)
        to = like.dtype if like else helper.tensor_dtype_to_np_dtype(source.attributes["to"])
        if not (is_ordinary(to) and is_ordinary(source[0].dtype)):
            raise Declined
        return g(cls(to), source[0])

    def result_dtype(self, *inputs: Value) -> np.dtype[Any]:
        return self.to

    def formula(self, m: Any, x: Any) -> Any:
        return m.Cast(x, to=self.to)

    def run(self, x: Array, *, out: Array) -> None:
        out[...] = x

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, x: Tensor) -> Results:
        return g(Cast(x.dtype), dy)

    def is_identity(self, node: Node) -> bool:
        return self.to == node.inputs[0].dtype

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        return w.node("Cast", *inputs, to=helper.np_dtype_to_tensor_dtype(self.to))


def is_ordinary(dtype: np.dtype[Any]) -> bool:
    """False for strings, and for the types of under 16 bits, which round by rules of their own."""
    return dtype.kind in "biu" or dtype in FLOATS
