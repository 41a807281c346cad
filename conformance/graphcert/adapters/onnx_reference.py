"""`onnx.reference`, the evaluator that ships with ONNX. Values only."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from graphcert.interface import Backend, Program, Request, Unsupported


@contextmanager
def _declining() -> Iterator[None]:
    """It lacks an op or a form of one, or an op needs a package that is not installed."""
    try:
        yield
    except (NotImplementedError, ImportError) as error:
        raise Unsupported(f"onnx.reference: {str(error).partition(', found')[0][:200]}") from error


class OnnxReferenceProgram(Program):
    def __init__(self, model: onnx.ModelProto) -> None:
        with _declining():
            self._evaluator = ReferenceEvaluator(model)
        self._outputs = model.graph.output

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        with _declining(), np.errstate(all="ignore"):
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
