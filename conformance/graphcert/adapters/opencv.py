"""OpenCV's dnn module. Values only."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from onnx import ModelProto

from graphcert.adapters.declining import declining, require_tensors, required_inputs
from graphcert.interface import Backend, Program, Request

# It states the types that a layer takes by asserting them.
_LACKS = ("== CV_32F",)


class OpenCvProgram(Program):
    def __init__(self, model: ModelProto) -> None:
        graph = self._graph = model.graph
        require_tensors("OpenCV", (*graph.input, *graph.output))
        with declining("OpenCV", _LACKS):
            self._net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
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
