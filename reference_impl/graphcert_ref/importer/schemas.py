"""What ONNX itself says of an op: defaults, operand rules, result types and function bodies."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper, numpy_helper
from onnx.defs import OpSchema

from graphcert.interface import BadInput, Unsupported
from graphcert.interface.errors import unknown_name
from graphcert_ref.importer.model import attribute_value, to_dtype
from graphcert_ref.ir import Type, Value
from graphcert_ref.ops.foreign import OPAQUE

_SHAPE_LIKE = 64
"""Constants of up to this many elements are shown to ONNX's shape inference."""


class Schema:
    """One op in one opset."""

    def __init__(self, schema: OpSchema, opset: int) -> None:
        self._schema, self._opset = schema, opset
        attributes: Mapping[str, Any] = schema.attributes
        self.defaults = {
            name: attribute.default_value
            for name, attribute in attributes.items()
            if attribute.default_value.type != AttributeProto.UNDEFINED
        }
        self.default_values = {name: attribute_value(a) for name, a in self.defaults.items()}
        self._required = [name for name, attribute in attributes.items() if attribute.required]
        self._attribute_types = {name: a.type.value for name, a in attributes.items()}
        self._counts = range(schema.min_input, schema.max_input + 1)
        self._formals = [(p.type_str if p.is_homogeneous else "") for p in schema.inputs]

    def check(self, node: NodeProto, inputs: Sequence[Value | None]) -> None:
        if len(inputs) not in self._counts:
            raise ValueError(f"it cannot take {len(inputs)} inputs")
        given = {attribute.name: attribute.type for attribute in node.attribute}
        for name in self._required:
            if name not in given:
                raise ValueError(f"attribute {name!r} is missing")
        if "broadcast" in given and "axis" in given:
            raise Unsupported(
                f"{node.op_type} broadcasts along an axis, as only opsets before 7 do"
            )
        for name, kind in given.items():
            if self._attribute_types.get(name, kind) != kind:
                raise ValueError(f"attribute {name!r} has the wrong type")
        bound: dict[str, Value] = {}
        for position, value in enumerate(inputs):
            formal = self._formals[min(position, len(self._formals) - 1)]
            if formal and value is not None and not value.is_dynamic:
                first = bound.setdefault(formal, value)
                if first.dtype != value.dtype:
                    raise ValueError(
                        f"{first.name!r} is {first.dtype} but {value.name!r} is {value.dtype}"
                    )

    def body(self, node: NodeProto, inputs: Sequence[Value | None]) -> FunctionProto | None:
        """The function that defines the op on these operands, if ONNX has one."""
        schema: Any = self._schema
        if schema.has_context_dependent_function:
            if any(value is not None and value.dtype == object for value in inputs):
                return None
            version = self._newest(schema.context_dependent_function_opset_versions)
            types = [_type_proto(value).SerializeToString() for value in inputs]
            content = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        elif schema.has_function:
            version = self._newest(schema.function_opset_versions)
            content = schema.get_function_with_opset_version(version)
        else:
            return None
        return FunctionProto.FromString(content) if content else None

    def _newest(self, versions: Sequence[int]) -> int:
        return max((v for v in versions if v <= self._opset), default=min(versions))

    def result_types(
        self, node: NodeProto, inputs: Sequence[Value | None], opsets: Mapping[str, int]
    ) -> tuple[Type, ...]:
        """The types of the named results, as far as ONNX's shape inference knows them."""
        given = {name: v for name, v in zip(node.input, inputs, strict=True) if v is not None}
        found: dict[str, TypeProto] = {}
        if all(value.dtype != object for value in given.values()):
            types = {name: _type_proto(value) for name, value in given.items()}
            data = {
                name: numpy_helper.from_array(value.constant)
                for name, value in given.items()
                if value.constant is not None and value.size <= _SHAPE_LIKE
            }
            imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
            try:
                found = onnx.shape_inference.infer_node_outputs(
                    self._schema, node, types, data, opset_imports=imports
                )
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
                if not any(value.is_dynamic for value in given.values()):
                    raise ValueError(str(error)) from None
        return tuple(to_type(found.get(name, TypeProto())) for name in node.output if name)


@functools.cache
def find_schema(domain: str, op_type: str, opset: int | None) -> Schema:
    if opset is not None and onnx.defs.has(op_type, opset, domain):
        return Schema(onnx.defs.get_schema(op_type, opset, domain), opset)
    if onnx.defs.has(op_type, domain):
        where = f"is not in opset {opset}" if opset else f"needs an opset for domain {domain!r}"
        raise BadInput(f"op {op_type!r} {where}")
    known = [schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == domain]
    raise unknown_name("op", f"{domain}.{op_type}" if domain else op_type, known)


def to_type(proto: TypeProto) -> Type:
    tensor = proto.tensor_type
    if not tensor.elem_type or (dtype := to_dtype(tensor.elem_type)).hasobject:
        return OPAQUE
    if tensor.HasField("shape") and all(d.HasField("dim_value") for d in tensor.shape.dim):
        return Type(dtype, tuple(d.dim_value for d in tensor.shape.dim))
    return Type(dtype, None)


def _type_proto(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_type_proto(element_type, value.type.shape)
