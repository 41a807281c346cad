"""Reading a model, and refusing one that cannot be used."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from graphcert.interface import Array, BadInput

OLDEST_OPSET = 7
ModelSource = ModelProto | str | os.PathLike[str]


def read_model(source: ModelSource) -> ModelProto:
    model = source if isinstance(source, ModelProto) else _load(Path(source))
    if not model.graph.output and not model.graph.node:
        where = "the model" if source is model else str(source)
        raise BadInput(f"{where} is empty or not ONNX: it holds no graph")
    opset = opsets_of(model).get("", OLDEST_OPSET)
    if not 1 <= opset <= (newest := onnx.defs.onnx_opset_version()):
        raise BadInput(f"unknown opset {opset}: the newest that this onnx package has is {newest}")
    if not model.opset_import:
        raise BadInput("the model names no opset")
    return model


def _load(path: Path) -> ModelProto:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if content.startswith(b"version https://git-lfs"):
        raise BadInput(f"{path} is a Git LFS pointer; fetch the model with `git lfs pull`")
    try:
        model = ModelProto.FromString(content)
    except DecodeError:
        raise BadInput(
            f"{path} is not an ONNX model, is cut short, or is nested too deeply"
        ) from None
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise BadInput(f"cannot read the external data of {path}: {error}") from None
    return model


def opsets_of(owner: ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """The nodes of a graph and of its subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from all_nodes(attribute.g)


def to_array(tensor: TensorProto | onnx.SparseTensorProto) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices = to_array(tensor.values), to_array(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[
            indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        ] = values
        return dense
    if tensor.data_location == TensorProto.EXTERNAL:
        raise BadInput(
            f"the external data of {tensor.name!r} is not loaded; pass the model's path instead"
        )
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise BadInput(f"tensor {tensor.name!r} is damaged: {error}") from None


def initializers_of(graph: GraphProto) -> dict[str, TensorProto | onnx.SparseTensorProto]:
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {**{tensor.name: tensor for tensor in graph.initializer}, **sparse}


def to_dtype(element_type: int) -> np.dtype[Any]:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise BadInput(f"unknown element type {element_type}") from None


def attribute_value(attribute: AttributeProto) -> Any:
    """As plain Python: text as str, lists as tuples and tensors as arrays."""
    value = onnx.helper.get_attribute_value(attribute)
    return tuple(map(_plain, value)) if isinstance(value, list) else _plain(value)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return to_array(value) if isinstance(value, TensorProto | onnx.SparseTensorProto) else value
