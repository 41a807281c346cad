"""Reductions over sliding windows, one pass over the output for each position of the kernel."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphcert_ref.kernels.windows import Window

Array = NDArray[Any]


def reduce_windows(combine: np.ufunc, initial: float, window: Window, x: Array, y: Array) -> None:
    y[...] = initial
    for tap in window.taps:
        region = y[tap.outputs]
        combine(region, x[tap.inputs], out=region)


def spread_windows(window: Window, dy: Array, dx: Array) -> None:
    """Add each output to every input of its window: the transpose of a sum over windows."""
    dx[...] = 0
    for tap in window.taps:
        region = dx[tap.inputs]
        region += dy[tap.outputs]


def share_among_maxima(window: Window, dy: Array, x: Array, y: Array, dx: Array) -> None:
    """The gradient of max pooling. Works an image at a time, with scratch of three outputs."""
    dx[...] = 0
    share, term = np.empty((2, *y.shape[1:]), dx.dtype)
    wins = np.empty(y.shape[1:], bool)
    for image in range(len(x)):
        source, best = x[image], y[image]
        share[...] = 0
        for _, outputs, inputs in window.taps:
            share[outputs] += np.equal(source[inputs], best[outputs], out=wins[outputs])
        np.divide(dy[image], np.maximum(share, 1, out=share), out=share)
        for _, outputs, inputs in window.taps:
            np.equal(source[inputs], best[outputs], out=wins[outputs])
            dx[image][inputs] += np.multiply(share[outputs], wins[outputs], out=term[outputs])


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
