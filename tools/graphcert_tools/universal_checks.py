"""The structural checks that follow from a request alone, whatever the graph.

Random graphs and users' models get these, and they stay true while a case is being reduced.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

from graphcert.cases.case import Case
from graphcert.checks.base import Check
from graphcert.checks.calls import Graphs, Share
from graphcert.checks.inplace import InPlace
from graphcert.checks.memory import PeakAtMost
from graphcert.checks.order import InOrder, UpdatesFollowReads
from graphcert.checks.placement import CrossesDevicesByCopies, Placed
from graphcert.checks.plan import PlanHoldsLatestRun, PlanIsTight
from graphcert.checks.reruns import Recomputed
from graphcert.checks.steps import Steps
from graphcert.interface import Capability, Description, Hint, Request
from graphcert.interface.models import bodies

_ELEMENTWISE = frozenset({"Abs", "Add", "Exp", "Mul", "Neg", "Relu", "Sigmoid", "Sub", "Tanh"})
_COSTLY = frozenset({"Conv", "MatMul"})
_WORKING = _COSTLY | {"Cos", "Exp", "Gemm", "Sigmoid", "Sin", "Softmax", "Tanh"}
_NORMS = frozenset({"BatchNormalization", "InstanceNormalization", "LayerNormalization"})
_SMOOTH = _WORKING | _ELEMENTWISE | {"ReduceMean", "ReduceSum"}
_MOST_TAGS = 8


def value_checks(case: Case, backend: Description) -> list[Check]:
    """Those of a case's own checks that hold under any switches, and that the backend can take."""
    own = [check for check in case.checks if check.part == "values"]
    return [c for c in own if backend.capabilities.issuperset((*c.shows, *c.needs))]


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
    yield from _of_hints(case, hints)
    if len(case.runs) > 1 and not request.leading_shape:
        yield PlanHoldsLatestRun("PLAN-2")
    if request.memory_budget is not None:
        yield PeakAtMost("REC-15", request.memory_budget, needs=(Capability.MEMORY_BUDGET,))
    if request.optimizer is not None:
        yield UpdatesFollowReads("SCH-5")
    if request.optimizer is not None and "recompute" not in (request.disabled_passes or ()):
        yield from _of_reruns(case, hints)
    costly = [node.name for node in nodes if node.op_type in _COSTLY and request.loss is not None]
    if kept := tuple(name for name in costly if _is_kept(request, hints[name])):
        needs = (Capability.RECOMPUTE_MANUAL, Capability.PLAN_ORIGINS)
        yield Recomputed("REC-3", nodes=kept, exactly=0, needs=needs)


def _is_kept(request: Request, hint: Hint) -> bool:
    """Whether a MatMul or Conv with this hint must run only once."""
    if request.recompute == "none" or hint.recompute == "checkpoint":
        return True
    sparing = request.recompute in ("manual", "norm_only") and request.memory_budget is None
    return sparing and hint.recompute is None


def _of_hints(case: Case, hints: Mapping[str, Hint]) -> Iterator[Check]:
    """Only of nodes that compute, since a compiler may drop or rewrite one that moves data."""
    nodes = [node for node in case.model.graph.node if node.name and node.op_type in _WORKING]
    for node in nodes if not case.request.devices else ():
        if (device := hints[node.name].device) is not None:
            yield Placed("TRN-6", places={node.name: device}, needs=(Capability.DEVICES,))
    for node in nodes:
        if hints[node.name].keep:
            yield Steps("PAT-6", nodes=(node.name,), at_least=1, needs=(Capability.KEEP,))
    tagged = [node for node in nodes if hints[node.name].outline_tag]
    for a, b in combinations(tagged[:_MOST_TAGS], 2):
        if a.op_type == b.op_type and hints[a.name].outline_tag != hints[b.name].outline_tag:
            needs = (Capability.OUTLINE_THRESHOLD,)
            yield Share("OUT-8", nodes=(a.name, b.name), expected=False, needs=needs)


def _of_reruns(case: Case, hints: Mapping[str, Hint]) -> Iterator[Check]:
    """Only of nodes whose results a gradient surely needs, and that nothing else keeps."""
    request, needed = case.request, _scaled_by_a_weight(case)
    nodes = [node for node in case.model.graph.node if node.name and node.output[0] in needed]
    if request.pipeline or request.merge_duplicates is not False:
        return
    for node in nodes:
        mark = hints[node.name].recompute
        if (
            request.recompute not in (None, "none")
            and mark == "recompute"
            and node.op_type in _WORKING
        ):
            needs = (Capability.RECOMPUTE_MANUAL, Capability.PLAN_ORIGINS)
            yield Recomputed("REC-2", nodes=(node.name,), exactly=1, needs=needs)
        if request.recompute == "norm_only" and mark is None and node.op_type in _NORMS:
            needs = (Capability.RECOMPUTE_NORM_ONLY, Capability.PLAN_ORIGINS)
            yield Recomputed("REC-4", nodes=(node.name,), exactly=1, needs=needs)


def _scaled_by_a_weight(case: Case) -> set[str]:
    """The values, less anchors, that are multiplied by a trained weight on a way to the loss."""
    request, found = case.request, set[str]()
    trained = set(() if request.freeze else request.trainable or ())
    to_loss = {request.loss}
    for node in reversed(case.model.graph.node):
        if node.output[0] in to_loss and node.op_type in _SMOOTH:
            to_loss.update(node.input[:1] if node.op_type.startswith("Reduce") else node.input)
            if node.op_type in (*_COSTLY, "Mul") and trained.intersection(node.input[:2]):
                found.update(node.input[:2])
    return found - set(case.anchors)
