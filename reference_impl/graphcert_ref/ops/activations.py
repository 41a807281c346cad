"""Activation functions, in forms that neither overflow nor cancel."""

from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ops.definition import Results
from graphcert_ref.ops.emitter import Emitter
from graphcert_ref.ops.functions import Function, ResultFunction
from graphcert_ref.ops.kinds import one_of
from graphcert_ref.ops.registry import op
from graphcert_ref.ops.source import Source


@op("Relu")
class Relu(ResultFunction, frozen=True):
    def formula(self, m: Any, x: Any) -> Any:
        return m.Max(x, 0)

    def run(self, x: Array, *, out: Array) -> None:
        np.maximum(x, 0, out=out)

    def backward(self, m: Any, dy: Any, y: Any) -> Any:
        return m.Where(y > 0, dy, 0)


@op("LeakyRelu")
class LeakyRelu(Function, frozen=True):
    alpha: float = 0.01

    @property
    def reads_result(self) -> bool:
        return self.alpha >= 0

    def formula(self, m: Any, x: Any) -> Any:
        return m.Where(x < 0, x * self.alpha, x)

    def backward(self, m: Any, dy: Any, either: Any) -> Any:
        return m.Where(either > 0, dy, dy * self.alpha)


@op("ThresholdedRelu")
class ThresholdedRelu(Function, frozen=True):
    alpha: float = 1.0

    def formula(self, m: Any, x: Any) -> Any:
        return m.Where(x > self.alpha, x, 0)

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return m.Where(x > self.alpha, dy, 0)


@op("Shrink")
class Shrink(Function, frozen=True):
    bias: float
    lambd: float

    def formula(self, m: Any, x: Any) -> Any:
        return m.Where(x < -self.lambd, x + self.bias, m.Where(x > self.lambd, x - self.bias, 0))

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return m.Where(m.Abs(x) > self.lambd, dy, 0)


@op("Sigmoid")
class Sigmoid(ResultFunction, frozen=True):
    def formula(self, m: Any, x: Any) -> Any:
        return 1 / (1 + m.Exp(-x))

    def backward(self, m: Any, dy: Any, y: Any) -> Any:
        return dy * y * (1 - y)


@op("HardSigmoid")
class HardSigmoid(ResultFunction, frozen=True):
    alpha: float = 0.2
    beta: float = 0.5

    def formula(self, m: Any, x: Any) -> Any:
        return m.Min(m.Max(x * self.alpha + self.beta, 0), 1)

    def backward(self, m: Any, dy: Any, y: Any) -> Any:
        return m.Where((y > 0) & (y < 1), dy * self.alpha, 0)


@op("HardSwish")
class HardSwish(Function, frozen=True):
    def formula(self, m: Any, x: Any) -> Any:
        return x * m.HardSigmoid(x, alpha=1 / 6, beta=0.5)

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return m.Where(x < 3, m.Where(x > -3, dy * (x / 3 + 0.5), 0), dy)


@op("Swish")
class Swish(Function, frozen=True):
    alpha: float = 1.0
    standard = False

    def formula(self, m: Any, x: Any) -> Any:
        return x * m.Sigmoid(x * self.alpha)

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        scaled = x * self.alpha
        gate = m.Sigmoid(scaled)
        return dy * gate * (1 + scaled * (1 - gate))


@op("Elu")
class Elu(Function, frozen=True):
    alpha: float = 1.0

    def formula(self, m: Any, x: Any) -> Any:
        return m.Where(x < 0, m.Expm1(x) * self.alpha, x)

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return m.Where(x > 0, dy, dy * self.alpha * m.Exp(x))


@op("Selu")
class Selu(Function, frozen=True):
    alpha: float
    gamma: float

    def formula(self, m: Any, x: Any) -> Any:
        return m.Elu(x, alpha=self.alpha) * self.gamma

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return Elu(self.alpha).backward(m, dy * self.gamma, x)


@op("Celu")
class Celu(Function, frozen=True):
    alpha: float

    def formula(self, m: Any, x: Any) -> Any:
        return m.Max(x, 0) + m.Min(m.Expm1(x / self.alpha) * self.alpha, 0)

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return m.Where(x > 0, dy, dy * m.Exp(x / self.alpha))


@op("Softplus")
class Softplus(Function, frozen=True):
    def formula(self, m: Any, x: Any) -> Any:
        return m.Max(x, 0) + m.Log1p(m.Exp(-m.Abs(x)))

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy * m.Sigmoid(x)


@op("Softsign")
class Softsign(Function, frozen=True):
    def formula(self, m: Any, x: Any) -> Any:
        return x / (1 + m.Abs(x))

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        divisor = 1 + m.Abs(x)
        return dy / divisor / divisor


@op("Mish")
class Mish(Function, frozen=True):
    def formula(self, m: Any, x: Any) -> Any:
        return x * m.Tanh(m.Softplus(x))

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        gate = m.Tanh(m.Softplus(x))
        return dy * (gate + x * (1 - gate * gate) * m.Sigmoid(x))


@op("Gelu")
class Gelu(Function, frozen=True):
    standard = False

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        return g(one_of(source, "approximate", {"none": cls(), "tanh": TanhGelu()}), source[0])

    def formula(self, m: Any, x: Any) -> Any:
        return x * self._below(m, x)

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        density = m.Exp(x * x * -0.5) * (2 * np.pi) ** -0.5
        return dy * (self._below(m, x) + x * density)

    def _below(self, m: Any, x: Any) -> Any:
        return m.Erf(x * 0.5**0.5) * 0.5 + 0.5


_LINEAR = (2 / np.pi) ** 0.5
_CUBIC = 0.044715 * _LINEAR


@op()
class TanhGelu(Function, frozen=True):
    shown_as = "Gelu"
    standard = False

    def formula(self, m: Any, x: Any) -> Any:
        return x * self._gate(m, x)

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        gate = self._gate(m, x)
        return dy * (gate + gate * (1 - gate) * x * (x * x * (6 * _CUBIC) + 2 * _LINEAR))

    def _gate(self, m: Any, x: Any) -> Any:
        return m.Tanh(x * (x * x * _CUBIC + _LINEAR)) * 0.5 + 0.5
