"""The readable form of a graph."""

from graphcert_ref.ir.graph import Graph
from graphcert_ref.ir.node import Node, Value


def to_text(graph: Graph, indent: str = "") -> str:
    """One line per node, with subgraphs indented under their node."""
    lines = [f"{indent}graph {graph.name}({', '.join(map(_declared, graph.inputs))}):"]
    for node in graph.nodes:
        lines.append(f"{indent}  {_line(node)}")
        lines.extend(to_text(inner, indent + "    ") for inner in node.graphs)
    lines.append(f"{indent}  return {', '.join(map(repr, graph.outputs))}")
    return "\n".join(lines)


def _declared(value: Value) -> str:
    shape = "?" if value.is_dynamic else ",".join(map(str, value.shape))
    return f"{value!r}: {value.dtype.name}[{shape}]"


def _line(node: Node) -> str:
    operands = [*map(repr, node.inputs), *(f"{k}={v!r}" for k, v in node.op.attributes().items())]
    facts: list[str] = [node.role] if node.role != "forward" else []
    facts += [
        f"{k}={v}" for k in ("mark", "device", "stage") if (v := getattr(node, k)) is not None
    ]
    facts += ["view"] if node.is_view else []
    facts += [f"overwrites {node.inputs[position]!r}" for position in node.overwrites.values()]
    facts += [f"{'tied to' if tied else 'after'} {n.output!r}" for n, tied in node.after.items()]
    facts += [f"in {node.call.callee}"] if node.call else []
    line = f"{', '.join(map(_declared, node.outputs))} = {node.op.name}({', '.join(operands)})"
    return f"{line}  # {', '.join(facts)}" if facts else line
