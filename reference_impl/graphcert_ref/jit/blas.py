"""Matrix products as calls of SciPy's BLAS, on views of any layout that it can take."""

import ctypes
import struct
from collections.abc import Iterator
from functools import cache
from itertools import product
from math import prod
from typing import Any

import numpy as np
from scipy.linalg import cython_blas
from threadpoolctl import ThreadpoolController

from graphcert.interface import Array
from graphcert_ref.jit.assembly import Function
from graphcert_ref.jit.linker import address_of
from graphcert_ref.jit.nests import shares
from graphcert_ref.jit.terms import FLOATS, Declined, code_of

_LEAST_TO_SHARE = 1 << 19
"""Multiplications."""
_PANEL = 16
_MOST_ROWS = 1024
"""In one call. BLAS copies that side into a buffer of its own, which no plan counts."""
_INT_LIMIT = 2**31
# The words of a call: BLAS's own arguments in its order, then the routine, and a stack's layout.
_MATRICES = (6, 8, 11)
_ROUTINE, _COUNT, _STRIDES = 13, 14, 15


@cache
def libraries() -> Any:
    """The BLAS libraries that are loaded, whose threads must not compete with ours."""
    return ThreadpoolController().select(user_api="blas")


def product_calls(
    a: Array, b: Array, out: Array, adds: bool, threads: int
) -> list[list[list[int]]]:
    """For each thread, the calls that make `out = a @ b`, or add it. All have two axes or more."""
    code = code_of(out.dtype)
    if code not in FLOATS or not (a.size and b.size) or max(*a.shape, *b.shape) >= _INT_LIMIT:
        raise Declined
    if prod(b.shape[:-2]) == 1 and _rows_are_even(a) and _rows_are_even(out):
        a, b, out = (x.reshape(-1, x.shape[-1], copy=False) for x in (a, b, out))
    stack = out.shape[:-2] or (1,)
    a, b, out = (np.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b, out))
    if out.size * a.shape[-1] < _LEAST_TO_SHARE:
        threads = 1
    return [list(_calls(*part, code, adds)) for part in _divided(a, b, out, threads)]


def _rows_are_even(x: Array) -> bool:
    try:
        x.reshape(-1, x.shape[-1], copy=False)
    except ValueError:
        return False
    return True


def _divided(a: Array, b: Array, out: Array, threads: int) -> Iterator[tuple[Array, Array, Array]]:
    """By matrices if that is even; else along the longer side, so that less is packed twice."""
    for axis, length in enumerate(out.shape[:-2]):
        if length % threads == 0 or length > 4 * threads:
            for share in shares(length, threads):
                index = (*[slice(None)] * axis, slice(share.start, share.stop))
                yield a[index], b[index], out[index]
            return
    by_rows = out.shape[-2] >= out.shape[-1]
    for share in shares(max(out.shape[-2:]), threads, _PANEL):
        cut = slice(share.start, share.stop)
        yield (a[..., cut, :], b, out[..., cut, :]) if by_rows else (a, b[..., cut], out[..., cut])


def _calls(a: Array, b: Array, out: Array, code: str, adds: bool) -> Iterator[list[int]]:
    if _layout(out)[0] == ord("T"):
        a, b, out = b.mT, a.mT, out.mT
    # BLAS is column-major, so it is asked for the transpose of the product.
    (turn_b, lead_b), (turn_a, lead_a), (_, lead_out) = map(_layout, (b, a, out))
    one, keep = (_bits(number, code) for number in (1, adds))
    height, columns = out.shape[-2:]
    kernel = address_of("products", _write_products)
    bands = shares(height, -(-height // _MOST_ROWS), _PANEL)
    for index, band in product(np.ndindex(out.shape[:-3]), bands):
        starts = (b[index], a[index][:, band.start], out[index][:, band.start])
        rows, (at_b, at_a, at_out) = len(band), (x.ctypes.data for x in starts)
        yield [
            *(kernel, turn_b, turn_a, columns, rows, a.shape[-1]),
            *(one, at_b, lead_b, at_a, lead_a, keep, at_out, lead_out),
            *(_routine(code), out.shape[-3], b.strides[-3], a.strides[-3], out.strides[-3]),
        ]


def _layout(x: Array) -> tuple[int, int]:
    """Whether BLAS must transpose the matrix, and the distance between its lines."""
    for turn, matrix in (("N", x), ("T", x.mT)):
        lines, length = matrix.shape[-2:]
        lead = matrix.strides[-2] // x.itemsize if lines > 1 else length
        if (length == 1 or matrix.strides[-1] == x.itemsize) and length <= lead < _INT_LIMIT:
            return ord(turn), lead
    raise Declined


def _bits(number: float, code: str) -> int:
    return int.from_bytes(struct.pack(code, number), "little")


@cache
def _routine(code: str) -> int:
    capsule = cython_blas.__pyx_capi__["sgemm" if code == "f" else "dgemm"]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))


def _write_products() -> Function:
    """Fortran takes scalars by address, and on a little-endian machine a word's will do."""
    f = Function()

    with f.loop(f.word(_COUNT)) as index:
        arguments = [
            f.let(f"getelementptr i64, ptr %arguments, i64 {at}") for at in range(_ROUTINE)
        ]
        for number, at in enumerate(_MATRICES):
            arguments[at] = f.moved(f.word(at, type="ptr"), index, f.word(_STRIDES + number))
        f.do(f"call void {f.word(_ROUTINE, type='ptr')}(ptr {', ptr '.join(arguments)})")
    return f
