"""Functions: finding them, and filling in their attribute references."""

from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto

from graphcert.interface import BadInput
from graphcert.interface.models import bodies

MAX_NODES = 2_000_000
"""After functions are inlined and loops unrolled."""

FunctionKey = tuple[str, str, str]


def local_functions(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    """By domain, name and overload. Refuses those that could not be inlined."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    if not functions:
        return functions
    calls = {key: list(_callees(function.node)) for key, function in functions.items()}
    sizes: dict[FunctionKey, int] = {}
    try:
        for key in TopologicalSorter(calls).static_order():
            sizes[key] = sum(sizes[callee] for callee in calls[key]) if key in calls else 1
    except CycleError as cycle:
        raise BadInput(f"function {cycle.args[1][0][1]!r} calls itself") from None
    check_node_count(sum(sizes.get(key, 1) for key in _callees(model.graph.node)))
    return functions


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise BadInput(f"the model has more than {MAX_NODES:,} nodes once it is inlined")


def _callees(nodes: Iterable[NodeProto]) -> Iterator[FunctionKey]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        for body in bodies(node):
            yield from _callees(body.node)


def instantiate(body: FunctionProto, given: Mapping[str, AttributeProto]) -> Iterator[NodeProto]:
    attributes = {attribute.name: attribute for attribute in body.attribute_proto} | dict(given)
    for template in body.node:
        node = NodeProto()
        node.CopyFrom(template)
        _resolve(node, attributes)
        yield node


def _resolve(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
    for attribute in list(node.attribute):
        if attribute.ref_attr_name in attributes:
            name = attribute.name
            attribute.CopyFrom(attributes[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            node.attribute.remove(attribute)
        elif attribute.type == AttributeProto.GRAPH:
            for inner in attribute.g.node:
                _resolve(inner, attributes)
