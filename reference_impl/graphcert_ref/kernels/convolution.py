"""N-dimensional grouped convolution and its two gradients, as matrix products.

The windows of a block of outputs are unfolded into the columns of a matrix. Blocks are sized so
that scratch stays near BLOCK_BYTES, however large the batch or the image.
"""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphcert_ref.kernels.windows import Window

Array = NDArray[Any]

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
        images = _even_step(batch, columns // (height * width))
        rows = _even_step(height, columns // width)
        for top in range(0, height, rows):
            part = window.rows(top, min(top + rows, height))
            for first in range(0, batch, images):
                yield _Block(slice(first, min(first + images, batch)), slice(top, top + rows), part)

    @property
    def _columns(self) -> int:
        first = self._blocks[0]
        return int(first.images.stop) * prod(first.window.outputs)

    @property
    def scratch_bytes(self) -> int:
        """An upper bound for `forward` and `data_gradient`."""
        if self._empty or self.window.pointwise:
            return 0
        return self._columns * self._column_bytes

    @property
    def weight_gradient_scratch_bytes(self) -> int:
        if self._empty:
            return 0
        partial = self.maps * self._depth * self._itemsize if len(self._blocks) > 1 else 0
        return self._columns * self._column_bytes + partial

    def forward(self, x: Array, w: Array, y: Array) -> None:
        if self._empty:
            y[...] = 0
            return
        matrix = self._weights(w)
        if self.window.pointwise and y.flags.c_contiguous:
            _product(matrix, self._per_image(x), self._per_image(y))
            return
        for block, columns in self._unfolded(x):
            target = y[block.images, :, block.rows].swapaxes(0, 1)
            if target.shape[1] == 1 and y.flags.c_contiguous:
                _product(matrix, columns, self._grouped(target))
            else:
                target[...] = _product(matrix, columns).reshape(target.shape)

    def data_gradient(self, dy: Array, w: Array, dx: Array) -> None:
        """The transposed convolution."""
        if self._empty:
            dx[...] = 0
            return
        matrix = self._weights(w).swapaxes(1, 2)
        if self.window.pointwise and dx.flags.c_contiguous:
            _product(matrix, self._per_image(dy), self._per_image(dx))
            return
        dx[...] = 0
        memory = np.empty(self._columns * self.channels * self.window.size, dx.dtype)
        for block in self._blocks:
            columns = self._columns_in(memory, block)
            source = dy[block.images, :, block.rows].swapaxes(0, 1)
            _product(matrix, self._grouped(source), self._grouped(columns))
            target = dx[block.images].swapaxes(0, 1)
            for tap in block.window.taps:
                region = target[tap.inputs]
                region += columns[:, tap.position][tap.outputs]

    def weight_gradient(self, dy: Array, x: Array, dw: Array) -> None:
        if self._empty:
            dw[...] = 0
            return
        total = self._weights(dw)
        for number, (block, columns) in enumerate(self._unfolded(x)):
            source = self._grouped(dy[block.images, :, block.rows].swapaxes(0, 1))
            if number == 0:
                _product(source, columns.swapaxes(1, 2), total)
            else:
                total += _product(source, columns.swapaxes(1, 2))
        if not np.may_share_memory(total, dw):
            dw[...] = total.reshape(dw.shape)

    def _unfolded(self, x: Array) -> Iterator[tuple[_Block, Array]]:
        memory = np.empty(self._columns * self.channels * self.window.size, x.dtype)
        zeroed = None
        for block in self._blocks:
            columns = self._columns_in(memory, block)
            # Taps never write the padding, so its zeros last while the geometry does.
            if block.window.padded and zeroed != (block.rows, columns.shape):
                columns[...] = 0
            zeroed = (block.rows, columns.shape)
            source = x[block.images].swapaxes(0, 1)
            for tap in block.window.taps:
                columns[:, tap.position][tap.outputs] = source[tap.inputs]
            yield block, self._grouped(columns)

    def _columns_in(self, memory: Array, block: _Block) -> Array:
        images = block.images.stop - block.images.start
        shape = (self.channels, self.window.size, images, *block.window.outputs)
        return memory[: prod(shape)].reshape(shape)

    def _weights(self, w: Array) -> Array:
        return w.reshape(self.groups, self.maps // self.groups, self._depth)

    def _grouped(self, array: Array) -> Array:
        """`[..., images, *spatial]` as one matrix per group."""
        return array.reshape(self.groups, -1, prod(array.shape[-1 - len(self.window.kernel) :]))

    def _per_image(self, array: Array) -> Array:
        return array.reshape(len(array), self.groups, -1, prod(array.shape[2:]))


def _even_step(count: int, most: int) -> int:
    """The step that cuts `count` into the fewest nearly equal parts of at most `most`."""
    parts = -(-count // max(most, 1))
    return -(-count // parts)


def _product(a: Array, b: Array, out: Array | None = None) -> Array:
    # numpy does not hand outer products to BLAS.
    result: Array = (np.multiply if a.shape[-1] == 1 else np.matmul)(a, b, out=out)
    return result
