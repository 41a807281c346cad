"""The few primitives of formulas that numpy lacks, or does slowly or inaccurately."""

from math import prod
from typing import Any

import numpy as np

from graphcert.interface import Array

# A minimax fit of atanh(erf(x)) / x in powers of x², for a relative error under 3e-7 in erf.
ERF_COEFFICIENTS = (
    1.128379225730896,
    0.10276926308870316,
    -0.00019236454681959003,
    -0.0006193171138875186,
    8.746801904635504e-05,
    -5.642807082040235e-06,
    1.4053595975838107e-07,
)
ERF_SATURATES = 4.2
_SMALL = 1024
LONG_SUM = 4096
"""The most terms to add one by one in single precision. The error grows with their number."""


def erf(x: Array) -> Any:
    if x.dtype != np.float32:
        from scipy import special  # slow to import

        return special.erf(x)
    x = x.clip(-ERF_SATURATES, ERF_SATURATES)
    square = x * x
    total = square * ERF_COEFFICIENTS[-1]
    for coefficient in ERF_COEFFICIENTS[-2:0:-1]:
        total += coefficient
        total *= square
    total += ERF_COEFFICIENTS[0]
    total *= x
    return np.tanh(total)


def where(condition: Array, a: Any, b: Any) -> Any:
    """`np.where`, which branches and so is several times slower on an irregular condition."""
    if condition.size < _SMALL or np.result_type(a, b) != np.float32:
        return np.where(condition, a, b)
    first, second = (np.asarray(x, np.float32).view(np.int32) for x in (a, b))
    if second.ndim == 0 and second == 0:
        return (first * condition).view(np.float32)
    return ((first ^ second) * condition ^ second).view(np.float32)


def total(x: Array, axes: tuple[int, ...]) -> Any:
    """A sum that keeps its axes, in at least single precision."""
    dtype = x.dtype
    if dtype.kind not in "iu" and dtype != np.float64:
        dtype = np.dtype(np.float32)
        # numpy adds pairwise only along the innermost axis.
        if x.size > LONG_SUM:
            terms = prod(x.shape[a] for a in axes if x.strides[a] != x.itemsize)
            if terms > LONG_SUM:
                return np.add.reduce(x, axes, np.float64, keepdims=True).astype(dtype)
    return np.add.reduce(x, axes, dtype, keepdims=True)


def mean(x: Array, axes: tuple[int, ...]) -> Any:
    return total(x, axes) / prod(x.shape[axis] for axis in axes)


def peak(x: Array, axes: tuple[int, ...]) -> Any:
    return np.maximum.reduce(x, axes, keepdims=True, initial=extreme(x.dtype, highest=False))


def sum_to(x: Array, shape: tuple[int, ...]) -> Any:
    return total(x, broadcast_axes(shape, x.shape)).reshape(shape)


def broadcast_axes(small: tuple[int, ...], large: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of `large` along which `small` repeats."""
    padded = (1,) * (len(large) - len(small)) + small
    return tuple(axis for axis, length in enumerate(large) if padded[axis] != length)


def extreme(dtype: np.dtype[Any], *, highest: bool) -> float:
    """The value that nothing of this type is above, or below."""
    if dtype.kind == "b":
        return highest
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).max if highest else np.iinfo(dtype).min)
    return np.inf if highest else -np.inf
