"""The required patterns: ops that have no kernel become the ops that they stand for."""

from dataclasses import dataclass
from functools import partial

from graphcert_ref.ir import Graph, Module, Node, Value
from graphcert_ref.ops.definition import Trait
from graphcert_ref.ops.emitter import Emitter
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.rewriting import substitute


@dataclass(frozen=True)
class Lower(Pass):
    name = "lower"

    def run(self, module: Module, log: Decisions) -> None:
        for graph in module.graphs():
            count = len(graph.nodes)
            for node in graph.nodes:  # this also reaches the nodes that are appended
                if node.op.pattern and not node.is_removed:
                    log.record(node, f"expanded from {node.op.name} by {node.op.pattern}")
                    _tie_views(graph, substitute(graph, node, partial(_expansion, node)))
            if len(graph.nodes) > count:
                graph.sort()


def _expansion(node: Node, g: Emitter) -> list[Value]:
    results = g.expansion(node.op, node.inputs)
    assert results is not None, f"{node} names a pattern but has no expansion"
    return results


def _tie_views(graph: Graph, nodes: list[Node]) -> None:
    """Left alone, the transpose of a weight could run at the very start and stay live."""
    for node in nodes:
        if Trait.VIEW in node.op.traits:
            for reader in node.output.readers:
                if reader in nodes:
                    graph.order(node, reader, tied=True)
