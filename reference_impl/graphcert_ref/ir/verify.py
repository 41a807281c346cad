"""The invariants that every pass must keep."""

from collections import Counter

from graphcert_ref.ir.graph import Graph, Module
from graphcert_ref.ir.node import Node, Value


class InvalidGraph(AssertionError):
    """A pass broke the IR. This is a fault of the compiler, never of its input."""


def verify(module: Module) -> None:
    names: Counter[str] = Counter()
    for graph in module.graphs():
        names.update(value.name for value in graph.values())
        _verify_graph(graph)
    for name, count in names.items():
        _require(count == 1, f"{count} values are named {name!r}")


def _verify_graph(graph: Graph) -> None:
    done: set[Node] = set()
    defined: set[Value] = set(graph.inputs)
    for node in graph.nodes:
        _require(not node.is_removed and node not in done, f"{node} is removed or listed twice")
        for earlier in node.predecessors():
            _require(earlier in done, f"{node} runs before {earlier}")
        for earlier, tied in node.after.items():
            _require(earlier.before.get(node) == tied, f"the edge {earlier} -> {node} is one-sided")
        for position, value in enumerate(node.inputs):
            _require(value in defined or value.data is not None, f"{node} reads undefined {value}")
            _require(position in value.readers.get(node, ()), f"{value} forgot its reader {node}")
        for value in node.outputs:
            _require(value.producer is node and value not in defined, f"{value} has two producers")
            defined.add(value)
        types = node.op.result_types(node.inputs)
        _require(types == [v.type for v in node.outputs], f"{node} should give {types}")
        done.add(node)
    for value in graph.values():
        for reader in value.readers:
            _require(reader in done, f"{value} lists {reader}, which is not in {graph.name}")
    for value in graph.outputs:
        _require(value.is_output, f"output {value} is not marked")
        _require(value in defined or value.data is not None, f"output {value} is undefined")


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise InvalidGraph(problem)
