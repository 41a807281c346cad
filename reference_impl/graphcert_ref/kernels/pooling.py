"""Max pooling: one pass over a few planes at a time for each position of the kernel."""

from math import prod

import numpy as np

from graphcert.interface import Array
from graphcert_ref.kernels.blocks import Block, blocks, wide, widened
from graphcert_ref.kernels.primitives import extreme, where
from graphcert_ref.kernels.windows import Window


def maxima(window: Window, x: Array, y: Array) -> None:
    y[...] = extreme(y.dtype, highest=False)
    for block in _planes(x):
        source, best = x[block], y[block]
        for _, outputs, inputs in window.taps:
            region = best[outputs]
            np.maximum(region, source[inputs], out=region)


def share_among_maxima(window: Window, dy: Array, x: Array, y: Array, dx: Array) -> None:
    """The gradient of `maxima`. `dx` may be `x`."""
    for block in _planes(x):
        source, best = x[block], y[block]
        wins = [source[inputs] == best[outputs] for _, outputs, inputs in window.taps]
        share = np.zeros(best.shape, wide(dx.dtype))
        for tap, won in zip(window.taps, wins, strict=True):
            share[tap.outputs] += won
        share = widened(dy[block]) / np.maximum(share, 1)
        total = np.zeros(source.shape, share.dtype)
        for tap, won in zip(window.taps, wins, strict=True):
            total[tap.inputs] += where(won, share[tap.outputs], 0)
        dx[block] = total


def _planes(x: Array) -> list[Block]:
    return blocks(x.shape, whole=range(2, x.ndim))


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
