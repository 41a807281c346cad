"""Turns away a plan that makes no sense, so that no analysis has to doubt its input."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

import msgspec

from graphcert.analysis.regions import item_size, region_in_buffer
from graphcert.analysis.steps import CONTROL_FLOW, flatten
from graphcert.interface import Graph, Plan, Step
from graphcert.interface.plan import PLAN_VERSION
from graphcert.judge.observation import BackendError

MAX_BYTES = 1 << 60
MAX_RANK = 64
MAX_NESTING = 100


def well_formed(plan: Plan) -> Plan:
    """The plan with its fields' types enforced. Raises `BackendError` if it is malformed."""
    try:
        plan = msgspec.msgpack.decode(msgspec.msgpack.encode(plan), type=Plan)
    except (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise BackendError(f"the plan is malformed: {error}") from None
    for faults in (_header_faults, _memory_faults, _graph_faults):
        for fault in faults(plan):
            raise BackendError(f"the plan is malformed: {fault}")
    return plan


def _header_faults(plan: Plan) -> Iterator[str]:
    if plan.version != PLAN_VERSION:
        yield f"its version is {plan.version}, and this kit reads version {PLAN_VERSION}"
    if not plan.graphs:
        yield "it has no graph"
    if len({graph.name for graph in plan.graphs}) < len(plan.graphs):
        yield "two graphs have the same name"
    if plan.peak_bytes is not None and plan.peak_bytes < 0:
        yield "its peak is negative"
    for anchor, name in plan.anchors.items():
        if plan.values and name not in plan.values:
            yield f"anchor {anchor!r} is the value {name!r}, which is not listed"


def _memory_faults(plan: Plan) -> Iterator[str]:
    for name, buffer in plan.buffers.items():
        if not (0 <= buffer.size < MAX_BYTES and 0 <= (buffer.arena_offset or 0) < MAX_BYTES):
            yield f"buffer {name!r} has an impossible size or offset"
    for name, value in plan.values.items():
        if value.shape and (min(value.shape) < 0 or len(value.shape) > MAX_RANK):
            yield f"value {name!r} has an impossible shape"
        if (place := value.place) is None:
            continue
        if place.buffer not in plan.buffers:
            yield f"value {name!r} lies in buffer {place.buffer!r}, which is not listed"
        if item_size(value.dtype) is None:
            yield f"value {name!r} has the unknown dtype {value.dtype!r}"
        if None not in (place.strides, value.shape) and len(place.strides or ()) != len(
            value.shape or ()
        ):
            yield f"value {name!r} does not have one stride for each axis"
        region, size = region_in_buffer(value), plan.buffers[place.buffer].size
        if region is not None and not 0 <= region.start <= region.end <= size:
            yield (
                f"value {name!r} spans bytes {region.start} to {region.end} "
                f"of buffer {place.buffer!r}, which has {size}"
            )


def _graph_faults(plan: Plan) -> Iterator[str]:
    callees: dict[str, set[str]] = {graph.name: set() for graph in plan.graphs}
    for graph in plan.graphs:
        level, depth = list(graph.steps), 0
        while level:
            if (depth := depth + 1) > MAX_NESTING:
                yield f"bodies nest more than {MAX_NESTING} deep"
            for step in level:
                yield from _step_faults(plan, step)
                for callee in step.callees:
                    if callee not in callees:
                        yield f"a {step.op} step runs graph {callee!r}, which is not listed"
                    callees[graph.name].add(callee)
            level = [inner for step in level for inner in step.body]
        yield from _rewrites(graph)
    try:
        depths: dict[str, int] = {}
        for name in TopologicalSorter(callees).static_order():
            depths[name] = 1 + max((depths[callee] for callee in callees[name]), default=0)
            if depths[name] > MAX_NESTING:
                yield f"graphs nest more than {MAX_NESTING} deep"
    except CycleError as error:
        yield f"graph {error.args[1][0]!r} runs itself"


def _step_faults(plan: Plan, step: Step) -> Iterator[str]:
    if step.scratch_bytes < 0 or (step.trips or 0) < 0:
        yield f"a {step.op} step has a negative scratch size or trip count"
    if step.callees and step.kind not in ("call", *CONTROL_FLOW):
        yield f"a {step.op} step of kind {step.kind!r} has a callee"
    if plan.values:
        for name in (*step.reads, *step.writes):
            if name and name not in plan.values:
                yield f"a {step.op} step uses the value {name!r}, which is not listed"


def _rewrites(graph: Graph) -> Iterator[str]:
    written = set()
    for step in flatten(graph.steps):
        for name in filter(None, step.writes):
            if name in written:
                yield f"value {name!r} is written twice; each write must make a new value"
            written.add(name)
