"""Fills in the attribute references of a function's body."""

from collections.abc import Iterator, Mapping

from onnx import AttributeProto, FunctionProto, NodeProto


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
