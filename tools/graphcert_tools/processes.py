"""Worker processes for the commands that use every core."""

import argparse
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context, parent_process
from threading import Thread
from typing import TypeVar

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from graphcert_tools.arguments import positive

_WORTH_A_PROCESS = 32
_In = TypeVar("_In")
_Out = TypeVar("_Out")


def add_jobs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs",
        type=positive(int),
        default=os.cpu_count() or 1,
        metavar="N",
        help="how many processes to use (default: one for each core)",
    )


def _start_worker() -> None:
    """Each process has a core to itself, and so has any backend that it starts."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    threadpool_limits(1)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's processes would wait for work forever after the command was killed."""
    parent = parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


@contextmanager
def process_pool(jobs: int) -> Iterator[ProcessPoolExecutor]:
    """Spawned, since onnxruntime's threads do not survive a fork. An error drops queued work."""
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), initializer=_start_worker)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def in_parallel(work: Callable[[_In], _Out], items: Sequence[_In], jobs: int) -> list[_Out]:
    """The results in order, with a progress bar on a terminal."""
    jobs = min(jobs, len(items) // _WORTH_A_PROCESS)
    with ExitStack() as stack:
        results: Iterator[_Out] = map(work, items)
        if jobs > 1:
            results = stack.enter_context(process_pool(jobs)).map(work, items, chunksize=16)
        return list(tqdm(results, total=len(items), unit=" cases", disable=None, leave=False))
