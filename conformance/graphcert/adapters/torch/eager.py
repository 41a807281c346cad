"""Eager torch. Its plan and its trace are both the record of what it dispatched."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from graphcert.adapters.torch.program import TorchProgram
from graphcert.adapters.torch.recorder import Recorder
from graphcert.adapters.translation.forward import Forward
from graphcert.adapters.translation.framework import Tensors
from graphcert.interface import Executed, Plan, Request, Unsupported
from graphcert.interface.plan import Role


class EagerProgram(TorchProgram):
    def __init__(self, forward: Forward, request: Request) -> None:
        super().__init__(forward, request)
        self._records: list[Recorder] = []

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        self._records = []
        return super().run(feeds)

    def step(self, given: Tensors, probes: Tensors, number: int, seed: int) -> Tensors:
        recorder = Recorder([node.name for node in self.forward.nodes], number)
        self._records.append(recorder)
        recorder.declare({name: x for name, x in given.items() if name not in self.stored}, "input")
        recorder.declare(self.stored, "weight")
        sums = {f"sum:{name}": w.grad for name, w in self.stored.items() if w.grad is not None}
        recorder.declare(self.moments() | sums, "state")
        recorder.persist(sums, False)
        values = super().step(given, probes, number, seed)
        recorder.adopt(self.moments())
        recorder.hand_back({name: values[name] for name in self.forward.anchors})
        return values

    def phase(self, role: Role) -> AbstractContextManager[Any]:
        return self._records[-1].phase(role)

    def evaluate(self, given: Tensors, probes: Tensors) -> Tensors:
        return self.forward(self._records[-1], given, probes, self.wanted)

    def plan(self) -> Plan:
        if not self._records:
            raise Unsupported("eager torch has no plan until it has run")
        return self._records[-1].plan()

    def trace(self) -> Sequence[Executed]:
        return [executed for record in self._records for executed in record.trace]
