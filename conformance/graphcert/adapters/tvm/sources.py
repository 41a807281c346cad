"""Which ONNX node each Relax variable came from. TVM drops node names, but keeps variable names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onnx import GraphProto
from tvm import relax

from graphcert.interface import Unsupported


class Source(NamedTuple):
    node: str
    value: str = ""
    """The model's name for it. Empty for one of the node's inner values."""


def bindings_of(function: Any) -> list[Any]:
    found = [binding for block in function.body.blocks for binding in block.bindings]
    if any(isinstance(binding.value, relax.If) for binding in found):
        raise Unsupported("the adapter does not read TVM's branches")
    return found


def sources_of(graph: GraphProto, imported: Mapping[str, Any], main: Any) -> dict[str, Source]:
    """`imported` is the importer's table of the expression that it made for each ONNX value."""
    made: dict[Any, Source] = {}
    for node in graph.node:
        for name in node.output:
            if isinstance(expression := imported.get(name), relax.Expr):
                made.setdefault(expression, Source(node.name, name))
    sources: dict[str, Source] = {}
    for binding in reversed(bindings_of(main)):
        name = binding.var.name
        if source := made.get(binding.value) or made.get(binding.var) or sources.get(name):
            sources[name] = source
            for operand in relax.analysis.free_vars(binding.value):
                sources.setdefault(operand.name, Source(source.node))
    return sources
