"""onnxruntime, with its optimiser on unless an option says otherwise."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from onnx import ModelProto

from graphcert.adapters.ort_passes import PASSES
from graphcert.adapters.ort_plan import Opener, profiled_plan
from graphcert.adapters.ort_session import CPU, LEVELS, PROVIDERS, VERSION, Session
from graphcert.interface import Backend, Capability, Plan, Program, Request, Unsupported
from graphcert.interface.errors import unknown_name


class OnnxRuntimeProgram(Program):
    def __init__(self, model: ModelProto, optimization: str, open_session: Opener) -> None:
        self._model, self._optimization, self._open = model, optimization, open_session
        self._session = open_session(model, options=None)
        self._feeds: Mapping[str, Any] | None = None

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        self._feeds = feeds
        return self._session.run(feeds)

    def plan(self) -> Plan:
        if self._feeds is None:
            raise Unsupported("onnxruntime shows its order only by running")
        return profiled_plan(self._model, self._feeds, self._optimization, self._open)


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    version = VERSION

    def __init__(self, optimization: str = "all", provider: str = CPU) -> None:
        if optimization not in LEVELS:
            raise unknown_name("optimization level", optimization, LEVELS)
        if provider not in PROVIDERS:
            raise unknown_name("provider", provider, PROVIDERS)
        self._optimization, self._provider = optimization, provider
        self.passes = () if optimization == "off" else PASSES
        self.capabilities = [Capability.PLAN_ORDER, Capability.PLAN_ORIGINS]
        if provider == CPU:
            self.capabilities += [Capability.PLAN_BUFFERS, Capability.HOST_MEMORY]
        if optimization != "all":
            self.name = f"onnxruntime-{optimization}"

    def compile(self, model: ModelProto, request: Request) -> Program:
        open_session = partial(
            Session,
            optimization=self._optimization,
            provider=self._provider,
            disabled_passes=request.disabled_passes or (),
        )
        return OnnxRuntimeProgram(model, self._optimization, open_session)
