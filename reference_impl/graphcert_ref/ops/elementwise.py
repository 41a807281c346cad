"""Elementwise ops."""

from typing import Any

import numpy as np

from graphcert_ref.ops.definition import Results
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import Elementwise
from graphcert_ref.ops.registry import op


@op("Add")
class Add(Elementwise, frozen=True):
    ufunc = np.add

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Results:
        return dy, dy


@op("Relu")
class Relu(Elementwise, frozen=True):
    def formula(self, m: Any, x: Any) -> Any:
        return m.Where(x < 0, 0, x)

    def vjp(self, g: Emitter, dy: Tensor, y: Tensor, x: Tensor) -> Results:
        return g(ReluGrad(), dy, y)


@op()
class ReluGrad(Elementwise, frozen=True):
    standard = False

    def formula(self, m: Any, dy: Any, y: Any) -> Any:
        return m.Where(y > 0, dy, 0)
