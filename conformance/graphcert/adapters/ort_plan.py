"""onnxruntime's plan, from the profile and the optimised graph of a second session.

The profile gives the order, and the bytes that each node allocated. That session does not recycle
dead buffers, so a node that allocates less than it returns must have written over an operand.
"""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache
from itertools import count
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper

from graphcert.adapters.ort_session import CPU, Session, session_options
from graphcert.interface import Buffer, Graph, Place, Plan, Step, Unsupported, Value
from graphcert.interface.models import names_read
from graphcert.interface.plan import ValueKind
from graphcert.models import all_nodes

Opener = Callable[..., Session]

_VIEWS = frozenset({"Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
# Which operand each result may take over, where that is not the first for the first.
_TAKES_OVER = {"BatchNormalization": {1: 3, 2: 4}, "Conv": {0: 3}, "FusedConv": {0: 3}}
_DTYPES = {"float": "float32", "double": "float64"}
_EVENT = "_kernel_time"


class _Measured(msgspec.Struct):
    provider: str = ""
    mem_requested_in_use_delta: str = ""
    output_type_shape: list[dict[str, list[int]]] = []


class _Event(msgspec.Struct):
    name: str
    ts: int
    args: _Measured


@cache
def _scratch() -> TemporaryDirectory[str]:
    """One for the process: removing a folder can take longer than a whole case."""
    return TemporaryDirectory(prefix="graphcert-")


def profiled_plan(
    model: ModelProto, feeds: Mapping[str, Any], optimization: str, open_session: Opener
) -> Plan:
    options = session_options(optimization)
    options.enable_profiling = True
    options.enable_mem_reuse = options.enable_mem_pattern = False
    folder = Path(_scratch().name)
    options.profile_file_prefix = str(folder / "profile")
    options.optimized_model_filepath = str(folder / "model.onnx")
    try:
        session = open_session(_with_names(model), options=options)
        session.run(deepcopy(feeds))
        profile = Path(session.engine.end_profiling()).read_bytes()
        events = msgspec.json.decode(profile, type=list[_Event])
        optimized = onnx.load(options.optimized_model_filepath, load_external_data=False).graph
    except Exception as error:
        raise Unsupported(f"onnxruntime cannot profile this model: {error}") from error
    finally:
        for path in folder.iterdir():
            path.unlink()
    ran = _outermost(events)
    for node in (node for node in optimized.node if not node.name):
        # It inlines a standard function without names, and reports those nodes by op and index.
        alike = [name for name in ran if re.fullmatch(rf"{node.op_type}_\d+", name)]
        unclaimed = set(alike) - {other.name for other in all_nodes(model)}
        node.name = unclaimed.pop() if len(unclaimed) == 1 else ""
    nodes = {node.name: node for node in optimized.node}
    if len(nodes) < len(optimized.node) or nodes.keys() - ran.keys():
        raise Unsupported("onnxruntime's profile does not name every node that it made")
    memory, origins = _Memory(optimized, feeds), _origins(model.graph, optimized)
    steps = [memory.step(nodes[n], seen, origins[n]) for n, seen in ran.items() if n in nodes]
    outputs = [output.name for output in optimized.output]
    graph = Graph("main", steps, [name for name in feeds if name in memory.values], outputs)
    return Plan([graph], memory.values, memory.buffers, {name: name for name in outputs})


def _outermost(events: list[_Event]) -> dict[str, _Measured]:
    """Events are listed as they end, so a body's come just before their branch's or loop's."""
    outer: list[_Event] = []
    for event in (event for event in events if event.name.endswith(_EVENT)):
        while outer and outer[-1].ts >= event.ts:
            outer.pop()
        outer.append(event)
    return {event.name.removesuffix(_EVENT): event.args for event in outer}


def _with_names(model: ModelProto) -> ModelProto:
    """Only a name links an event to a node."""
    if not all(node.name for node in all_nodes(model)):
        model = deepcopy(model)
        for node, number in zip(all_nodes(model), count()):
            node.name = node.name or f"unnamed {number}"
    return model


def _origins(source: GraphProto, optimized: GraphProto) -> dict[str, list[str]]:
    """A node that is new stands for the source nodes between its results and surviving values."""
    kept = {(node.name, node.op_type, node.domain) for node in source.node if node.name}
    producers = {name: node for node in source.node for name in node.output}
    surviving = {name for node in optimized.node for name in node.output}
    surviving.update(tensor.name for tensor in optimized.initializer)
    surviving.update(node.name.removesuffix("_nchwc") for node in optimized.node)
    origins = {}
    for node in optimized.node:
        found: dict[str, None] = {}
        # The blocked layout renames values, and names each node after its old result.
        pending = [] if node.op_type == "ReorderOutput" else [*node.output]
        pending += [node.name.removesuffix("_nchwc")] * node.name.endswith("_nchwc")
        if (node.name, node.op_type, node.domain) in kept:
            found[node.name] = None
        while pending:
            value = pending.pop()
            if value and (producer := producers.get(value)) and producer.name not in found:
                found[producer.name] = None
                pending += [name for name in producer.input if name not in surviving]
        origins[node.name] = [name for name in found if name]
    return origins


class _Memory:
    def __init__(self, graph: GraphProto, feeds: Mapping[str, Any]) -> None:
        self.values: dict[str, Value] = {}
        self.buffers: dict[str, Buffer] = {}
        for tensor in graph.initializer:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type).name
            self._add(tensor.name, Value(dtype, list(tensor.dims), "constant"))
        for name, feed in feeds.items():
            dense = isinstance(feed, np.ndarray | np.generic)
            self._add(
                name, Value(feed.dtype.name, feed.shape, "input") if dense else _opaque("input")
            )

    def step(self, node: NodeProto, seen: _Measured, origins: list[str]) -> Step:
        writes = [name for name in node.output if name]
        results = [_opaque("activation")] * len(writes)
        if len(seen.output_type_shape) == len(writes):
            shown = (pair for result in seen.output_type_shape for pair in result.items())
            results = [Value(_DTYPES.get(dtype, dtype.lower()), shape) for dtype, shape in shown]
        taken = self._taken_over(node, results, seen)
        for at, (name, value) in enumerate(zip(writes, results, strict=True)):
            self._add(name, value, taken.get(at))
        reads = names_read(node)
        for name in set(reads) - self.values.keys():  # sparse initializers, and optional feeds
            self.values[name] = _opaque("constant")
        view = 0 in taken and node.op_type in _VIEWS and len(writes) == 1
        return Step(
            node.op_type,
            "forward",
            origins,
            reads,
            writes,
            "view" if view else "compute",
            node.name,
        )

    def _taken_over(
        self, node: NodeProto, results: list[Value], seen: _Measured
    ) -> dict[int, Place]:
        """The places of the operands that account exactly for what the node did not allocate."""
        if seen.provider != CPU or not seen.mem_requested_in_use_delta:
            return {}
        taken = {}
        for result, operand in _TAKES_OVER.get(node.op_type, {0: 0}).items():
            if result < len(results) and operand < len(node.input):
                value = self.values.get(node.input[operand])
                if value and value.place and _size(value) == _size(results[result]) > 0:
                    taken[result] = value.place
        fresh = sum(_size(value) for at, value in enumerate(results) if at not in taken)
        return taken if fresh == int(seen.mem_requested_in_use_delta) else {}

    def _add(self, name: str, value: Value, place: Place | None = None) -> None:
        if place is None and (size := _size(value)):
            self.buffers[name], place = (
                Buffer(size, persistent=value.kind == "constant"),
                Place(name),
            )
        self.values[name] = msgspec.structs.replace(value, place=place)


def _opaque(kind: ValueKind) -> Value:
    return Value("object", None, kind)


def _size(value: Value) -> int:
    """Zero for what has no place that we know of: strings, sequences and packed types."""
    if value.shape is None or value.dtype not in np.sctypeDict:
        return 0
    dtype = np.dtype(value.dtype)
    plain = dtype.kind in "biuf" or dtype.name == "bfloat16"
    return dtype.itemsize * prod(value.shape) if plain else 0
