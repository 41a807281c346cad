"""Measures the memory that one call really needs, from the operating system's page tables."""

import ctypes
import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

_PROCESS = Path("/proc/self")
_MAPPING = re.compile(r"^Referenced: +(\d+) kB\nAnonymous: +(\d+) kB", re.M)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_T = TypeVar("_T")


def measure_peak(call: Callable[[], _T], given_bytes: int) -> tuple[_T, int | None]:
    """The call's result, and its peak in bytes. That is None where Linux's counters are missing.

    The rise in resident memory alone would miss arenas and allocator caches that were filled
    earlier, so old pages count too if the call touches them. `given_bytes` is the size of the
    feeds and weights, which it reads but does not allocate.
    """
    if not _can_measure():
        return call(), None
    gc.collect()
    with _prompt_release():
        for counter in "145":  # forget which pages were touched; flush the TLB; reset the peak
            (_PROCESS / "clear_refs").write_text(counter)
        before = _status("VmRSS")
        result = call()
        highest, after = _status("VmHWM"), _status("VmRSS")
        mappings = _MAPPING.findall((_PROCESS / "smaps").read_text(errors="replace"))
    touched = 1024 * sum(min(int(used), int(private)) for used, private in mappings)
    return result, max(highest - before, highest - after + touched - given_bytes, 0)


def _can_measure() -> bool:
    try:
        (_PROCESS / "clear_refs").write_text("5")
    except OSError:
        return False
    return True


def _status(field: str) -> int:
    text = (_PROCESS / "status").read_text(errors="replace")
    return 1024 * int(text.partition(f"{field}:")[2].split()[0])


@contextmanager
def _prompt_release() -> Iterator[None]:
    """Make glibc hand large blocks back when they are freed, so that holes do not count."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):
        yield
        return
    libc.mallopt(_M_MMAP_THRESHOLD, 128 << 10)
    libc.mallopt(_M_TRIM_THRESHOLD, 128 << 10)
    libc.malloc_trim(0)
    plugs = _plug_holes(libc)
    try:
        yield
    finally:
        for plug in plugs:
            libc.free(plug)
        # The values that glibc's own tuning reaches.
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


class _HeapCounts(ctypes.Structure):
    """glibc's `struct mallinfo`."""

    _fields_ = (("others", ctypes.c_int * 8), ("free_bytes", ctypes.c_int), ("top", ctypes.c_int))


def _plug_holes(libc: ctypes.CDLL) -> list[ctypes.c_void_p]:
    """Takes the large holes that earlier runs left in the heap, without touching their pages.

    glibc would put new blocks there, where they stay resident once freed. An aligned block does not
    fit the hole of its predecessor, so every tensor that torch ever made would count.
    """
    libc.malloc.restype, libc.mallinfo.restype = ctypes.c_void_p, _HeapCounts
    plugs = []
    for size in (16 << 20, 1 << 20, 128 << 10):
        free_bytes = None
        while free_bytes != (free_bytes := libc.mallinfo().free_bytes):
            plugs.append(ctypes.c_void_p(libc.malloc(size)))
    return plugs
