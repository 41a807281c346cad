"""Reading a model, and refusing one that cannot be used."""

import os
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, numpy_helper

from graphcert.interface import Array, BadInput
from graphcert.interface.models import read_model

ModelSource = ModelProto | str | os.PathLike[str]


def open_model(source: ModelSource) -> ModelProto:
    """The nodes are checked as they are imported, which is much faster than ONNX's checker."""
    if not isinstance(source, ModelProto | str | os.PathLike):
        raise BadInput(f"the model must be a ModelProto or a path, not {type(source).__name__}")
    model = source if isinstance(source, ModelProto) else read_model(source)
    if not model.HasField("graph") or not model.opset_import:
        raise BadInput("the model lacks a graph or an opset")
    newest = onnx.defs.onnx_opset_version()
    if not 1 <= (opset := opsets_of(model).get("", newest)) <= newest:
        raise BadInput(f"the model has opset {opset}; onnx knows 1 to {newest}")
    return model


def opsets_of(owner: ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def to_array(tensor: TensorProto | onnx.SparseTensorProto) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(tensor)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise BadInput(
            f"the external data of {tensor.name!r} is not loaded; pass the model's path instead"
        )
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise BadInput(f"tensor {tensor.name!r} is damaged: {error}") from None


def _dense(tensor: onnx.SparseTensorProto) -> Array:
    values, indices = to_array(tensor.values), to_array(tensor.indices)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[
            indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        ] = values
    except (ValueError, TypeError, IndexError, MemoryError) as error:
        raise BadInput(f"sparse tensor {tensor.values.name!r} cannot be used: {error}") from None
    return dense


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
