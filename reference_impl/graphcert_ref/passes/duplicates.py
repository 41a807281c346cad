"""Merge nodes of the main graph that compute the same thing from the same values."""

from dataclasses import dataclass

from graphcert_ref.ir import Module, Node, Value
from graphcert_ref.ops.definition import Trait
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.prune import has_effect

_SMALL_CONSTANT = 256
"""Constants of up to this many bytes are compared by content."""
_MOST_ORIGINS = 1000
"""Keeps the pass linear on a huge fan of equal nodes."""


@dataclass(frozen=True)
class MergeDuplicates(Pass):
    """A recompute clone is a duplicate on purpose, and a call's nodes belong to its callee."""

    name = "merge_duplicates"

    def run(self, module: Module, log: Decisions) -> None:
        graph = module.main
        first_at: dict[object, int] = {}
        for position, node in enumerate(graph.nodes):
            if not _may_merge(node):
                continue
            key = (node.op.signature(), *map(_identity, node.inputs), *_circumstances(node))
            at = first_at.setdefault(key, position)
            kept, dropped = graph.nodes[at], node
            if at == position:
                continue
            if not _may_go(dropped):
                if not _may_go(kept) or node.after:
                    continue
                kept, dropped = dropped, kept
                graph.nodes[at], graph.nodes[position] = kept, dropped
            graph.remove(dropped)
            for old, new in zip(dropped.outputs, kept.outputs, strict=True):
                old.replace_uses(new)
            if len(kept.origins) < _MOST_ORIGINS:
                kept.origins = tuple(dict.fromkeys((*kept.origins, *dropped.origins)))
                log.record(kept, f"also stands for its duplicate {dropped.name or dropped.op.name}")
        graph.nodes = [node for node in graph.nodes if not node.is_removed]


def _may_merge(node: Node) -> bool:
    is_special = node.call or node.role == "recompute" or Trait.UNIQUE in node.op.traits
    return not (is_special or has_effect(node))


def _may_go(node: Node) -> bool:
    return not (node.after or node.before or any(value.is_output for value in node.outputs))


def _circumstances(node: Node) -> tuple[object, ...]:
    return node.role, node.device, node.stage, node.once_per_batch, len(node.outputs)


def _identity(value: Value) -> object:
    content = value.constant
    if content is None or value.is_dynamic or value.nbytes > _SMALL_CONSTANT:
        return value
    return value.type, content.tobytes()
