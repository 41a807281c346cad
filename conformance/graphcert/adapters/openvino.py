"""OpenVINO's CPU plugin. Order and origins come from its runtime model."""

import os
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
from onnx import ModelProto

from graphcert.adapters.declining import declining, require_tensors, required_inputs
from graphcert.adapters.translation.framework import DTYPES
from graphcert.interface import (
    Array,
    Backend,
    Capability,
    Graph,
    Plan,
    Program,
    Request,
    Step,
)

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino as ov

# Left alone, it computes in bfloat16 or float16 on a processor that has them.
_SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",
    "INFERENCE_NUM_THREADS": 1,
    "ENABLE_CPU_PINNING": False,
}
_NOT_STEPS = ("Input", "Const", "Output")


def _to_tensor(feed: Array) -> Any:
    feed = np.asarray(feed, order="C")
    if feed.dtype == ml_dtypes.bfloat16:
        return ov.Tensor(feed.reshape(-1).view(np.uint16), ov.Shape(feed.shape), ov.Type.bf16)
    return feed


def _to_array(tensor: Any) -> Array:
    """A copy, as the tensor belongs to the request and the next run writes over it."""
    array = np.array(tensor.data)
    return array.view(ml_dtypes.bfloat16) if tensor.element_type == ov.Type.bf16 else array


def _value(port: Any) -> str:
    return f"{port.get_node().get_name()}:{port.get_index()}"


class OpenVinoProgram(Program):
    def __init__(self, core: Any, model: ModelProto) -> None:
        graph = self._graph = model.graph
        require_tensors("OpenVINO", (*graph.input, *graph.output))
        with declining("OpenVINO"):
            read = core.read_model(model.SerializeToString())
            self._compiled = core.compile_model(read, "CPU", _SETTINGS)
        self._request = self._compiled.create_infer_request()

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        names = required_inputs("OpenVINO", self._graph, feeds)
        ports = self._compiled.inputs
        # An input can lose its name to an output, or be dropped if unread.
        if len(ports) < len(names):
            names = [next(iter(port.names & feeds.keys())) for port in ports]
        with declining("OpenVINO"):
            self._request.infer([_to_tensor(feeds[name]) for name in names], share_inputs=True)
        results = map(_to_array, self._request.output_tensors)
        return dict(zip((output.name for output in self._graph.output), results, strict=True))

    def plan(self) -> Plan:
        # A node that makes an output is renamed after it.
        outputs = {output.name for output in self._graph.output}
        named = [node for node in self._graph.node if node.name]
        sources = {name: node.name for node in named for name in outputs.intersection(node.output)}
        sources |= {node.name: node.name for node in named}
        steps = {}
        for op in self._compiled.get_runtime_model().get_ordered_ops():
            facts = {key: value.astype(str) for key, value in op.get_rt_info().items()}
            if facts.get("layerType", "Output") not in _NOT_STEPS:
                layers = facts["originalLayersNames"].split(",")
                origins = list(dict.fromkeys(sources[name] for name in layers if name in sources))
                steps[int(facts["execOrder"])] = Step(
                    facts["layerType"],
                    origins=origins,
                    reads=[_value(port) for port in op.input_values()],
                    writes=[_value(port) for port in op.outputs()],
                    kind="fused" if len(origins) > 1 else "compute",
                    name=op.get_friendly_name(),
                )
        return Plan([Graph("main", [steps[at] for at in sorted(steps)])])


class OpenVinoBackend(Backend):
    name = "openvino"
    version = ov.get_version().partition("-")[0]
    capabilities = (Capability.PLAN_ORDER, Capability.PLAN_ORIGINS, Capability.HOST_MEMORY)
    dtypes = DTYPES | {"uint16", "uint32", "uint64"}
    precision = "float32"
    inline_functions = True

    def __init__(self) -> None:
        self._core = ov.Core()

    def compile(self, model: ModelProto, request: Request) -> Program:
        return OpenVinoProgram(self._core, model)
