"""Runs recorded calls on all cores, without coming back to Python in between.

Threads claim jobs in order from one counter, and start each when all the jobs of earlier stages are
done. Any number of threads may join in, late or never, and the results are the same.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.jit import blas
from graphcert_ref.jit.assembly import Function
from graphcert_ref.jit.linker import address_of

Call = list[int]
"""A kernel's address, and its arguments."""
Stage = list[list[Call]]
"""Jobs that may run at the same time."""

_JOBS, _JOB_COUNT, _CALLS, _YIELD = range(4)
_CLAIMED, _DONE, _STATE_WORDS = 16, 32, 48  # each counter has a cache line to itself
_SPINS_BEFORE_YIELD = 4096


class Jobs:
    def __init__(self, stages: Sequence[Stage], arrays: object) -> None:
        self._arrays = arrays  # the calls hold only their addresses
        self._threads = max(map(len, stages), default=1)
        jobs: list[list[int]] = []
        starts: list[int] = []
        words: list[int] = []
        was_alone = False
        for stage in stages:
            earlier = len(jobs)
            for calls in stage:
                # One thread takes a whole run of small stages, so their data stays in its cache.
                if not (was_alone and len(stage) == 1):
                    jobs.append([earlier, len(starts), 0])
                for call in calls:
                    starts.append(len(words))
                    words += call
                jobs[-1][2] = len(starts)
            was_alone = len(stage) == 1
        self._jobs, self._words = np.array(jobs, np.int64), np.array(words, np.int64)
        self._calls = np.array(starts, np.int64) * 8 + self._words.ctypes.data
        self._start = np.zeros(_STATE_WORDS, np.int64)
        self._start[:4] = self._jobs.ctypes.data, len(jobs), self._calls.ctypes.data, _yielder()

    def __call__(self) -> None:
        state = self._start.copy()  # a late helper may still be looking at the last run's
        libraries = blas.libraries().lib_controllers
        before = [library.num_threads for library in libraries]
        for library in libraries:
            library.set_num_threads(1)
        try:
            with suppress(RuntimeError):  # no helper starts once the main thread has ended
                for _ in range(self._threads - 1):
                    _helpers(os.getpid()).submit(self._work, state)
            self._work(state)
        finally:
            for library, count in zip(libraries, before, strict=True):
                library.set_num_threads(count)

    def _work(self, state: Array) -> None:
        _driver()(state.ctypes.data)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="graphcert")


@cache
def _yielder() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _driver() -> Callable[[int], Any]:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address_of("driver", _write_driver))


def _write_driver() -> Function:
    f = Function()
    jobs, calls = f.word(_JOBS, type="ptr"), f.word(_CALLS, type="ptr")
    total, give_way = f.word(_JOB_COUNT), f.word(_YIELD, type="ptr")
    claimed, done = (
        f.let(f"getelementptr i64, ptr %arguments, i64 {at}") for at in (_CLAIMED, _DONE)
    )

    def wait_for(count: str) -> None:
        spins = f.variable("i64", "0")
        again = f.label()
        so_far = f.let(f"load atomic i64, ptr {done} acquire, align 8")
        with f.when(f.let(f"icmp slt i64 {so_far}, {count}"), then_go_to=again):
            spun = f.let(f"add i64 {f.let(f'load i64, ptr {spins}')}, 1")
            f.do(f"store i64 {spun}, ptr {spins}")
            with f.when(f.let(f"icmp sgt i64 {spun}, {_SPINS_BEFORE_YIELD}")):
                f.let(f"call i32 {give_way}()")

    top = f.label()
    number = f.let(f"atomicrmw add ptr {claimed}, i64 1 monotonic")
    with f.when(f.let(f"icmp slt i64 {number}, {total}"), then_go_to=top):
        job = f.moved(jobs, number, "24")
        wait_for(f.word(0, job))
        with f.loop(f.word(2, job), start=f.word(1, job)) as index:
            call = f.word(index, calls, "ptr")
            f.do(f"call void {f.word(0, call, 'ptr')}(ptr {f.moved(call, '1', '8')})")
        f.let(f"atomicrmw add ptr {done}, i64 1 release")
    wait_for(total)
    return f
