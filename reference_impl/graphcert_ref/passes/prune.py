"""Remove the nodes that nothing needs."""

from dataclasses import dataclass

from graphcert_ref.ir import Graph, Module, Node
from graphcert_ref.passes.base import Decisions, Pass


@dataclass(frozen=True)
class Prune(Pass):
    """Keep what an output, an update or a `keep` hint needs. The loss is not special."""

    name = "prune"

    def run(self, module: Module, log: Decisions) -> None:
        for graph in module.graphs():
            prune(graph)


def prune(graph: Graph) -> None:
    pending = [value.producer for value in graph.outputs]
    pending += [node for node in graph.nodes if not node.is_removed and has_effect(node)]
    needed: set[Node] = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in needed:
            needed.add(node)
            pending.extend(value.producer for value in node.inputs)
    for node in graph.nodes:
        if node not in needed and not node.is_removed:
            graph.remove(node)
    graph.nodes = [node for node in graph.nodes if not node.is_removed]


def has_effect(node: Node) -> bool:
    """Whether it must run even if nothing reads its results."""
    return bool(node.op.updates()) or (bool(node.hint.keep) and node.role == "forward")
