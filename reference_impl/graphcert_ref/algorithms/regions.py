"""Exact questions about the elements that strided layouts cover. numpy does the arithmetic."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir.memory import Layout

_MOST_CANDIDATE_SOLUTIONS: Any = 100_000  # numpy's stubs leave out positive limits
_BASE_ADDRESS = 1 << 60  # leaves room on both sides, for negative offsets


def overlap(first: Layout, second: Layout) -> bool:
    """Whether they share an element. Too hard a case, which is very rare, counts as sharing."""
    if 0 in first.shape or 0 in second.shape:
        return False
    if first.offset == second.offset:
        return True
    (low, high), (other_low, other_high) = _extent(first), _extent(second)
    if high < other_low or other_high < low:
        return False
    try:
        return np.shares_memory(_addresses(first), _addresses(second), _MOST_CANDIDATE_SOLUTIONS)
    except np.exceptions.TooHardError:
        return True


def may_repeat(layout: Layout) -> bool:
    """False only if every index has an element of its own. Exact for slices and broadcasts."""
    covered = 0
    for stride, size in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if size > 1 and stride <= covered:
            return True
        covered += stride * (size - 1)
    return False


def reshaped(shape: tuple[int, ...], layout: Layout) -> Layout | None:
    """The same elements in the same order, if strides can express that."""
    if layout.shape == shape:
        return layout
    try:
        strides = _addresses(layout).reshape(shape, copy=False).strides
    except ValueError:
        return None
    return Layout(shape, strides, layout.offset)


def _extent(layout: Layout) -> tuple[int, int]:
    low = high = layout.offset
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        if stride < 0:
            low += stride * (size - 1)
        else:
            high += stride * (size - 1)
    return low, high


def _addresses(layout: Layout) -> Array:
    """An array that must never be read: each element's address stands for its offset."""
    interface = {
        "version": 3,
        "typestr": "|i1",
        "shape": layout.shape,
        "strides": layout.strides,
        "data": (_BASE_ADDRESS + layout.offset, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
