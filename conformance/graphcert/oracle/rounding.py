"""How far one rounding may move a result. docs/spec/values.md gives the reasons."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from graphcert.interface import Array

DType = np.dtype[Any]
_SINGLE = 2.0**-24
_DIFFERENCE_ERROR = 2.0**-33  # slopes come from central differences, which are no better


@cache
def _draws() -> Array:
    rng = np.random.default_rng(0)
    return np.asarray(rng.uniform(0.5, 1, 65_521) * rng.choice([-1, 1], 65_521))


@cache
def unit_roundoff(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps) / 2


@cache
def limits(dtype: DType) -> tuple[float, float]:
    """The smallest normal number, and the largest finite one."""
    info = ml_dtypes.finfo(dtype)
    return float(info.smallest_normal), float(info.max)


def amplitude(unit: float) -> float:
    """The size of a perturbation. Half types get less room, or nothing could fail in them."""
    return unit * (8 if unit <= _SINGLE else 1.5)


class Sample:
    """One evaluation: exact if `side` is 0, else perturbed. Sides 1 and -1 mirror each other."""

    def __init__(
        self, side: int = 0, seed: int = 0, precision: DType | None = None, smooth: bool = False
    ) -> None:
        self.side = side
        self.smooth = smooth
        """Casts between floats do not round, so that differences can be taken through them."""
        self.least_unit = 0.0 if precision is None else unit_roundoff(precision)
        self._cursor = seed * 20_011
        self._roundings: dict[tuple[DType, bool], Rounding] = {}

    def rounding(self, dtype: DType, backward: bool = False) -> "Rounding":
        if (dtype, backward) not in self._roundings:
            unit = max(unit_roundoff(dtype), self.least_unit, backward * _DIFFERENCE_ERROR)
            self._roundings[dtype, backward] = Rounding(self, dtype, unit)
        return self._roundings[dtype, backward]

    def draw(self, like: Array) -> Array:
        draws, start = _draws(), self._cursor % len(_draws())
        self._cursor = start + like.size
        if self._cursor > len(draws):
            return np.resize(np.roll(draws, -start), like.shape)
        return draws[start : self._cursor].reshape(like.shape)


class Rounding:
    """Float64 arithmetic that errs as arithmetic in `dtype` might."""

    def __init__(self, sample: Sample, dtype: DType, unit: float) -> None:
        self.sample = sample
        self.dtype = dtype
        self.unit = unit
        self.wide_ratio = min(1.0, _SINGLE / unit)
        """Scales an error down to that of float32, in which half types are expected to sum."""

    @property
    def backward(self) -> "Rounding":
        return self.sample.rounding(self.dtype, backward=True)

    def basic(self, result: Array) -> Array:
        """A correctly rounded operation, which small whole numbers pass through unharmed."""
        return result if not self.sample.side or self._is_short(result) else self.blur(result)

    def added(self, result: Array, term: Array, computed: bool) -> Array:
        """Two computed terms of a half type need not cancel exactly, even if they are one value.

        An engine may hand it to one reader in float32, and to the other rounded.
        """
        held_wider = computed and self.sample.side and self.wide_ratio < 1
        if not held_wider or result.all() or self._is_short(term):
            return self.basic(result)
        return self.blur(result, np.where(result == 0, np.abs(term), 0))

    def blur(self, result: Array, floor: Array | float = 0.0) -> Array:
        """Perturb in proportion to the result's size plus `floor`."""
        if not self.sample.side or not result.size:
            return result
        smallest, largest = limits(self.dtype)
        scale = np.abs(result) + floor
        scale = np.maximum(scale, smallest * (scale > 0))
        error = scale * self.sample.draw(result) * (self.sample.side * amplitude(self.unit))
        if scale.max() < largest / 2:
            return np.asarray(result + error)
        moved = np.where(np.isfinite(error), result + error, result)
        return np.where(np.abs(moved) > largest, moved * np.inf, moved)

    def store(self, weight: Array) -> Array:
        """An updated weight. It gets only half a rounding, so that its change can be judged."""
        if not self.sample.side:
            return weight
        return np.asarray(
            weight * (1 + self.sample.draw(weight) * self.sample.side * self.unit / 2)
        )

    def total(self, result: Array, magnitudes: Array, count: float) -> Array:
        """A sum of `count` terms, whose absolute values add up to `magnitudes`."""
        if count <= 1:
            return self.basic(result)
        if self._is_short(magnitudes) and self._is_short(result):
            return result
        drift = np.sqrt(count) / 8 * self.wide_ratio * np.abs(result)
        return self.blur(result, magnitudes - np.abs(result) + drift)

    def sum(self, terms: Array, axes: tuple[int, ...]) -> Array:
        result = np.asarray(terms.sum(axes, keepdims=True))
        if not self.sample.side or not result.size or not axes:
            return result
        return self.total(result, np.abs(terms).sum(axes, keepdims=True), terms.size / result.size)

    def matmul(self, left: Array, right: Array) -> Array:
        if not self.sample.side:
            return np.asarray(left @ right)
        return self.total(left @ right, np.abs(left) @ np.abs(right), left.shape[-1])

    def scatter(self, terms: Array, index: Array, size: int) -> Array:
        """Add each term to the element that `index` names; index `size` discards it."""
        index, terms = index.ravel(), terms.ravel()
        result = np.bincount(index, terms, size + 1)[:size].astype(np.float64)
        if not self.sample.side or not size:
            return result
        count = np.bincount(index, minlength=size + 1)[:size].max()
        return self.total(result, np.bincount(index, np.abs(terms), size + 1)[:size], count)

    def _is_short(self, values: Array) -> bool:
        if not values.size or not (values.item(0) * 16.0).is_integer():
            return not values.size
        sixteenths = values * 16
        limit = min(1 / self.unit, 1 / _SINGLE)
        whole = (values == np.rint(values)) & (np.abs(values) <= limit)
        return bool(
            (whole | (sixteenths == np.rint(sixteenths)) & (abs(sixteenths) <= limit)).all()
        )
