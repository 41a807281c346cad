"""Pipeline stages, and the rings in which values wait for a later stage."""

from dataclasses import dataclass

import numpy as np

from graphcert.interface import BadInput, Unsupported
from graphcert_ref.ir import Graph, Module, Node, Value
from graphcert_ref.ir.node import Kind
from graphcert_ref.ops.transfers import Receive, Restore, Send, Stash
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.devices import carrier, require_all_or_none
from graphcert_ref.passes.phases import home_of


@dataclass(frozen=True)
class AssignStages(Pass):
    """Check the forward graph's stages. If none is given, a node's stage is its device."""

    name = "stages"

    def run(self, module: Module, log: Decisions) -> None:
        nodes = module.main.nodes
        if not module.request.pipeline or not nodes:
            for node in nodes:
                node.stage = None
            return
        require_all_or_none(nodes, "stage")
        if nodes[0].stage is None:
            for node in nodes:
                node.stage = node.device
        if len({node.stage for node in nodes}) < 2:
            raise BadInput("a pipeline needs two stages or more: give stages, or several devices")
        first_in: dict[int | None, Node] = {}
        for node in nodes:
            _check_stage(node, first_in.setdefault(node.stage, node))
        module.pipelined = True


def _check_stage(node: Node, companion: Node) -> None:
    stage = _stage(node)
    if stage < 0:
        raise BadInput(f"node {node.name!r} is in stage {stage}, but stages count from 0")
    if node.device != companion.device:
        raise BadInput(
            f"stage {stage} must be on one device, but {companion.name!r} is on "
            f"{companion.device} and {node.name!r} on {node.device}"
        )
    for earlier in node.predecessors():
        if _stage(earlier) > stage:
            raise BadInput(
                f"node {node.name!r} is in stage {stage}, but must follow {earlier.name!r}, "
                f"which is in the later stage {earlier.stage}"
            )


@dataclass(frozen=True)
class InsertStashes(Pass):
    """Several micro-batches are in flight at once, so a value leaves its stage only in a ring.

    It is sent once to each other device that reads it, and stashed there for any later stages.
    """

    name = "stashes"

    def run(self, module: Module, log: Decisions) -> None:
        if not module.pipelined:
            return
        graph = module.main
        for node in graph.nodes:
            if node.stage is None:
                latest = max(node.predecessors(), key=_stage, default=graph.nodes[0])
                node.stage, node.device = _stage(latest), latest.device
        _check_depth(module)
        entry = carrier(min(graph.nodes, key=_stage))
        entry.stage = 0
        for value in list(graph.values()):
            if (source := _source(value, entry)) is not None:
                _carry(module, value, source, log)
        graph.sort()


def _stage(node: Node) -> int:
    return node.stage or 0


def _check_depth(module: Module) -> None:
    request = module.request
    stages = max(map(_stage, module.main.nodes)) + 1
    if module.settings and request.accumulation == 1:
        raise BadInput(
            "pipelined training would use stale weights without accumulation: "
            f"set accumulation to at least {stages}, the number of stages"
        )
    field = "accumulation" if request.accumulation > 1 else "batches_per_step"
    if (depth := getattr(request, field)) < stages:
        raise BadInput(f"{field}={depth} cannot fill a pipeline of {stages} stages")


def _source(value: Value, entry: Node) -> Node | None:
    """A node of the one stage in which the value holds, or None if it holds in all."""
    if value.data is None:
        return entry if value.producer is None else value.producer
    # A running statistic has moved on by the time that a later stage wants it.
    for node, positions in value.readers.items():
        if not node.once_per_batch and not set(positions).isdisjoint(node.overwrites.values()):
            if any(_stage(reader) < _stage(node) for reader in value.readers):
                raise BadInput(f"{value.name!r} would be stale: several stages read and change it")
            return node
    return None


def _carry(module: Module, value: Value, source: Node, log: Decisions) -> None:
    later: dict[int, list[Node]] = {}
    for reader in value.readers:
        if _stage(reader) > _stage(source) and not reader.once_per_batch:
            later.setdefault(_stage(reader), []).append(reader)
    if later and value.is_dynamic:
        raise Unsupported(f"{value.name!r} cannot leave its stage: its shape is not fixed")
    homes: dict[int | None, list[list[Node]]] = {}
    for _, readers in sorted(later.items()):
        homes.setdefault(home_of(module, readers[0]), []).append(readers)
    for home, stages in homes.items():
        local, holder = value, source
        if home != home_of(module, source):
            [holder] = _ring(module.main, value, source, value, [stages.pop(0)], sent=True)
            local = holder.output
            log.record(holder, f"{value.name} is made in stage {source.stage}")
        if stages:
            for restore in _ring(module.main, local, holder, value, stages, sent=False):
                log.record(restore, f"{value.name} has waited since stage {holder.stage}")


def _ring(
    graph: Graph, local: Value, holder: Node, value: Value, stages: list[list[Node]], *, sent: bool
) -> list[Node]:
    """Put `local` in a ring, and let the readers of `value` in each of `stages` read it there."""
    slots = _stage(stages[-1][0]) - _stage(holder) + 1
    ring = graph.stored(f"{value.name}:ring", np.zeros((slots, *value.shape), value.dtype), "stash")
    put = graph.add(Send() if sent else Stash(), [ring, local, graph.clock], like=carrier(holder))
    takes = []
    for readers in stages:
        kind: Kind = "gradient" if value.kind == "gradient" else "activation"
        result = graph.value(f"{value.name}:stage{readers[0].stage}", value.type, kind)
        op = Receive() if sent else Restore()
        takes.append(graph.add(op, [put.output, graph.clock], [result], like=carrier(readers[0])))
        for reader in readers:
            reader.replace_input(value, result)
    return takes
