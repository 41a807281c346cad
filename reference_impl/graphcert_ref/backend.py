"""The reference compiler as a backend of the kit."""

from importlib.metadata import version

from onnx import ModelProto

from graphcert.interface import Backend, Capability, Request
from graphcert_ref.compiler import OPTIONAL_PASSES
from graphcert_ref.engines import EngineName, check_engine
from graphcert_ref.program import Program, compile


class ReferenceBackend(Backend):
    """`--backend-option verify=1` checks the IR after every pass."""

    name = "reference"
    version = version("graphcert")
    capabilities = frozenset(Capability)
    passes = OPTIONAL_PASSES
    engine: EngineName = "numpy"

    def __init__(self, verify: str = "0") -> None:
        check_engine(self.engine)
        self._verify = verify.lower() not in ("0", "false", "no")

    def compile(self, model: ModelProto, request: Request) -> Program:
        return compile(model, request, engine=self.engine, verify=self._verify)


class JitBackend(ReferenceBackend):
    """The same plans, on the tuned engine however small they are."""

    name = "reference-jit"
    engine: EngineName = "jit"
