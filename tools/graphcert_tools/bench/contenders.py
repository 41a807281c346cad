"""Everything that is timed. `python -m` runs one entry, in a process to itself, and prints figures.

Imports happen before the clock starts, except those that our engine makes by itself.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import msgspec
import onnx

from graphcert.interface import SGD, Request
from graphcert.worker.memory import measure_peak
from graphcert_tools.bench.exports import model_and_feeds
from graphcert_tools.bench.sizes import LEARNING_RATE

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
    engine: str = "auto"
    first_only: bool = False


class Figures(msgspec.Struct, frozen=True):
    build_seconds: float
    first_seconds: float
    """Building, and the first step."""
    step_seconds: float | None = None
    peak_bytes: int | None = None
    planned_bytes: int | None = None


class _Ready(NamedTuple):
    step: Callable[[], object]
    weight_bytes: int
    planned_bytes: Callable[[], int | None] = lambda: None


def _weight_bytes(model: onnx.ModelProto) -> int:
    return sum(
        prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in model.graph.initializer
    )


def _reference(entry: Entry) -> Callable[[], _Ready]:
    import graphcert_ref

    path, feeds = model_and_feeds(entry.workload)
    model = onnx.load(path)
    request = Request(
        input_shapes={name: feed.shape for name, feed in feeds.items()},
        loss="result" if entry.trains else None,
        optimizer=SGD(lr=LEARNING_RATE) if entry.trains else None,
        memory_budget=None if entry.budget is None else int(entry.budget),
    )
    engine: Any = entry.engine

    def build() -> _Ready:
        program = graphcert_ref.compile(model, request, engine=engine)
        stored = program.compilation().module.main.values()
        weights = {id(value.data): value.nbytes for value in stored if value.data is not None}
        return _Ready(
            lambda: program.run(feeds), sum(weights.values()), lambda: program.plan().peak_bytes
        )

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

        return _Ready(step, sum(weight.nbytes for weight in module.parameters()))

    return build


def _jax(entry: Entry) -> Callable[[], _Ready]:
    from graphcert_tools.bench.jax_steps import training_step

    ready = _Ready(*training_step(entry.workload))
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
        return _Ready(lambda: engine.run(None, feeds), _weight_bytes(model))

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
    start = time.perf_counter()
    ready = build()
    built = time.perf_counter() - start
    first = built + _seconds(ready.step)
    if entry.first_only:
        return Figures(built, first)
    times: list[float] = []
    while len(times) < _LEAST_RUNS or sum(times) < _SECONDS:
        times.append(_seconds(ready.step))
    _, peak = measure_peak(ready.step, ready.weight_bytes)
    return Figures(built, first, statistics.median(times), peak, ready.planned_bytes())


if __name__ == "__main__":
    print(msgspec.json.encode(measure(msgspec.json.decode(sys.argv[1], type=Entry))).decode())
