"""The two kinds of work that larger kernels are made of.

A kernel that is written against a machine runs at once on numpy, and can be recorded by the JIT
engine. It must therefore choose its steps from shapes alone, and never look at the numbers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcert.interface import Array

_MOST_ROWS = 4096


def matmul(a: Array, b: Array, *, out: Array) -> None:
    """Threaded BLAS copies all the rows into a buffer that no plan counts, so it gets bands."""
    if min(a.ndim, b.ndim) < 2 or a.shape[-2] <= _MOST_ROWS:
        np.matmul(a, b, out=out)
        return
    for top in range(0, a.shape[-2], _MOST_ROWS):
        band = slice(top, top + _MOST_ROWS)
        np.matmul(a[..., band, :], b, out=out[..., band, :])


def same(m: Any, x: Any) -> Any:
    return x


def zero(m: Any) -> Any:
    return 0


def plus(m: Any, a: Any, b: Any) -> Any:
    return a + b


class Machine:
    """Does each piece of work at once. `math` is the namespace that formulas see."""

    def __init__(self, math: Any) -> None:
        self._math = math

    def apply(self, formula: Callable[..., Any], out: Array, *operands: Array) -> None:
        """`out = formula(m, *operands)`, element by element. An operand may be `out` itself."""
        if formula is plus:
            np.add(operands[0], operands[1], out=out)
        else:
            out[...] = formula(self._math, *operands)

    def multiply(self, a: Array, b: Array, out: Array, spare: Array | None = None) -> None:
        """`out = a @ b`. Given `spare`, an array like `out` to work in, it adds to `out`."""
        # numpy does not hand outer products to BLAS.
        product = np.multiply if a.shape[-1] == 1 else matmul
        product(a, b, out=out if spare is None else spare)
        if spare is not None:
            out += spare

    def reshape(self, array: Array, shape: Sequence[int]) -> Array:
        """A view if there is one. The copy that it otherwise makes cannot be recorded."""
        return array.reshape(shape)
