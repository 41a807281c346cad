"""Chooses the loops for a formula on given arrays, and shares them out among threads."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from graphcert_ref.ir import Shape
from graphcert_ref.jit.loops import FIXED, IN_ROW, PER_ROW, Access, Nest, Result
from graphcert_ref.jit.terms import Declined, Term, Tracer, code_of
from graphcert_ref.jit.vectors import STRIDED
from graphcert_ref.kernels.primitives import LONG_SUM, broadcast_axes
from graphcert_ref.ops.kinds import broadcast

_LEAST_TO_SHARE = 1 << 14
"""Elements. Below this, passing the data between cores costs more than it saves."""
_LONG_ROW = 64


class Spec(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    strides: tuple[int, ...]


class _Loop(NamedTuple):
    length: int
    strides: tuple[int, ...]


class Part(NamedTuple):
    """One thread's share: how far into each array it starts, and the other arguments."""

    offsets: list[int]
    words: list[int]


class Traces(NamedTuple):
    terms: tuple[Term, ...]
    results: tuple[Result, ...]
    whole: Shape
    row_axes: tuple[int, ...]


def trace(formula: Callable[..., Any], inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Traces:
    m = Tracer()
    found = formula(m, *(m.operand(at, x.dtype, x.shape) for at, x in enumerate(inputs)))
    found = found if isinstance(found, tuple) else (found,)
    ends = [m.typed(y, code_of(out.dtype)).index for y, out in zip(found, outputs, strict=True)]
    whole = broadcast(*(x.shape for x in (*inputs, *outputs)))
    terms, read = list(m.terms), {x for term in m.terms for x in term.operands}
    reductions = {at: term for at, term in enumerate(terms) if term.op.startswith("Reduce")}
    # A sum that nothing else reads may be over any axes. The other reductions define the row.
    rows = {t.detail for at, t in reductions.items() if at in read or t.op != "ReduceSum"}
    if len(rows) > 1:
        raise Declined
    row_axes = rows.pop() if rows else ()
    results = []
    for end, out in zip(ends, outputs, strict=True):
        term = m.terms[end]
        adds = end in reductions and term.detail != row_axes
        if adds and term.detail != tuple(a - len(whole) for a in broadcast_axes(out.shape, whole)):
            raise Declined
        stored = term.operands[0] if adds else end
        if adds and term.type == "f" and prod(whole) > LONG_SUM * prod(out.shape):
            terms.append(Term("Cast", "d", (stored,)))
            stored = len(terms) - 1
        results.append(Result(stored, adds))
    for at, term in reductions.items():
        if term.detail != row_axes:
            terms[at] = Term("Constant", term.type, (), "0")
    return Traces(tuple(terms), tuple(results), whole, row_axes)


def arrange(traces: Traces, arrays: Sequence[Spec], threads: int) -> tuple[Nest, list[Part]]:
    """`arrays` are the operands and then the results."""
    whole = traces.whole
    loops = {
        axis: _Loop(whole[axis], tuple(_stride(x, axis) for x in arrays))
        for axis in range(-len(whole), 0)
        if whole[axis] > 1
    }
    # Walk in the order of memory: that of the largest result, or else of the largest operand.
    lead = max(range(len(arrays)), key=lambda at: (_distinct(arrays[at]), at))
    order = sorted(loops, key=lambda axis: -abs(loops[axis].strides[lead]))
    outer = _merged([loops[axis] for axis in order if axis not in traces.row_axes])
    row = _merged([loops[axis] for axis in order if axis in traces.row_axes])
    if row and order[-1] not in traces.row_axes and prod(whole) > _LEAST_TO_SHARE:
        raise Declined  # numpy vectorises across such rows, which is quicker than gathering each
    row = row or [outer.pop() if outer else _Loop(1, (0,) * len(arrays))]
    accesses = tuple(_access(at, x.dtype.itemsize, outer, row) for at, x in enumerate(arrays))
    lanes = 16 if row[-1].length >= _LONG_ROW else 8
    additions = max(row[-1].length // lanes, prod(loop.length for loop in row[:-1]))
    is_long = bool(traces.row_axes) and additions > LONG_SUM
    nest = Nest(traces.terms, traces.results, accesses, len(outer), len(row), lanes, is_long)
    divisible = len(outer) + (not traces.row_axes)
    return nest, _parts(outer + row, divisible, threads if prod(whole) >= _LEAST_TO_SHARE else 1)


def _stride(x: Spec, axis: int) -> int:
    return x.strides[axis] if -axis <= len(x.shape) and x.shape[axis] > 1 else 0


def _distinct(x: Spec) -> int:
    return prod(size for size, stride in zip(x.shape, x.strides, strict=True) if stride)


def _merged(loops: list[_Loop]) -> list[_Loop]:
    merged: list[_Loop] = []
    for loop in loops:
        if merged and merged[-1].strides == tuple(s * loop.length for s in loop.strides):
            loop = _Loop(merged.pop().length * loop.length, loop.strides)
        merged.append(loop)
    return merged


def _access(array: int, itemsize: int, outer: list[_Loop], row: list[_Loop]) -> Access:
    in_row, per_row = (any(loop.strides[array] for loop in loops) for loops in (row, outer))
    step = {0: 0, itemsize: 1, 2 * itemsize: 2}.get(row[-1].strides[array], STRIDED)
    return Access(IN_ROW if in_row else PER_ROW if per_row else FIXED, step)


def _parts(loops: list[_Loop], divisible: int, threads: int) -> list[Part]:
    """Divides the outermost of the first `divisible` loops that gives even shares."""
    lengths = [loop.length for loop in loops]
    even = (
        at for at in range(divisible) if lengths[at] % threads == 0 or lengths[at] > 8 * threads
    )
    cut = next(even, 0)
    strides = [
        s for per_array in zip(*(loop.strides for loop in loops), strict=True) for s in per_array
    ]
    return [
        Part(
            [share.start * stride for stride in loops[cut].strides],
            [*lengths[:cut], len(share), *lengths[cut + 1 :], *strides],
        )
        for share in shares(lengths[cut], threads if divisible else 1)
    ]


def shares(length: int, count: int, multiple: int = 1) -> list[range]:
    step = -(-length // (count * multiple)) * multiple
    return [range(start, min(start + step, length)) for start in range(0, length, step)]
