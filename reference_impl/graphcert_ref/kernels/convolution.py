"""N-dimensional grouped convolution and its two gradients, as matrix products.

The windows of a block of outputs are unfolded into the columns of a matrix. Blocks are sized so
that scratch stays near BLOCK_BYTES, however large the batch or the image.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from graphcert.interface import Array
from graphcert_ref.kernels.blocks import carve, carved_bytes
from graphcert_ref.kernels.machine import Machine, plus, same, zero
from graphcert_ref.kernels.windows import Window

BLOCK_BYTES = 4 << 20
# Below this many columns, BLAS spends its time packing the weights.
MIN_COLUMNS = 256


class _Block(NamedTuple):
    images: slice
    rows: slice
    window: Window


class Convolution:
    """`y[N, M, ...] = x[N, C, ...] * w[M, C / groups, ...]` for one set of shapes."""

    def __init__(
        self, window: Window, batch: int, channels: int, maps: int, groups: int, itemsize: int
    ) -> None:
        self.window, self.channels, self.maps, self.groups = window, channels, maps, groups
        self._itemsize = itemsize
        self._depth = channels * window.size // groups
        self._column_bytes = (channels * window.size + maps) * itemsize
        self._empty = not (batch and channels and maps and prod(window.outputs))
        self._blocks = [] if self._empty else list(self._split(batch))

    def _split(self, batch: int) -> Iterator[_Block]:
        window = self.window
        columns = max(MIN_COLUMNS, BLOCK_BYTES // self._column_bytes)
        height, width = window.outputs[0], prod(window.outputs[1:])
        images = even_step(batch, columns // (height * width))
        rows = even_step(height, columns // width)
        for top in range(0, height, rows):
            part = window.rows(top, min(top + rows, height))
            for first in range(0, batch, images):
                yield _Block(slice(first, min(first + images, batch)), slice(top, top + rows), part)

    def scratch_bytes(self, *, for_weights: bool = False) -> int:
        """What `forward` and `data_gradient` need, or else `weight_gradient`."""
        if self._empty or (self.window.pointwise and not for_weights):
            return 0
        first = self._blocks[0]
        columns = first.images.stop * prod(first.window.outputs)
        sizes = [self.channels * self.window.size * columns, self.maps * columns]
        if for_weights and len(self._blocks) > 1:
            sizes.append(self.maps * self._depth)
        return sum(carved_bytes(int(size) * self._itemsize) for size in sizes)

    def forward(self, on: Machine, x: Array, w: Array, y: Array, scratch: Array) -> None:
        if self._empty:
            on.apply(zero, y)
        elif self.window.pointwise:
            self._mix_channels(on, self._weights(on, w), x, y)
        else:
            matrix = self._weights(on, w)
            for block, columns, rest in self._unfolded(on, x, scratch):
                target = y[block.images, :, block.rows].swapaxes(0, 1)
                if target.shape[1] == 1 and y.flags.c_contiguous:
                    on.multiply(matrix, columns, self._grouped(target))
                else:
                    result, _ = carve(rest, target.shape, y.dtype)
                    on.multiply(matrix, columns, self._grouped(result))
                    on.apply(same, target, result)

    def data_gradient(self, on: Machine, dy: Array, w: Array, dx: Array, scratch: Array) -> None:
        """The transposed convolution."""
        if self.window.pointwise and not self._empty:
            self._mix_channels(on, self._weights(on, w).swapaxes(1, 2), dy, dx)
            return
        on.apply(zero, dx)
        for block in self._blocks:
            columns, rest = self._columns(block, scratch, dx)
            maps, _ = self._maps(on, block, dy, rest)
            on.multiply(self._weights(on, w).swapaxes(1, 2), maps, self._grouped(columns))
            target = dx[block.images].swapaxes(0, 1)
            for tap in block.window.taps:
                region = target[tap.inputs]
                on.apply(plus, region, region, columns[:, tap.position][tap.outputs])

    def weight_gradient(self, on: Machine, dy: Array, x: Array, dw: Array, scratch: Array) -> None:
        if self._empty:
            on.apply(zero, dw)
            return
        total = self._weights(on, dw)
        for number, (block, columns, rest) in enumerate(self._unfolded(on, x, scratch)):
            maps, rest = self._maps(on, block, dy, rest)
            spare = carve(rest, total.shape, dw.dtype)[0] if number else None
            on.multiply(maps, columns.swapaxes(1, 2), total, spare)
        _settle(total, dw)

    def _mix_channels(self, on: Machine, matrix: Array, source: Array, target: Array) -> None:
        result = self._per_image(on, target)
        on.multiply(matrix, self._per_image(on, source), result)
        _settle(result, target)

    def _unfolded(
        self, on: Machine, x: Array, scratch: Array
    ) -> Iterator[tuple[_Block, Array, Array]]:
        zeroed = None
        for block in self._blocks:
            columns, rest = self._columns(block, scratch, x)
            source = x[block.images].swapaxes(0, 1)
            if self.window.pointwise and source.shape[1] == 1 and x.flags.c_contiguous:
                yield block, self._grouped(source[:, :, block.rows]), rest
                continue
            # Taps never write the padding, so its zeros last while the geometry does.
            if block.window.padded and zeroed != (block.rows, columns.shape):
                on.apply(zero, columns)
            zeroed = (block.rows, columns.shape)
            for tap in block.window.taps:
                on.apply(same, columns[:, tap.position][tap.outputs], source[tap.inputs])
            yield block, self._grouped(columns), rest

    def _columns(self, block: _Block, scratch: Array, like: Array) -> tuple[Array, Array]:
        images = block.images.stop - block.images.start
        shape = (self.channels, self.window.size, images, *block.window.outputs)
        return carve(scratch, shape, like.dtype)

    def _maps(self, on: Machine, block: _Block, dy: Array, scratch: Array) -> tuple[Array, Array]:
        """A block of `dy` as matrices, and the scratch that is left."""
        source = dy[block.images, :, block.rows].swapaxes(0, 1)
        if source.shape[1] == 1 and dy.flags.c_contiguous:
            return self._grouped(source), scratch
        copy, rest = carve(scratch, source.shape, dy.dtype)
        on.apply(same, copy, source)
        return self._grouped(copy), rest

    def _weights(self, on: Machine, w: Array) -> Array:
        return on.reshape(w, (self.groups, self.maps // self.groups, self._depth))

    def _grouped(self, array: Array) -> Array:
        """`[..., images, *spatial]` as one matrix per group."""
        return array.reshape(self.groups, -1, prod(array.shape[-1 - len(self.window.kernel) :]))

    def _per_image(self, on: Machine, array: Array) -> Array:
        return on.reshape(array, (len(array), self.groups, -1, prod(array.shape[2:])))


def even_step(count: int, most: int) -> int:
    """The step that cuts `count` into the fewest nearly equal parts of at most `most`."""
    parts = -(-count // max(most, 1))
    return -(-count // parts)


def _settle(reshaped: Array, target: Array) -> None:
    """Deliver a result, if reshaping a strided `target` made a copy of it."""
    if not np.may_share_memory(reshaped, target):
        target[...] = reshaped.reshape(target.shape)
