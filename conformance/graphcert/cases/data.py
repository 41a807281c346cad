"""Element types, and ways to fill a tensor. A filler maps (generator, shape) to numbers."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from graphcert.interface import Array

Filler = Callable[[np.random.Generator, tuple[int, ...]], Array]

FLOATS = ("float32", "float16", "bfloat16", "float64")


def is_float(dtype: np.dtype[Any]) -> bool:
    """True for the float types that arithmetic is done in; 8-bit floats only store."""
    return dtype.type in (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)


def uniform(low: float, high: float) -> Filler:
    return lambda rng, shape: rng.uniform(low, high, shape)


def integers(low: int, high: int) -> Filler:
    """Whole numbers from `low` up to, but not including, `high`."""
    return lambda rng, shape: rng.integers(low, high, shape)


def mixed_signs(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Magnitudes from 0.25 to 2, clear of the kink at zero. Half of them are negative."""
    size = int(np.prod(shape))
    signs = rng.permutation(np.arange(size) % 2 * 2 - 1)
    return np.reshape(signs * rng.uniform(0.25, 2, size), shape)


positive = uniform(0.25, 2)
negative = uniform(-2, -0.25)


def default_filler(dtype: np.dtype[Any]) -> Filler:
    ranges = {"b": (0, 2), "i": (-9, 10), "u": (0, 10)}
    return integers(*ranges[dtype.kind]) if dtype.kind in ranges else mixed_signs
