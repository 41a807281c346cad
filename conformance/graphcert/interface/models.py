"""Reads and checks a model that a user gives us, and walks a model's graphs."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from os import PathLike
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from graphcert.interface.errors import BadInput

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
        onnx.checker.check_model(model, full_check=True)
    except _REFUSALS as error:
        reads = {out: names_read(node) for node in model.graph.node for out in node.output if out}
        try:
            TopologicalSorter(reads).prepare()
        except CycleError as cycle:
            raise BadInput(f"the model has a cycle through {cycle.args[1][0]!r}") from error
        raise BadInput(f"the model is not valid ONNX: {' '.join(str(error).split())}") from error
