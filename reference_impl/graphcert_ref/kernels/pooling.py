"""Max pooling: one pass over a few planes at a time for each position of the kernel."""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.kernels.blocks import Block, blocks, carve, carved_bytes, wide
from graphcert_ref.kernels.machine import Machine, same, zero
from graphcert_ref.kernels.primitives import extreme
from graphcert_ref.kernels.windows import Window

_BLOCK_ELEMENTS = 1 << 17


def maxima(on: Machine, window: Window, x: Array, y: Array) -> None:
    lowest = _filler(extreme(y.dtype, highest=False))
    for block in _planes(x.shape):
        source, best = x[block], y[block]
        on.apply(lowest, best)
        for _, outputs, inputs in window.taps:
            on.apply(_larger, best[outputs], best[outputs], source[inputs])


def sharing_bytes(window: Window, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """The scratch of `share_among_maxima`."""
    planes = prod(len(range(n)[cut]) for n, cut in zip(shape[:2], _planes(shape)[0], strict=False))
    areas = map(prod, (window.outputs, window.outputs, window.inputs))
    return sum(carved_bytes(planes * area * wide(dtype).itemsize) for area in areas)


def share_among_maxima(
    on: Machine, window: Window, dy: Array, x: Array, dx: Array, scratch: Array
) -> None:
    """The gradient of `maxima`. `dx` may be `x`.

    It finds the maxima anew, as a rerun of `x` may differ from the first run in its last bits.
    """
    for block in _planes(x.shape):
        source, incoming = x[block], dy[block]
        best, rest = carve(scratch, incoming.shape, wide(x.dtype))
        share, rest = carve(rest, incoming.shape, best.dtype)
        total, _ = carve(rest, source.shape, best.dtype)
        maxima(on, window, source, best)
        on.apply(zero, share)
        for _, outputs, inputs in window.taps:
            on.apply(_count, share[outputs], share[outputs], source[inputs], best[outputs])
        on.apply(_divide, share, incoming, share)
        on.apply(zero, total)
        for _, outputs, inputs in window.taps:
            region = total[inputs]
            on.apply(_add_if_best, region, region, source[inputs], best[outputs], share[outputs])
        on.apply(same, dx[block], total)


@cache
def _filler(number: float) -> Callable[[Any], float]:
    return lambda m: number


def _larger(m: Any, a: Any, b: Any) -> Any:
    return m.Max(a, b)


def _count(m: Any, count: Any, x: Any, best: Any) -> Any:
    return m.Where(m.Equal(x, best), count + 1, count)


def _divide(m: Any, dy: Any, count: Any) -> Any:
    return dy / m.Max(count, 1)


def _add_if_best(m: Any, total: Any, x: Any, best: Any, share: Any) -> Any:
    return total + m.Where(m.Equal(x, best), share, 0)


def _planes(shape: tuple[int, ...]) -> list[Block]:
    return blocks(shape, range(2, len(shape)), _BLOCK_ELEMENTS)


def first_maxima(window: Window, x: Array, y: Array, column_major: bool, indices: Array) -> None:
    """The flat index in `x` of the first element of each window that equals `y`."""
    area = prod(window.inputs)
    places = np.arange(area).reshape(window.inputs, order="F" if column_major else "C")
    indices[...] = 0
    for _, outputs, inputs in reversed(window.taps):
        found = (x[inputs] == y[outputs]) | (x[inputs] != x[inputs])
        np.copyto(indices[outputs], places[inputs], where=found)
    planes = np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(window.inputs))
    indices += planes * area


def source_table(window: Window) -> Array:
    """`[kernel positions, outputs]`: the flat input that each reads; one past the end if none."""
    area = prod(window.inputs)
    places = np.arange(area).reshape(window.inputs)
    table = np.full((window.size, *window.outputs), area)
    for tap in window.taps:
        table[tap.position][tap.outputs] = places[tap.inputs]
    return table.reshape(window.size, -1)
