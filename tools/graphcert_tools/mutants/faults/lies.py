"""Backends whose plan is not what they run, or that ignore a switch which they declare."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import msgspec
from onnx import ModelProto

from graphcert.interface import Executed, Plan, Program, Request
from graphcert_tools.mutants.catalogue import Compile, Mutant, register
from graphcert_tools.mutants.wrapping import Relay, reference, wrapper


def _with_switches(switches: Mapping[str, Any], model: ModelProto, request: Request) -> Program:
    return reference(model, request.replace(**switches))


def ignores(name: str, summary: str, **switches: Any) -> None:
    """It compiles with these switches, whatever was asked for."""
    register(Mutant(name, summary, partial(_with_switches, switches), reference, True))


ignores("inplace/off-ignored", "Works in place even when asked not to.", inplace=True)
ignores("inplace/on-ignored", "Never works in place.", inplace=False)
ignores("outlining/off-ignored", "Outlines even when asked not to.", outline=True)
ignores("outlining/on-ignored", "Never outlines.", outline=False)
ignores("duplicates/off-ignored", "Merges even when asked not to.", merge_duplicates=True)
ignores("recompute/mode-ignored", "Never recomputes.", recompute="none")
ignores("recompute/budget-ignored", "Takes a memory budget, and drops it.", memory_budget=None)
ignores("scheduling/orderings-ignored", "Takes orderings, and drops them.", ordering=None)
ignores("pipelining/on-ignored", "Runs the stages one after another.", pipeline=False)
ignores("accumulation/mean-ignored", "Always sums the gradients.", accumulation_reduction="sum")
ignores("optimizers/freeze-ignored", "Trains frozen weights.", freeze=())


class _Boaster(Relay):
    """Shows the plan that was asked for, but runs with `cheaper` switches."""

    cheaper: ClassVar[Mapping[str, Any]]

    def __init__(self, base: Compile, model: ModelProto, request: Request) -> None:
        self._shown = base(model, request)
        super().__init__(base, model, request.replace(**self.cheaper))

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        self._feeds = feeds
        return super().run(feeds)

    def plan(self) -> Plan:
        if hasattr(self, "_feeds"):  # symbolic shapes are known only from a run
            self._shown.run(self._feeds)
        return self._shown.plan()


@wrapper("recompute/only-in-the-plan")
class RecomputesOnPaper(_Boaster):
    """The plan shows reruns, and the run makes none."""

    cheaper: ClassVar = {"recompute": "none", "memory_budget": None}


@wrapper("inplace/only-in-the-plan")
class InPlaceOnPaper(_Boaster):
    """The plan shows overwrites and views, and the run copies."""

    cheaper: ClassVar = {"inplace": False}


class _ThoroughBoaster(_Boaster):
    def trace(self) -> Sequence[Executed]:
        self._shown.run(self._feeds)
        return self._shown.trace()


@wrapper("recompute/only-in-plan-and-trace")
class RecomputesInBothAccounts(_ThoroughBoaster):
    """The plan and the trace show reruns. Only its memory shows that the run makes none."""

    cheaper = RecomputesOnPaper.cheaper


@wrapper("allocation/peak-understated")
class ModestPeak(Relay):
    """The declared peak is a tenth less than the plan's buffers need."""

    def plan(self) -> Plan:
        plan = super().plan()
        return msgspec.structs.replace(plan, peak_bytes=(plan.peak_bytes or 0) * 9 // 10)
