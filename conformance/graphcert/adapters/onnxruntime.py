"""onnxruntime, with its optimiser on unless an option says otherwise."""

from collections.abc import Mapping
from typing import Any

from onnx import ModelProto

from graphcert.adapters.ort_passes import PASSES
from graphcert.adapters.ort_session import CPU, LEVELS, VERSION, Session, ort
from graphcert.interface import Backend, Capability, Program, Request
from graphcert.interface.errors import unknown_name


class OnnxRuntimeProgram(Program):
    def __init__(self, session: Session) -> None:
        self._session = session

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._session.run(feeds)


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    version = VERSION

    def __init__(self, optimization: str = "all", provider: str = CPU) -> None:
        if optimization not in LEVELS:
            raise unknown_name("optimization level", optimization, LEVELS)
        if provider not in ort.get_available_providers():
            raise unknown_name("provider", provider, ort.get_available_providers())
        self._optimization, self._provider = optimization, provider
        self.passes = () if optimization == "off" else PASSES
        self.capabilities = [Capability.HOST_MEMORY] if provider == CPU else []
        if optimization != "all":
            self.name = f"onnxruntime-{optimization}"

    def compile(self, model: ModelProto, request: Request) -> Program:
        disabled = request.disabled_passes or ()
        return OnnxRuntimeProgram(Session(model, self._optimization, self._provider, disabled))
