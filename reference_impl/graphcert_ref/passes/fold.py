"""Constant folding: as nodes are imported, and again as a pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from graphcert_ref.ir import Graph, Module, Node, Value
from graphcert_ref.ops.definition import Op
from graphcert_ref.ops.emitter import Emitter
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.prune import has_effect

IMPORT_GROWTH = 1 << 20
"""How many bytes larger than its operands a folded result may be. A constant stays in memory for
good, so a big mask is better made on each run."""
LATE_GROWTH = 1 << 10


def fold(graph: Graph, op: Op, inputs: Sequence[Value], growth: float) -> list[Value] | None:
    """The op's results as constants, if they can be worked out now and are small enough."""
    if any(value.kind != "constant" for value in inputs):  # a random op reads the clock
        return None
    sizes = (t.dtype.itemsize * math.prod(t.shape or ()) for t in op.result_types(inputs))
    if sum(sizes) > growth + sum(value.nbytes for value in inputs):
        return None
    if op.pattern:
        g = FoldingEmitter(graph, growth=math.inf)
        return g.expansion(op, inputs)
    return [graph.stored("constant", content) for content in op.evaluate(inputs)]


class FoldingEmitter(Emitter):
    """Gives constants in place of the nodes that it can fold. `growth` of -inf folds nothing."""

    def __init__(
        self, graph: Graph, like: Node | None = None, growth: float = IMPORT_GROWTH
    ) -> None:
        super().__init__(graph, like)
        self.growth = growth

    def add(self, op: Op, inputs: Sequence[Value]) -> Sequence[Value]:
        return fold(self.graph, op, inputs, self.growth) or super().add(op, inputs)


@dataclass(frozen=True)
class Fold(Pass):
    """Fold what gradients and patterns have made constant, unless it is an output."""

    name = "fold"

    def run(self, module: Module, log: Decisions) -> None:
        for graph in module.graphs():
            for node in graph.nodes:
                if _is_candidate(node):
                    _fold_node(graph, node)
            graph.nodes = [node for node in graph.nodes if not node.is_removed]


def _is_candidate(node: Node) -> bool:
    return (
        all(value.kind == "constant" for value in node.inputs)
        and not (node.graphs or node.after or node.before or has_effect(node))
        and not any(value.is_output or value.is_dynamic for value in node.outputs)
    )


def _fold_node(graph: Graph, node: Node) -> None:
    try:
        constants = fold(graph, node.op, node.inputs, LATE_GROWTH)
    except (ValueError, IndexError):
        return  # it may never run; if it does, the executor reports it
    if constants is not None:
        graph.remove(node)
        for value, constant in zip(node.outputs, constants, strict=True):
            value.kind, value.data = "constant", constant.data
