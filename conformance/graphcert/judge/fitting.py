"""Fits a case to what a backend declares."""

from collections.abc import Iterator, Mapping
from typing import Any

from onnx import ModelProto, helper

from graphcert.cases.case import Case
from graphcert.interface import Capability, Description, Hint, Request, Unsupported
from graphcert.judge.observation import Job
from graphcert.models import default_opset, with_functions_inlined, with_outputs

_RECOMPUTE = frozenset(c for c in Capability if c.startswith("recompute."))
SWITCHES: Mapping[str, Capability] = {
    "memory_budget": Capability.MEMORY_BUDGET,
    "inplace": Capability.INPLACE,
    "outline": Capability.OUTLINE,
    "outline_threshold": Capability.OUTLINE_THRESHOLD,
    "outline_trim": Capability.OUTLINE_THRESHOLD,
    "patterns": Capability.PATTERNS,
    "merge_duplicates": Capability.MERGE_DUPLICATES,
    "fuse": Capability.FUSE,
    "merge_updates": Capability.MERGE_UPDATES,
    "merge_threshold": Capability.MERGE_UPDATES,
    "devices": Capability.DEVICES,
    "pipeline": Capability.PIPELINE,
    "ordering": Capability.ORDERING,
}
HINTS: Mapping[str, Capability] = {
    "recompute": Capability.RECOMPUTE_MANUAL,
    "inplace_priority": Capability.INPLACE_PRIORITY,
    "inplace_operand": Capability.INPLACE_PRIORITY,
    "schedule_priority": Capability.SCHEDULE_PRIORITY,
    "device": Capability.DEVICES,
    "stage": Capability.PIPELINE,
    "outline_tag": Capability.OUTLINE_THRESHOLD,
    "exclude_patterns": Capability.PATTERNS,
    "keep": Capability.KEEP,
}


def fit(case: Case, backend: Description, measure_memory: bool = False) -> Job:
    """Raises `Unsupported` if the backend cannot give the result that the case asks for."""
    declared = backend.capabilities
    if lacking := sorted(set(_binding(case)) - declared):
        raise Unsupported(lacks(lacking))
    _require_readable(case.model, backend)
    model, request = case.model, drop_undeclared(case.request, declared)
    if request.anchors is not None and not declared & {Capability.ANCHORS, Capability.TRAINING}:
        model, request = with_outputs(model, request.anchors), request.replace(anchors=None)
    if backend.inline_functions and model.functions:
        model = with_functions_inlined(model)
    return Job(model, request, case.runs, measure_memory)


def lacks(capabilities: list[Capability]) -> str:
    return f"the backend does not declare {', '.join(capabilities)}"


def drop_undeclared(request: Request, declared: frozenset[Capability]) -> Request:
    changes: dict[str, Any] = {name: None for name, c in SWITCHES.items() if c not in declared}
    if not declared & _RECOMPUTE:
        changes |= {"recompute": None, "recompute_form": None}
    elif request.recompute != "none" and f"recompute.{request.recompute}" not in declared:
        changes["recompute"] = None
    if dropped := {name: None for name, c in HINTS.items() if c not in declared}:
        hints = {node: hint.replace(**dropped) for node, hint in request.hints.items()}
        changes["hints"] = {node: hint for node, hint in hints.items() if hint != Hint()}
    return request.replace(**changes) if changes else request


def _binding(case: Case) -> Iterator[Capability]:
    request = case.request
    if request.loss is not None:
        yield Capability.TRAINING
    if request.batches_per_step > 1 or request.returns:
        yield Capability.BATCHES
    if request.accumulation > 1:
        yield Capability.ACCUMULATION
    if request.stop_after is not None:
        yield Capability.STOP_AFTER
    if any(run.optimizer is not None for run in case.runs):
        yield Capability.SET_OPTIMIZER


def _require_readable(model: ModelProto, backend: Description) -> None:
    opset = default_opset(model)
    if backend.opsets and opset and not backend.opsets[0] <= opset <= backend.opsets[1]:
        raise Unsupported(f"the backend does not declare opset {opset}")
    if backend.dtypes is None:
        return
    graph = model.graph
    codes = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
    codes |= {tensor.data_type for tensor in graph.initializer}
    names = {helper.tensor_dtype_to_np_dtype(code).name for code in codes if code}
    if missing := sorted(names - backend.dtypes):
        raise Unsupported(f"the backend does not declare dtype {', '.join(missing)}")
