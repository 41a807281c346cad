"""Edits that simplify a graph. Each yields attempts; the search keeps those that still fail."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import onnx
from onnx import ModelProto, helper

from graphcert.cases.case import Case, Run
from graphcert.cases.data import is_float
from graphcert.cases.graph_builder import tensor_type
from graphcert.interface import Optimizer, gradient_of
from graphcert.interface.models import bodies, graphs_of, names_read
from graphcert.models import all_nodes, live_nodes, stored_tensors, with_functions_inlined
from graphcert_tools.reduce.surgery import (
    Cutter,
    declared_values,
    dims_of,
    edited,
    forget_result_sizes,
    mended,
)

Attempts = Iterator[Callable[[], Case | None]]


def drop_results(case: Case) -> Attempts:
    def without(name: str) -> Case:
        def edit(model: ModelProto) -> None:
            outputs = [value.name for value in model.graph.output]
            if name in outputs and name != case.request.loss:
                del model.graph.output[outputs.index(name)]

        anchors = case.request.anchors and [other for other in case.anchors if other != name]
        return edited(replace(case, request=case.request.replace(anchors=anchors)), edit)

    for name in dict.fromkeys([*case.anchors, *(value.name for value in case.model.graph.output)]):
        if set(case.anchors) - {name}:
            yield partial(without, name)


def move_the_loss(case: Case) -> Attempts:
    """Take the loss of an earlier value, which frees all that comes after it."""
    graph, loss, cutter = case.model.graph, case.request.loss, Cutter(case)

    def at(name: str) -> Case | None:
        value = cutter.values[0].get(name)
        if value is None or not is_float(value.dtype):
            return None

        def edit(model: ModelProto) -> None:
            nodes = [graph.node[index] for index in live_nodes(graph, [name])]
            nodes.append(helper.make_node("ReduceSum", [name], [str(loss)], "loss", keepdims=0))
            del model.graph.node[:], model.graph.output[:], model.graph.value_info[:]
            model.graph.node.extend(nodes)
            model.graph.output.add(name=loss, type=tensor_type(value.dtype, ()))

        return edited(case, edit)

    for node in graph.node[:-2] if loss is not None else ():
        yield partial(at, node.output[0])


def _node_owners(model: ModelProto) -> list[Any]:
    """The main graph first, then bodies and functions."""
    return [*graphs_of(model.graph), *model.functions]


def _output_names(owner: Any) -> list[str]:
    return [getattr(value, "name", value) for value in owner.output]


def bypass_nodes(case: Case) -> Attempts:
    """Let a node's readers read its operand instead. This also reaches inside bodies."""

    def bypass(which: int, index: int, slot: int, model: ModelProto) -> None:
        owner = _node_owners(model)[which]
        node = owner.node[index]
        result, operand = node.output[0], node.input[slot]
        if result in _output_names(owner):
            node.CopyFrom(helper.make_node("Identity", [operand], [result], f"was_{node.name}"))
        else:
            del owner.node[index]
            for reader in all_nodes(model):
                reader.input[:] = [operand if name == result else name for name in reader.input]
        forget_result_sizes(model)

    def delete(which: int, index: int, model: ModelProto) -> None:
        del _node_owners(model)[which].node[index]

    for which, owner in enumerate(_node_owners(case.model)):
        outputs = set(_output_names(owner))
        used = outputs.union(*map(names_read, owner.node))
        for index, node in reversed(list(enumerate(owner.node))):
            if which and used.isdisjoint(node.output):
                yield partial(edited, case, partial(delete, which, index))
            elif node.op_type != "Identity" or node.output[0] not in outputs:
                for slot in (slot for slot, name in enumerate(node.input[:3]) if name):
                    yield partial(edited, case, partial(bypass, which, index, slot))


def unwrap(case: Case) -> Attempts:
    """Inline the functions, and put a branch in the place of its If."""
    if case.model.functions:
        yield lambda: mended(replace(case, model=with_functions_inlined(case.model)))

    def take(which: int, index: int, side: int, model: ModelProto) -> None:
        graph, nodes = list(graphs_of(model.graph))[which], list(graphs[which].node)
        arm = bodies(nodes[index])[side]
        pairs = zip(arm.output, nodes[index].output, strict=True)
        handovers = [helper.make_node("Identity", [inner.name], [outer]) for inner, outer in pairs]
        del graph.node[:]
        graph.node.extend([*nodes[:index], *arm.node, *handovers, *nodes[index + 1 :]])
        graph.initializer.extend(arm.initializer)

    graphs = list(graphs_of(case.model.graph))
    for which, graph in enumerate(graphs):
        for index, node in enumerate(graph.node):
            for side in (0, 1) if node.op_type == "If" else ():
                yield partial(edited, case, partial(take, which, index, side))


def drop_last_identities(case: Case) -> Attempts:
    """Where an Identity only makes an output, its operand can be that output."""
    outputs = [value.name for value in case.model.graph.output]

    def drop(index: int, model: ModelProto) -> None:
        node = model.graph.node[index]
        model.graph.output[outputs.index(node.output[0])].name = node.input[0]
        del model.graph.node[index]

    for index, node in enumerate(case.model.graph.node if case.request.anchors is None else ()):
        if (
            node.op_type == "Identity"
            and node.output[0] in outputs
            and node.input[0] not in outputs
        ):
            yield partial(edited, case, partial(drop, index))


def simplify_nodes(case: Case) -> Attempts:
    """Leave out attributes and trailing operands."""

    def change(index: int, attribute: int | None, model: ModelProto) -> None:
        node = model.graph.node[index]
        if attribute is None:
            del node.input[-1]
        else:
            del node.attribute[attribute]
        forget_result_sizes(model)

    for index, node in enumerate(case.model.graph.node):
        for attribute in (*range(len(node.attribute)), *[None] * (len(node.input) > 2)):
            yield partial(edited, case, partial(change, index, attribute))


def state_result_sizes(case: Case) -> Attempts:
    def edit(model: ModelProto) -> None:
        forget_result_sizes(model)
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
        for value, known in zip(model.graph.output, inferred, strict=True):
            for dim, found in zip(dims_of(value), dims_of(known), strict=False):
                if found.HasField("dim_value"):
                    dim.dim_value = found.dim_value

    yield partial(edited, case, edit)


def _short_names(model: ModelProto) -> dict[str, str]:
    counts, new = Counter[str](), {"": ""}
    for graph in graphs_of(model.graph):
        for stem, names in (
            ("w", [tensor.name for tensor in graph.initializer]),
            ("x", [value.name for value in graph.input]),
            ("t", [name for node in graph.node for name in node.output]),
        ):
            for name in (name for name in names if name not in new):
                new[name] = f"{stem}{counts[stem]}"
                counts[stem] += 1
    return new | {gradient_of(old): gradient_of(name) for old, name in new.items()}


def without_notes(case: Case) -> Case:
    """Exporters leave stack traces, with the paths and source lines of the model's author."""

    def edit(model: ModelProto) -> None:
        graphs = graphs_of(model.graph)
        parts: list[Any] = [model, *graphs, *model.functions, *all_nodes(model)]
        for part in (*parts, *declared_values(model), *stored_tensors(model)):
            part.ClearField("doc_string")
            part.ClearField("metadata_props")

    return edited(case, edit)


def shorten_names(case: Case) -> Attempts:
    """Values become x0, w0, t0 and so on. Nodes keep their names, to be found in the original."""
    new = _short_names(case.model)

    def rename(item: Any) -> Any:
        if isinstance(item, dict):
            return {rename(name): value for name, value in item.items()}
        if item is None or isinstance(item, str):
            return new.get(item, item) if item else item
        return list(map(rename, item))

    def renamed(optimizer: Optimizer | None) -> Optimizer | None:
        if optimizer is None:
            return None
        return msgspec.structs.replace(optimizer, per_weight=rename(optimizer.per_weight))

    def edit(model: ModelProto) -> None:
        graphs = list(graphs_of(model.graph))
        for node in [node for graph in graphs for node in graph.node]:
            node.input[:], node.output[:] = rename(node.input), rename(node.output)
        for tensor in [tensor for graph in graphs for tensor in graph.initializer]:
            tensor.name = rename(tensor.name)
        for info in declared_values(model):
            info.name = rename(info.name)

    fields = ("anchors", "returns", "loss", "trainable", "input_shapes")
    changes = {field: rename(getattr(case.request, field)) for field in fields}
    request = case.request.replace(optimizer=renamed(case.request.optimizer), **changes)
    runs = [Run(rename(dict(run.feeds)), renamed(run.optimizer)) for run in case.runs]
    yield partial(edited, replace(case, request=request, runs=runs), edit)
