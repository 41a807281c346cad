"""Any mutant as a `--backend`: this module for `onnx:`, and `Reference` for `py:`."""

from collections.abc import Sequence
from typing import Any

from onnx import ModelProto

from graphcert.interface import Backend, BadInput, Capability, Program, Request
from graphcert_tools.mutants.catalogue import Compile, mutant_named


def _compiler(name: str, sound: str, on_reference: bool) -> Compile:
    mutant = mutant_named(name)
    if mutant.on_reference != on_reference:
        raise BadInput(f"the mutant {name} needs --backend={mutant.choice().spec}")
    mutant.changed_lines()
    return mutant.faulty if sound == "0" else mutant.sound


class Reference(Backend):
    """`sound=1` takes the fault out again."""

    capabilities = frozenset(Capability)

    def __init__(self, mutant: str, sound: str = "0") -> None:
        from graphcert_ref.compiler import OPTIONAL_PASSES  # the other mutants start without it

        self.name, self.passes = f"mutant {mutant}", OPTIONAL_PASSES
        self._compile = _compiler(mutant, sound, on_reference=True)

    def compile(self, model: ModelProto, request: Request) -> Program:
        return self._compile(model, request)


class _Prepared:
    def __init__(self, model: ModelProto, compile_model: Compile) -> None:
        self._names = [value.name for value in model.graph.input]
        stored = {tensor.name for tensor in model.graph.initializer}
        self._optional = [name for name in self._names if name in stored]
        self._program = compile_model(model, Request())

    def run(self, inputs: Sequence[Any]) -> Any:
        """Inputs come by position, so a short list leaves out the last that have defaults."""
        left_out = self._optional[::-1][: len(self._names) - len(inputs)]
        names = [name for name in self._names if name not in left_out]
        return self._program.run(dict(zip(names, inputs, strict=True)))


def prepare(model: ModelProto, device: str, mutant: str = "", sound: str = "0") -> _Prepared:
    return _Prepared(model, _compiler(mutant, sound, on_reference=False))
