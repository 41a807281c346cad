"""Graph optimisers: functions from model to model, whose results run on unoptimised onnxruntime."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from onnx import ModelProto, checker, shape_inference

from graphcert.adapters.declining import required_inputs
from graphcert.adapters.ort_session import Session
from graphcert.interface import Backend, Program, Request, Unsupported
from graphcert.interface.backend import EVERY_PASS
from graphcert.models import with_statistics_exposed


def _is_standard(optimized: ModelProto, original: ModelProto) -> bool:
    """Whether it is valid ONNX, in no domain that the optimiser added."""
    try:
        checker.check_model(optimized, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError):
        return False
    return {o.domain for o in optimized.opset_import} <= {o.domain for o in original.opset_import}


class OptimizedProgram(Program):
    def __init__(self, original: ModelProto, optimized: ModelProto) -> None:
        self._original = original
        self._outputs = [value.name for value in optimized.graph.output]
        # An optimiser may drop an input that nothing reads.
        self._inputs = {value.name for value in optimized.graph.input}
        try:
            self._session = Session(with_statistics_exposed(optimized))
        except Exception as error:
            Session(original)  # unsupported, if the runner is what falls short
            if isinstance(error, Unsupported) and _is_standard(optimized, original):
                raise
            raise RuntimeError(f"the optimised model does not load: {error}") from error

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            results = self._session.run({n: x for n, x in feeds.items() if n in self._inputs})
        except Exception as error:
            try:
                Session(self._original).run(feeds)
            except Exception:
                raise Unsupported("onnxruntime cannot run the model as it was given") from error
            raise RuntimeError(f"the optimised model does not run: {error}") from error
        return {name: results[name] for name in self._outputs}


class OptimizerBackend(Backend):
    """`function` gets a copy of the model. It returns the new one, or None if it edits in place."""

    borrowed_runner = True

    def __init__(self, function: Callable[[ModelProto], ModelProto | None]) -> None:
        self._function = function
        self.name = self.name or getattr(function, "__name__", "optimizer")

    def compile(self, model: ModelProto, request: Request) -> Program:
        if EVERY_PASS in (request.disabled_passes or ()):
            return OptimizedProgram(model, model)
        given = deepcopy(model)
        optimized = self._function(given)
        if not isinstance(optimized, ModelProto | None):
            raise TypeError(f"the optimiser returned {type(optimized).__name__}, not a ModelProto")
        return OptimizedProgram(model, given if optimized is None else optimized)


class OnnxScriptBackend(OptimizerBackend):
    name = "onnxscript"

    def __init__(self) -> None:
        import onnxscript.optimizer

        self.version = onnxscript.__version__
        super().__init__(onnxscript.optimizer.optimize)


class _SlimProgram(Program):
    """onnxslim sets out to make a constant of every input that has an initializer."""

    def __init__(self, original: ModelProto, program: Program) -> None:
        self._graph, self._program = original.graph, program

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        required_inputs("onnxslim", self._graph, feeds)
        return self._program.run(feeds)


class OnnxSlimBackend(OptimizerBackend):
    name = "onnxslim"

    def __init__(self) -> None:
        import onnxslim

        self.version = onnxslim.__version__
        super().__init__(onnxslim.slim)

    def compile(self, model: ModelProto, request: Request) -> Program:
        return _SlimProgram(model, super().compile(model, request))
