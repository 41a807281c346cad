"""Turns one exact evaluation and several perturbed ones into a value and its tolerance."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcert.cases.case import Expected
from graphcert.interface import Array, Unsupported
from graphcert.oracle.real import Real
from graphcert.oracle.rounding import amplitude, limits

MULTIPLE = 4


def expectation(exact: Any, perturbed: Sequence[Any], updates: int | None = None) -> Expected:
    """`updates` is given for a trained weight, whose own size earns one rounding per update."""
    if exact is None:
        return Expected(None)
    if isinstance(exact, list):
        items = [
            expectation(first, others) for first, *others in zip(exact, *perturbed, strict=True)
        ]
        return Expected([item.value for item in items], [np.asarray(i.tolerance) for i in items])
    if any(other.shape != exact.shape for other in perturbed):
        raise Unsupported("one rounding could change the shape of a result")
    if not isinstance(exact, Real):
        unsure = np.any([(other != exact) & (exact == exact) for other in perturbed], axis=0)
        return Expected(np.asarray(exact), np.where(unsure, np.inf, 0) if unsure.any() else 0.0)
    x, rounding = exact.data, exact.rounding
    value = x.astype(rounding.dtype)
    spread = np.max([_distance(other.data, x) for other in perturbed], axis=0)
    if not exact.computed and not spread.any():
        return Expected(value)
    size = np.where(np.isfinite(x), np.abs(x), 0)
    own = 2 * amplitude(rounding.unit) if updates is None else (1 + updates) * rounding.unit
    smallest = limits(rounding.dtype)[0]
    # Engines may flush subnormals to zero, except in float16, where they are of ordinary size.
    underflow = smallest * (2 * rounding.unit if rounding.dtype == np.float16 else 1)
    tolerance = MULTIPLE * np.maximum(spread, _typical(spread, size)) + own * size + underflow
    stored = value.astype(np.float64)
    overflowed = np.isfinite(x) & ~np.isfinite(stored)  # an engine may or may not compute wider
    tolerance = np.where(overflowed, np.inf, tolerance + _distance(stored, x))
    return Expected(value, np.asarray(tolerance))


def _distance(a: Array, b: Array) -> Array:
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    gap = np.abs(a - b)
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def _typical(spread: Array, size: Array) -> Array | float:
    """A floor for the elements whose few perturbations happened to cancel."""
    moved = (spread > 0) & np.isfinite(spread) & (size > 0)
    if not moved.any():
        return 0.0
    spread, sizes = spread[moved], size[moved]
    middle = (len(spread) - 1) // 2
    absolute, relative = (np.partition(a, middle)[middle] for a in (spread, spread / sizes))
    # Where magnitudes vary widely, the typical spread says nothing about the smallest elements.
    return np.asarray(np.maximum(np.minimum(absolute, 100 * relative * size), relative * size) / 2)
