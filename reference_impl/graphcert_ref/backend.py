"""The reference compiler as a backend of the kit."""

from importlib.metadata import version

from onnx import ModelProto

from graphcert.interface import Backend, Capability, Request
from graphcert_ref.compiler import OPTIONAL_PASSES
from graphcert_ref.program import Program, compile

_NOT_OFFERED = {Capability.FUSE}


class ReferenceBackend(Backend):
    """`--backend-option verify=1` checks the IR after every pass."""

    name = "reference"
    version = version("graphcert")
    capabilities = frozenset(Capability) - _NOT_OFFERED
    passes = OPTIONAL_PASSES

    def __init__(self, verify: str = "0") -> None:
        self._verify = verify.lower() not in ("0", "false", "no")

    def compile(self, model: ModelProto, request: Request) -> Program:
        return compile(model, request, verify=self._verify)
