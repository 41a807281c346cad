"""OpenCV's dnn module. Values only."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from onnx import ModelProto

from graphcert.adapters.declining import declining, require_tensors, required_inputs
from graphcert.interface import Backend, Program, Request, Unsupported
from graphcert.models import trains_batch_norm

# It states the types that a layer takes by asserting them.
_LACKS = ("== CV_32F", "Unknown reduction")


def _read(model: ModelProto) -> Any:
    """The importer swallows its errors and returns an empty net. This raises the first of them."""
    errors: list[str] = []
    cv2.redirectError(lambda _status, _function, message, *_: errors.append(message))
    try:
        net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    finally:
        cv2.redirectError(None)
    if errors and net.empty():
        raise RuntimeError(f"the model does not load: {errors[0]}")
    return net


class OpenCvProgram(Program):
    def __init__(self, model: ModelProto) -> None:
        graph = self._graph = model.graph
        require_tensors("OpenCV", (*graph.input, *graph.output))
        if any(map(trains_batch_norm, graph.node)):  # it says so only by a failed assertion
            raise Unsupported("OpenCV has no training BatchNormalization")
        with declining("OpenCV", _LACKS):
            self._net = _read(model)
        self._outputs = [output.name for output in graph.output]

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        with declining("OpenCV", _LACKS):
            for name in required_inputs("OpenCV", self._graph, feeds):
                self._net.setInput(cv2.Mat(np.asarray(feeds[name]), wrap_channels=False), name)
            return dict(zip(self._outputs, self._net.forward(self._outputs), strict=True))


class OpenCvBackend(Backend):
    name = "opencv"
    version = cv2.__version__
    dtypes = ("float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "bool")
    precision = "float32"
    inline_functions = True

    def __init__(self) -> None:
        cv2.setNumThreads(1)

    def compile(self, model: ModelProto, request: Request) -> Program:
        return OpenCvProgram(model)
