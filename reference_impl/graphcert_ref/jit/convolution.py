"""Convolution without unfolding the windows.

The input is padded, and split into one plane for each phase of the strides. In the flattened
planes, each tap is then a fixed distance from its output, so a register of outputs reads a register
of inputs. The outputs that fall on the padding are computed too, and dropped.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir.memory import ALIGNMENT
from graphcert_ref.jit.assembly import Function
from graphcert_ref.jit.linker import address_of, has_wide_vectors
from graphcert_ref.jit.nests import shares
from graphcert_ref.jit.recorder import Recorder
from graphcert_ref.jit.terms import Declined
from graphcert_ref.jit.vectors import Vectors
from graphcert_ref.kernels.blocks import carve
from graphcert_ref.kernels.convolution import even_step
from graphcert_ref.kernels.machine import plus, same, zero
from graphcert_ref.kernels.windows import Region, Window
from graphcert_ref.ops.convolution import Conv, ConvDataGrad
from graphcert_ref.ops.definition import Op
from graphcert_ref.ops.kinds import along

_BLOCK_BYTES = 1 << 20
_LEAST_MAPS = 8
_LEAST_AREA = 100
"""Below this, a batch is better served by one product over several images."""
_REGISTERS_PER_MAP = 2
_SLACK = 64
"""Elements, for each map. The last registers run past the end of its outputs."""


def convolve_directly(
    to: Recorder, op: Op, inputs: Sequence[Array], out: Array, scratch: Array
) -> bool:
    """Records the op and returns True, if it is a convolution that this suits."""
    if not isinstance(op, Conv | ConvDataGrad) or op.group > 1 or op.window.size == 1:
        return False
    is_small = len(out) > 1 and prod(op.window.outputs) < _LEAST_AREA
    if is_small or out.dtype != np.float32 or out.shape[1] < _LEAST_MAPS:
        return False
    source, *weights = inputs
    start = len(to.stages)
    try:
        if len(out) % to.threads:
            _convolve(to, op, source, weights, out, scratch)
        else:
            scratch = scratch[: scratch.size - scratch.size % (ALIGNMENT * to.threads)]
            parts = zip(*(np.split(x, to.threads) for x in (source, out, scratch)), strict=True)
            to.side_by_side(partial(_convolve, to, op, x, weights, *rest) for x, *rest in parts)
    except Declined:
        del to.stages[start:]
    return len(to.stages) > start


def _convolve(
    to: Recorder,
    op: Conv | ConvDataGrad,
    source: Array,
    weights: Sequence[Array],
    out: Array,
    scratch: Array,
) -> None:
    (w, *bias), window = weights, op.window
    w = to.reshape(w, (*w.shape[:2], window.size))
    shifts = np.array(list(np.ndindex(window.kernel))) * window.dilations - window.before
    if isinstance(op, Conv):
        _correlate(to, source, w, dict(enumerate(shifts)), window.strides, out, bias, scratch)
    else:
        _transposed(to, source, w.swapaxes(0, 1), shifts, window.strides, out, scratch)


def _transposed(
    to: Recorder,
    dy: Array,
    w: Array,
    shifts: Array,
    strides: tuple[int, ...],
    dx: Array,
    scratch: Array,
) -> None:
    """Each phase of `dx` is a convolution of `dy`, by the taps that fall on that phase."""
    steps, phases = np.divmod(shifts, strides)
    for phase in np.ndindex(strides):
        region: Region = (..., *map(slice, phase, dx.shape[2:], strides))
        target = dx[region]
        taps = {int(at): -steps[at] for at in np.flatnonzero((phases == phase).all(1))}
        if taps and target.size:
            _correlate(to, dy, w, taps, (1,) * len(strides), target, (), scratch)
        else:
            to.apply(zero, target)


def _correlate(
    to: Recorder,
    source: Array,
    w: Array,
    taps: Mapping[int, Array],
    strides: tuple[int, ...],
    target: Array,
    bias: Sequence[Array],
    scratch: Array,
) -> None:
    """`target[n, m, o]` sums `w[m, c, tap] * source[n, c, o * strides + taps[tap]]`."""
    shifts, (maps, channels, _) = np.array(list(taps.values())), w.shape
    steps, phases = np.divmod(shifts - shifts.min(0), strides)
    grid, kernel, before = (
        tuple(sizes.tolist())
        for sizes in (steps.max(0) + target.shape[2:], phases.max(0) + 1, -shifts.min(0))
    )
    staging = Window(source.shape[2:], grid, kernel, strides, (1,) * len(grid), before)
    height, width = target.shape[2], prod(grid[1:])
    overlap, row = grid[0] - height, (channels * staging.size + maps) * width
    room = min(scratch.size, _BLOCK_BYTES) // w.itemsize - (maps + 1) * _SLACK
    if (most := room // row - overlap) < 1:
        raise Declined
    rows = even_step(height, most)
    wanted: Region = (..., *map(slice, target.shape[3:]))
    for top in range(0, height, rows):
        count = min(rows, height - top)
        block = staging.rows(top, top + count + overlap)
        planes, rest = carve(scratch, (channels, block.size, *block.outputs), w.dtype)
        lines, _ = carve(rest, (maps, (count * width + _SLACK) // 16 * 16), w.dtype)
        lines = lines[:, : count * width]
        result = lines.reshape((maps, count, *grid[1:]), copy=False)[wanted]
        reads = np.ravel_multi_index(tuple(phases.T), kernel) * planes.strides[1]
        reads = reads + steps @ planes.strides[2:]
        table = np.stack(
            [
                np.add.outer(np.arange(channels) * planes.strides[0], reads),
                np.add.outer(np.arange(channels) * w.strides[1], np.array([*taps]) * w.strides[2]),
            ],
            axis=-1,
        ).astype(np.int64)
        table = to.tables.setdefault(table.tobytes(), table)
        if block.padded:
            to.apply(zero, planes)
        for image, part in zip(source, target[:, :, top : top + count], strict=True):
            for tap in block.taps:
                to.apply(same, planes[:, tap.position][tap.outputs], image[tap.inputs])
            _multiply(to, w, planes, table, lines)
            to.apply(plus if bias else same, part, result, *(along(b, 0, part.ndim) for b in bias))


def _multiply(to: Recorder, w: Array, planes: Array, table: Array, lines: Array) -> None:
    lanes, maps = (16, 8) if has_wide_vectors() else (8, 4)
    kernel = address_of(("shifted products", lanes, maps), partial(_write_products, lanes, maps))
    shared = [planes.ctypes.data, table.ctypes.data, table.size, lines.shape[1]]
    shared += [w.strides[0], lines.strides[0]]
    to.stages.append(
        [
            [[kernel, w[part.start].ctypes.data, lines[part.start].ctypes.data, len(part), *shared]]
            for part in shares(len(w), to.threads, maps)
        ]
    )


def _write_products(lanes: int, maps: int) -> Function:
    """The table has two distances for each term: of its input, and of its weight."""
    f = Function()
    v, size = Vectors(f, lanes), 4
    kind, registers = v.type("f"), [str(lanes * n) for n in range(_REGISTERS_PER_MAP)]
    weights, results, planes, table = (f.word(at, type="ptr") for at in (0, 1, 3, 4))
    count, words, length, weight_stride, result_stride = map(f.word, (2, 5, 6, 7, 8))
    last = f.let(f"sub i64 {count}, 1")
    with f.loop(count, maps) as first:
        # Maps past the last one repeat it.
        numbers = [
            f.call("i64", "llvm.smin.i64", ("i64", f.let(f"add i64 {first}, {n}")), ("i64", last))
            for n in range(maps)
        ]
        rows = [f.moved(weights, number, weight_stride) for number in numbers]
        with f.loop(length, lanes * len(registers)) as position:
            start = f.moved(planes, position, str(size))
            sums = [[f.variable(kind, "zeroinitializer") for _ in registers] for _ in rows]
            with f.loop(words, 2) as at:
                pair = f.moved(table, at, "8")
                read, to_weight = f.moved(start, f.word(0, pair), "1"), f.word(1, pair)
                xs = [v.load(f.moved(read, n, str(size)), "f", 1, "", None) for n in registers]
                for row, slots in zip(rows, sums, strict=True):
                    weight = v.load(f.moved(row, to_weight, "1"), "f", 0, "", None)
                    for x, slot in zip(xs, slots, strict=True):
                        so_far = f.let(f"load {kind}, ptr {slot}")
                        total = v.intrinsic("fmuladd", "f", weight, x, so_far)
                        f.do(f"store {kind} {total}, ptr {slot}")
            for number, slots in zip(numbers, sums, strict=True):
                line = f.moved(f.moved(results, number, result_stride), position, str(size))
                for n, slot in zip(registers, slots, strict=True):
                    total = f.let(f"load {kind}, ptr {slot}")
                    v.store(total, f.moved(line, n, str(size)), "f", 1, "", None)
    return f
