"""`onnx:MODULE`: any module that implements ONNX's own backend interface."""

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any
from unittest import SkipTest

from onnx import ModelProto

from graphcert.interface import Backend, BadInput, Capability, Program, Request, Unsupported


class StandardBackend(Backend):
    """Options other than `device` reach `prepare` as keyword strings."""

    def __init__(self, module: ModuleType, device: str = "CPU", **options: str) -> None:
        if not hasattr(module, "prepare"):
            raise BadInput(f"{module.__name__} is not an ONNX backend: it has no `prepare`")
        if hasattr(module, "supports_device") and not module.supports_device(device):
            raise BadInput(f"{module.__name__} does not support the device {device!r}")
        self._module, self._device, self._options = module, device, options
        self.name = module.__name__
        package = sys.modules.get(module.__name__.partition(".")[0])
        self.version = str(getattr(package, "__version__", "unknown"))
        self.capabilities = [Capability.HOST_MEMORY] if device == "CPU" else []

    def compile(self, model: ModelProto, request: Request) -> Program:
        module = self._module
        try:
            if hasattr(module, "is_compatible") and not module.is_compatible(model, self._device):
                raise Unsupported("the backend's is_compatible declines the model")
            return _StandardProgram(model, module.prepare(model, self._device, **self._options))
        except (SkipTest, NotImplementedError) as error:  # how that interface declines
            raise Unsupported(str(error) or type(error).__name__) from None


class _StandardProgram(Program):
    def __init__(self, model: ModelProto, prepared: Any) -> None:
        self._inputs = [value.name for value in model.graph.input]
        self._outputs = [value.name for value in model.graph.output]
        self._prepared = prepared

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            results = self._prepared.run([feeds[name] for name in self._inputs if name in feeds])
        except (SkipTest, NotImplementedError) as error:
            raise Unsupported(str(error) or type(error).__name__) from None
        if isinstance(results, Mapping):
            return results
        if not isinstance(results, list | tuple):
            results = [results]
        return dict(zip(self._outputs, results, strict=True))
