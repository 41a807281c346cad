"""ONNX's node tests as plain data. Generating them takes seconds, so they are cached."""

import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
import numpy as np
import onnx
from onnx import numpy_helper

from graphcert.interface.files import cached_bytes

VERSION = 1


class NodeTest(msgspec.Struct, frozen=True):
    """A model, and one `OptionalProto` for each of its inputs and outputs."""

    model: bytes
    inputs: list[bytes]
    outputs: list[bytes]
    rtol: float
    atol: float


def node_test_names() -> list[str]:
    return list(_encoded_tests())


def node_test(name: str) -> NodeTest:
    return msgspec.msgpack.decode(_encoded_tests()[name], type=NodeTest)


def decode_value(data: bytes) -> Any:
    """An array, a list of arrays, or None."""
    return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))


@cache
def _encoded_tests() -> Mapping[str, msgspec.Raw]:
    name = f"node-tests-{VERSION}-onnx-{onnx.__version__}-numpy-{np.__version__}"
    tests = cached_bytes("onnx", name, lambda: msgspec.msgpack.encode(_generate()))
    return msgspec.msgpack.decode(tests, type=dict[str, msgspec.Raw])


def _generate() -> dict[str, NodeTest]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):  # some of them overflow on purpose
        loaded = load_model_tests(kind="node")
    return {
        test.name.removeprefix("test_"): NodeTest(
            test.model.SerializeToString(),
            [_encode_value(value) for value in test.data_sets[0][0]],
            [_encode_value(value) for value in test.data_sets[0][1]],
            test.rtol,
            test.atol,
        )
        for test in loaded
        if test.model and test.data_sets
    }


def _encode_value(value: Any) -> bytes:
    optional = onnx.OptionalProto()
    if isinstance(value, list):
        optional.elem_type = optional.SEQUENCE
        optional.sequence_value.elem_type = onnx.SequenceProto.TENSOR
        optional.sequence_value.tensor_values.extend(map(_tensor, value))
    elif value is not None:
        optional.elem_type = optional.TENSOR
        optional.tensor_value.CopyFrom(_tensor(value))
    return optional.SerializeToString()


def _tensor(value: Any) -> onnx.TensorProto:
    if isinstance(value, onnx.TensorProto):
        return value
    return numpy_helper.from_array(np.asarray(value))
