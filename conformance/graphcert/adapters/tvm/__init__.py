"""Apache TVM: its ONNX importer, and the default Relax pipeline for the CPU."""

import io
import os
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from copy import deepcopy
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from graphcert.adapters.declining import declining, require_tensors, required_inputs
from graphcert.adapters.translation.framework import DTYPES
from graphcert.interface import Backend, Capability, Plan, Program, Request
from graphcert.models import all_nodes, default_opset, trains_batch_norm

os.environ.setdefault("TVM_NUM_THREADS", "1")

import tvm
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from graphcert.adapters.tvm.plan import PlanReader
from graphcert.adapters.tvm.sources import sources_of

_LACKS = (
    # Shapes and axes that are not constants.
    "requires the input new shape to be Shape",
    "no value in Constant",
    "to have the shape with constraint",
    # Types, and empty tensors.
    "unknown dtype",
    "only applies to float",
    "Cannot decide min_value",
    "Cannot decide max_value",
    "Target dimensions must be >= 1",
)
_SHORT_CONSTANTS = {"value_float": np.float32, "value_int": np.int64}


class _Snapshot:
    """Keeps the main function as the memory planner left it."""

    def __init__(self, kept: list[Any]) -> None:
        self._kept = kept

    def run_after_pass(self, module: Any, info: Any) -> None:
        if info.name == "StaticPlanBlockMemory":
            self._kept.append(module["main"])


_Instrument = tvm.instrument.pass_instrument(_Snapshot)


def _with_tensor_constants(model: ModelProto) -> ModelProto:
    """The importer reads only one of the ways to spell a Constant."""
    model = deepcopy(model)
    for node in all_nodes(model):
        for attribute in node.attribute if node.op_type == "Constant" else ():
            if dtype := _SHORT_CONSTANTS.get(attribute.name.removesuffix("s")):
                array = np.array(helper.get_attribute_value(attribute), dtype)
                attribute.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(array)))
    return model


def _to_array(result: Any) -> Any:
    """TVM returns the result of a Shape as a tuple of numbers, and a sequence as one of tensors."""
    if isinstance(result, tvm.runtime.Tensor):
        return result.numpy()
    if isinstance(result, tvm.runtime.ShapeTuple | int):
        return np.array(result, np.int64)
    return [_to_array(item) for item in result]


class TvmProgram(Program):
    def __init__(self, model: ModelProto, request: Request) -> None:
        graph = self._graph = _with_tensor_constants(model).graph
        require_tensors("TVM", graph.input)
        shapes = {name: list(shape) for name, shape in request.input_shapes.items()}
        self._importer = ONNXGraphImporter(shapes, "float32")
        with (
            declining("TVM", _LACKS),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
        ):
            module = self._importer.from_onnx(graph, default_opset(model))
        self._imported = module["main"]
        if not any(map(trains_batch_norm, graph.node)):
            module = relax.transform.DecomposeOpsForInference()(module)
        if request.inplace:
            module = relax.transform.DataflowUseInplaceCalls()(module)
        self._planned: list[Any] = []
        watching = tvm.transform.PassContext(instruments=[_Instrument(self._planned)])
        with declining("TVM", _LACKS), watching:
            executable = tvm.compile(module, target="llvm")
        self._machine = relax.VirtualMachine(executable, tvm.cpu())

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        names = required_inputs("TVM", self._graph, feeds)
        results = self._machine["main"](*(tvm.runtime.tensor(feeds[name]) for name in names))
        names = [output.name for output in self._graph.output]
        return dict(zip(names, map(_to_array, results if names[1:] else [results]), strict=True))

    def plan(self) -> Plan:
        sources = sources_of(self._graph, self._importer._nodes, self._imported)
        outputs = [output.name for output in self._graph.output]
        inputs = required_inputs("TVM", self._graph, ())
        return PlanReader(sources).read(self._planned[-1], inputs, outputs)


class TvmBackend(Backend):
    name = "tvm"
    version = tvm.__version__
    capabilities = (
        Capability.INPLACE,
        Capability.PLAN_ORDER,
        Capability.PLAN_ORIGINS,
        Capability.PLAN_BUFFERS,
        Capability.PLAN_CALLS,
    )
    dtypes = DTYPES | {"uint16", "uint32", "uint64"}
    inline_functions = True

    def compile(self, model: ModelProto, request: Request) -> Program:
        return TvmProgram(model, request)
