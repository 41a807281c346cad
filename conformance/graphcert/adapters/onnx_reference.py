"""`onnx.reference`, the evaluator that ships with ONNX. Values only."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from graphcert.adapters.declining import declining
from graphcert.interface import Backend, Program, Request


class OnnxReferenceProgram(Program):
    def __init__(self, model: onnx.ModelProto) -> None:
        with declining("onnx.reference"):
            self._evaluator = ReferenceEvaluator(model)
        self._outputs = model.graph.output

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        with declining("onnx.reference"), np.errstate(all="ignore"):
            results = self._evaluator.run(None, dict(feeds))
        return {
            output.name: np.asarray(result) if isinstance(result, np.generic) else result
            for output, result in zip(self._outputs, results, strict=True)
        }


class OnnxReferenceBackend(Backend):
    name = "onnx-reference"
    version = onnx.__version__

    def compile(self, model: onnx.ModelProto, request: Request) -> Program:
        return OnnxReferenceProgram(model)
