"""Reads and checks a model that a user gives us, and walks a model's graphs."""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from graphlib import CycleError, TopologicalSorter
from os import PathLike
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from graphcert.interface.errors import BadInput, unknown_name

MAX_NODES = 2_000_000
"""After functions are inlined and loops unrolled."""
MAX_NESTING = 48
"""Functions and subgraphs, one inside another."""

FunctionKey = tuple[str, str, str]

_LFS_POINTER = b"version https://git-lfs"
_REFUSALS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


def bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The branches or loop body of a node."""
    return [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]


def graphs_of(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph and all the graphs nested in it, outermost first."""
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from graphs_of(body)


def names_read(node: onnx.NodeProto) -> list[str]:
    """A node's operands, and the outer values that its bodies use."""
    names = [name for name in node.input if name]
    for body in bodies(node):
        own = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
        for inner in body.node:
            names += [name for name in names_read(inner) if name not in own]
            own.update(inner.output)
        names += [value.name for value in body.output if value.name not in own]
    return names


def local_functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    """By domain, name and overload. Refuses those that could not be inlined."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    if not functions:
        return functions
    calls = {key: list(_callees(function.node)) for key, function in functions.items()}
    sizes: dict[FunctionKey, int] = {}
    depths: dict[FunctionKey, int] = {}
    try:
        for key in TopologicalSorter(calls).static_order():
            sizes[key] = sum(sizes[callee] for callee in calls[key]) if key in calls else 1
            depths[key] = 1 + max(map(depths.__getitem__, calls.get(key, ())), default=-1)
    except CycleError as cycle:
        raise BadInput(f"function {cycle.args[1][0][1]!r} calls itself") from None
    check_nesting(max(depths.values()))
    check_node_count(sum(sizes.get(key, 1) for key in _callees(model.graph.node)))
    return functions


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise BadInput(f"the model has more than {MAX_NODES:,} nodes, inlined and unrolled")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise BadInput(f"functions and subgraphs are nested more than {MAX_NESTING} deep")


def _callees(nodes: Iterable[onnx.NodeProto]) -> Iterator[FunctionKey]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        for body in bodies(node):
            yield from _callees(body.node)


def read_model(path: str | PathLike[str]) -> onnx.ModelProto:
    """The model in a file, with its external data. It is not checked: see `check_model`."""
    path = Path(path)
    if not path.is_file():
        raise BadInput(f"{path} is not a file")
    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        raise BadInput(f"{path} is not an ONNX model: no ONNX file is larger than 2 GiB")
    data = path.read_bytes()
    if not data:
        raise BadInput(f"{path} is empty")
    if data.startswith(_LFS_POINTER):
        raise BadInput(f"{path} is a Git LFS pointer; fetch the model with `git lfs pull`")
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise BadInput(
            f"{path} is not an ONNX model, is cut short, or nests graphs over 30 deep"
        ) from error
    if not model.HasField("graph") or not model.opset_import:
        raise BadInput(f"{path} is not an ONNX model, or is cut short: it lacks a graph or opset")
    local_functions(model)  # ONNX's own tools would inline them without a bound
    try:
        external_data_helper.load_external_data_for_model(model, str(path.parent))
    except (*_REFUSALS, OSError) as error:
        raise BadInput(f"{path}: cannot read its external data: {error}") from error
    return model


def check_model(model: onnx.ModelProto) -> None:
    """Raise `BadInput` unless the model is valid ONNX, with types and shapes that agree."""
    newest = onnx.defs.onnx_opset_version()
    for entry in model.opset_import:
        if entry.domain in ("", "ai.onnx") and not 1 <= entry.version <= newest:
            raise BadInput(f"the model has opset {entry.version}; onnx knows 1 to {newest}")
    if model.ByteSize() > onnx.checker.MAXIMUM_PROTOBUF:
        raise BadInput("the model and its external data are over the limit of 2 GiB")
    try:
        onnx.checker.check_model(_for_the_checker(model), full_check=True)
    except _REFUSALS as error:
        reads = {out: names_read(node) for node in model.graph.node for out in node.output if out}
        try:
            TopologicalSorter(reads).prepare()
        except CycleError as cycle:
            raise BadInput(f"the model has a cycle through {cycle.args[1][0]!r}") from error
        if unknown := re.search(r"No Op registered for (\S+) ", str(error)):
            known = {schema.name for schema in onnx.defs.get_all_schemas()}
            if unknown[1] not in known:
                raise unknown_name("op", unknown[1], known) from error
        raise _invalid(error) from error


def _for_the_checker(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model without two things that engines run but ONNX's checker refuses.

    They are outputs of unknown rank, and a MeanVarianceNormalization with its default axes.
    """
    if any(map(_lacks_rank, model.graph.output)) or _on_default_axes(model):
        model = deepcopy(model)
        for value in list(filter(_lacks_rank, model.graph.output)):
            model.graph.output.remove(value)
        for node in _on_default_axes(model):
            node.attribute.append(onnx.helper.make_attribute("axes", [0, 2, 3]))
    return model


def _lacks_rank(value: onnx.ValueInfoProto) -> bool:
    return value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape")


def _on_default_axes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    nodes = (node for graph in graphs_of(model.graph) for node in graph.node)
    return [n for n in nodes if n.op_type == "MeanVarianceNormalization" and not n.attribute]


def inferred(model: onnx.ModelProto) -> onnx.GraphProto:
    """The main graph, with the types and shapes that ONNX can work out."""
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except _REFUSALS as error:
        raise _invalid(error) from error


def _invalid(error: Exception) -> BadInput:
    return BadInput(f"the model is not valid ONNX: {' '.join(str(error).split())}")
