"""Working on large arrays a piece at a time, so that temporaries stay small and in the cache."""

from collections.abc import Collection, Sequence
from itertools import product
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from graphcert.interface import Array

Block = tuple[slice, ...]
BLOCK_ELEMENTS = 1 << 15
HALVES = frozenset({np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)})
FLOATS = HALVES | {np.dtype(np.float32), np.dtype(np.float64)}
_ALL = slice(None)


def wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type to compute in. Results in half precision are rounded once, at the end."""
    return np.dtype(np.float32) if dtype in HALVES else dtype


def widened(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype in HALVES else x


def blocks(
    shape: Sequence[int], whole: Collection[int] = (), elements: int = BLOCK_ELEMENTS
) -> list[Block]:
    """Pieces of about so many elements that cover `shape`, and never cut the axes `whole`."""
    size = prod(shape)
    cuts = []
    for axis, length in enumerate(shape):
        if size <= elements or axis in whole:
            cuts.append([_ALL])
            continue
        size //= length
        step = max(1, elements // size)
        cuts.append([slice(start, start + step) for start in range(0, length, step)])
        size *= step
    return list(product(*cuts))


def part(array: Array, block: Block) -> Array:
    """The piece of an array that broadcasts against one block of the whole."""
    if not array.ndim:
        return array
    cuts = zip(array.shape, block[len(block) - array.ndim :], strict=True)
    return array[tuple([_ALL if length == 1 else cut for length, cut in cuts])]


def carve(scratch: Array, shape: Sequence[int], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """An array from the front of `scratch`, and the bytes that are left."""
    size = prod(shape) * dtype.itemsize
    return scratch[:size].view(dtype).reshape(shape), scratch[carved_bytes(size) :]


def carved_bytes(size: int) -> int:
    """What `carve` uses up for so many bytes: whole cache lines."""
    return -(-size // 64) * 64
