"""Everything that is timed. `python -m` runs one entry and prints its figures.

Imports happen before the clock starts, except those that our engine makes by itself.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from math import nan
from typing import NamedTuple

import msgspec
import onnx

import graphcert_ref
from graphcert.interface import SGD, Request
from graphcert.worker.memory import measure_peak
from graphcert_ref.engines import EngineName
from graphcert_tools.bench.exports import model_and_feeds
from graphcert_tools.bench.sizes import LEARNING_RATE

MIB = 2**20
_LEAST_RUNS = 5
_SECONDS = 2.0


class Entry(msgspec.Struct, frozen=True):
    workload: str
    contender: str
    trains: bool = True
    budget: float | None = None
    """Bytes for the reference; a share of the activations for torch.compile."""
    micro_batches: int = 1
    checkpointed: bool = False
    engine: EngineName = "auto"
    cold: bool = False
    """Time only the first step, with empty caches."""

    def __str__(self) -> str:
        words = [self.contender]
        words += [f"{self.engine} engine"] * (self.engine != "auto")
        words += ["checkpoint per layer"] * self.checkpointed
        words += [f"{self.micro_batches} micro-batches"] * (self.micro_batches > 1)
        if self.budget is not None:
            in_bytes = self.contender == "graphcert"
            words += [
                f"budget {self.budget / MIB:.0f} MiB" if in_bytes else f"budget {self.budget}"
            ]
        return ", ".join(words + ["cold"] * self.cold)


class Figures(msgspec.Struct, frozen=True):
    build_seconds: float
    first_seconds: float
    """Building, and the first step."""
    step_seconds: float = nan
    peak_bytes: float = nan
    planned_bytes: float = nan


class _Ready(NamedTuple):
    step: Callable[[], object]
    given_bytes: int = sys.maxsize
    """The weights and feeds of one that keeps its arena. Else only the rise in memory counts."""
    planned_bytes: Callable[[], int | None] = lambda: None


def _reference(entry: Entry) -> Callable[[], _Ready]:
    path, feeds = model_and_feeds(entry.workload)
    model = onnx.load(path)
    request = Request(
        input_shapes={name: feed.shape for name, feed in feeds.items()},
        loss="result" if entry.trains else None,
        optimizer=SGD(lr=LEARNING_RATE) if entry.trains else None,
        memory_budget=None if entry.budget is None else int(entry.budget),
    )

    def build() -> _Ready:
        program = graphcert_ref.compile(model, request, engine=entry.engine)
        stored = program.compilation().module.main.values()
        weights = {id(value.data): value.nbytes for value in stored if value.data is not None}
        given = sum(weights.values()) + sum(feed.nbytes for feed in feeds.values())
        return _Ready(lambda: program.run(feeds), given, lambda: program.plan().peak_bytes)

    return build


def _torch(entry: Entry) -> Callable[[], _Ready]:
    import torch
    import torch._functorch.config

    from graphcert_tools.bench.networks import network

    module, inputs = network(entry.workload)
    module.checkpointed = entry.checkpointed
    optimizer = torch.optim.SGD(module.parameters(), LEARNING_RATE)
    batches = list(zip(*(x.chunk(entry.micro_batches) for x in inputs.values()), strict=True))
    if entry.budget is not None:
        torch._functorch.config.activation_memory_budget = entry.budget

    def build() -> _Ready:
        loss = torch.compile(module) if entry.contender == "torch.compile" else module

        def step() -> None:
            for batch in batches:
                (loss(*batch) / len(batches) if len(batches) > 1 else loss(*batch)).backward()
            optimizer.step()
            optimizer.zero_grad()

        return _Ready(step)

    return build


def _jax(entry: Entry) -> Callable[[], _Ready]:
    from graphcert_tools.bench.jax_steps import training_step

    ready = _Ready(training_step(entry.workload))
    return lambda: ready


def _onnx_engine(entry: Entry) -> Callable[[], _Ready]:
    from onnx.reference import ReferenceEvaluator

    from graphcert.adapters.ort_session import Session, session_options

    path, feeds = model_and_feeds(entry.workload)
    model, options = onnx.load(path), session_options("all")
    options.intra_op_num_threads = os.cpu_count()

    def build() -> _Ready:
        is_runtime = entry.contender == "onnxruntime"
        engine = (
            Session(model, "all", options=options).engine
            if is_runtime
            else ReferenceEvaluator(model)
        )
        return _Ready(lambda: engine.run(None, feeds))

    return build


_CONTENDERS = {
    "graphcert": _reference,
    "torch": _torch,
    "torch.compile": _torch,
    "jax": _jax,
    "onnxruntime": _onnx_engine,
    "onnx.reference": _onnx_engine,
}


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(entry: Entry) -> Figures:
    build = _CONTENDERS[entry.contender](entry)
    if entry.cold:  # only now, as the exported model is in the cache too
        os.environ["GRAPHCERT_CACHE"] = tempfile.gettempdir()
    start = time.perf_counter()
    ready = build()
    built = time.perf_counter() - start
    first = built + _seconds(ready.step)
    if entry.cold:
        return Figures(built, first)
    times: list[float] = []
    while sum(times) < _SECONDS or (len(times) < _LEAST_RUNS and sum(times) < 5 * _SECONDS):
        times.append(_seconds(ready.step))
    interpreter = measure_peak(lambda: None, 0)[1] or 0  # the pages that measuring itself touches
    peak = measure_peak(ready.step, ready.given_bytes + interpreter)[1] if entry.trains else None
    planned = ready.planned_bytes()
    return Figures(built, first, statistics.median(times), peak or nan, planned or nan)


if __name__ == "__main__":
    figures = measure(msgspec.json.decode(sys.argv[1], type=Entry))
    print(*msgspec.structs.astuple(figures))
