"""The structural checks that follow from a request alone, whatever the graph.

Random graphs and users' models get these, and they stay true while a case is being reduced.
"""

from collections.abc import Iterator
from dataclasses import replace

from graphcert.cases.case import Case
from graphcert.checks.base import Check
from graphcert.checks.calls import Graphs
from graphcert.checks.inplace import InPlace
from graphcert.checks.memory import PeakAtMost
from graphcert.checks.order import InOrder, UpdatesFollowReads
from graphcert.checks.placement import CrossesDevicesByCopies
from graphcert.checks.plan import PlanIsTight
from graphcert.checks.reruns import Recomputed
from graphcert.interface import Capability, Description, Hint
from graphcert.interface.models import bodies

_ELEMENTWISE = frozenset({"Abs", "Add", "Exp", "Mul", "Neg", "Relu", "Sigmoid", "Sub", "Tanh"})
_COSTLY = frozenset({"Conv", "MatMul"})


def with_universal_checks(case: Case, backend: Description) -> Case:
    return replace(case, checks=(*case.checks, *universal_checks(case, backend)))


def universal_checks(case: Case, backend: Description) -> list[Check]:
    """Those that this backend shows enough for."""
    can = backend.capabilities
    if Capability.PLAN_ORDER not in can:
        return []
    return [check for check in _implied(case) if can.issuperset((*check.shows, *check.needs))]


def _implied(case: Case) -> Iterator[Check]:
    request, nodes = case.request, [node for node in case.model.graph.node if node.name]
    hints = {node.name: request.hints.get(node.name, Hint()) for node in nodes}
    yield PlanIsTight("PLAN-3")
    elementwise = tuple(node.name for node in nodes if node.op_type in _ELEMENTWISE)
    if request.inplace is False and elementwise:
        yield InPlace("INP-6", nodes=elementwise, exactly=0, needs=(Capability.INPLACE,))
    never = {n for n, h in hints.items() if (h.inplace_priority, h.inplace_operand) == (0, None)}
    if barred := tuple(name for name in elementwise if name in never):
        yield InPlace("INP-10", nodes=barred, exactly=0, needs=(Capability.INPLACE_PRIORITY,))
    flat = not case.model.functions and not any(map(bodies, case.model.graph.node))
    if request.outline is False and flat:
        yield Graphs("OUT-5", exactly=1, needs=(Capability.OUTLINE,))
    for pair in request.ordering or ():
        yield InOrder("SCH-3", (pair.before, pair.after), needs=(Capability.ORDERING,))
    if request.devices or any(hint.device for hint in hints.values()):
        yield CrossesDevicesByCopies("TRN-12", needs=(Capability.DEVICES,))
    if request.memory_budget is not None:
        yield PeakAtMost("REC-15", request.memory_budget, needs=(Capability.MEMORY_BUDGET,))
    if request.optimizer is not None:
        yield UpdatesFollowReads("SCH-5")
    if request.loss is not None and request.recompute in ("none", "manual"):
        may_add = request.recompute == "manual" and request.memory_budget is not None
        safe = ("checkpoint",) if may_add else ("checkpoint", None)
        costly = [node.name for node in nodes if node.op_type in _COSTLY]
        if kept := tuple(name for name in costly if hints[name].recompute in safe):
            needs = (Capability.RECOMPUTE_MANUAL, Capability.PLAN_ORIGINS)
            yield Recomputed("REC-3", nodes=kept, exactly=0, needs=needs)
