"""Questions about an ONNX model, and small edits to one, that several parts of the kit need."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, inliner

from graphcert.interface.models import bodies, graphs_of, names_read

RANDOM_OPS = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Those of the graph, its functions, and every body inside them."""
    pending: list[Iterable[NodeProto]] = [model.graph.node, *(f.node for f in model.functions)]
    while pending:
        for node in pending.pop():
            pending.extend(graph.node for graph in bodies(node))
            yield node


def live_nodes(graph: GraphProto, wanted: Iterable[str]) -> list[int]:
    """The positions of the nodes that these values depend on."""
    needed, live = set(wanted), []
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed.update(names_read(graph.node[index]))
            live.append(index)
    return live[::-1]


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    for graph in graphs_of(model.graph):
        yield from graph.initializer
    for node in all_nodes(model):
        if node.op_type == "Constant":
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def fed_inputs(model: ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have no initializer to fall back on."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in defaults]


def default_opset(model: ModelProto) -> int | None:
    return next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), None)


def may_be_random(model: ModelProto) -> bool:
    return any(
        node.op_type in RANDOM_OPS or (node.op_type == "Dropout" and len(node.input) > 2)
        for node in all_nodes(model)
    )


def trains_batch_norm(node: NodeProto) -> bool:
    training = any(a.name == "training_mode" and a.i for a in node.attribute)
    return node.op_type == "BatchNormalization" and training


def running_statistics(model: ModelProto) -> dict[str, str]:
    """Each initializer that a training BatchNormalization moves, and the value that it moves to."""
    stored = {tensor.name for tensor in model.graph.initializer}
    return {
        old: new
        for node in filter(trains_batch_norm, model.graph.node)
        for old, new in zip(node.input[3:], node.output[1:], strict=False)
        if old in stored and new
    }


def with_outputs(model: ModelProto, names: Sequence[str]) -> ModelProto:
    """A copy whose graph outputs are exactly `names`."""
    graph = model.graph
    known = {info.name: info for info in (*graph.value_info, *graph.input, *graph.output)}
    if not known.keys() >= set(names):
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
        stored = [
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in graph.initializer
        ]
        known = {info.name: info for info in (*inferred, *stored)} | known
    result = ModelProto()
    result.CopyFrom(model)
    del result.graph.output[:]
    result.graph.output.extend(known.get(name) or onnx.ValueInfoProto(name=name) for name in names)
    return result


def with_statistics_exposed(model: ModelProto) -> ModelProto:
    """Unless the running statistics are outputs, onnxruntime writes them over the operands."""
    if not any(map(trains_batch_norm, model.graph.node)):
        return model
    model = deepcopy(model)
    names = [output.name for output in model.graph.output]
    for at, node in enumerate(filter(trains_batch_norm, model.graph.node)):
        node.output[1:] = [name or f"unused/{at}/{i}" for i, name in enumerate(node.output[1:])]
        names += node.output[1:]
    return with_outputs(model, list(dict.fromkeys(names)))


def with_functions_inlined(model: ModelProto) -> ModelProto:
    """ONNX's inliner ignores the defaults of a function's attributes, so calls get them first."""
    model = deepcopy(model)
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    for node in all_nodes(model):
        given = {attribute.name for attribute in node.attribute}
        offered = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(attribute for attribute in offered if attribute.name not in given)
    local = {function.domain for function in model.functions} - {""}
    model = inliner.inline_local_functions(model)
    # An engine that has no functions may well refuse to import their domain too.
    gone = local - {node.domain for node in all_nodes(model)}
    for entry in [entry for entry in model.opset_import if entry.domain in gone]:
        model.opset_import.remove(entry)
    return model
