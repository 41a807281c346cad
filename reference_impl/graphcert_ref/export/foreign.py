"""Exporting a node that was never turned into ops of our own."""

import onnx
from onnx import NodeProto, helper, version_converter

from graphcert.interface import Unsupported
from graphcert_ref.importer.model import domain_of
from graphcert_ref.ir import Names, Node
from graphcert_ref.ops.definition import EXPORT_OPSET
from graphcert_ref.ops.foreign import Foreign


def foreign_nodes(
    op: Foreign,
    node: Node,
    inputs: list[str],
    outputs: list[str],
    names: Names,
    opsets: dict[str, int],
) -> list[NodeProto]:
    proto = NodeProto.FromString(op.node)
    protos = [proto]
    if domain := domain_of(proto.domain):
        opsets[domain] = op.opset
    elif not _means_the_same(op):
        protos = _converted(op, node, proto)
    renamed = dict(zip(filter(None, proto.input), inputs, strict=False))
    renamed |= dict(zip(filter(None, proto.output), outputs, strict=True)) | {"": ""}
    for each in protos:
        renamed.update((name, names.fresh(name)) for name in each.output if name not in renamed)
        each.input[:] = [renamed[name] for name in each.input]
        each.output[:] = [renamed[name] for name in each.output]
    return protos


def _means_the_same(op: Foreign) -> bool:
    return onnx.defs.has(op.op_type, EXPORT_OPSET) and (
        onnx.defs.get_schema(op.op_type, op.opset).since_version
        == onnx.defs.get_schema(op.op_type, EXPORT_OPSET).since_version
    )


def _converted(op: Foreign, node: Node, proto: NodeProto) -> list[NodeProto]:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.type.shape)
        for name, x in zip(filter(None, proto.input), node.inputs, strict=False)
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    graph = helper.make_graph([proto], "node", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", op.opset)])
    try:
        graph = version_converter.convert_version(model, EXPORT_OPSET).graph
    except (RuntimeError, version_converter.ConvertError) as error:
        raise Unsupported(
            f"node {node.name!r} ({op.name} of opset {op.opset}) is not in opset {EXPORT_OPSET}"
        ) from error
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer]
    return [*constants, *graph.node]
