"""Turns one ONNX node into a function of a framework's tensors."""

from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from graphcert.adapters.translation import layers, layout  # noqa: F401 (they fill the table)
from graphcert.adapters.translation.framework import Framework, Tensors, require_dtype
from graphcert.adapters.translation.ops import TRANSLATIONS, Call
from graphcert.interface import Unsupported
from graphcert.models import default_opset

# Frameworks take shapes as Python numbers, so arithmetic on them cannot be left to the framework.
_SHAPE_OPS = frozenset(
    [
        "Add",
        "Cast",
        "Concat",
        "Div",
        "Equal",
        "Gather",
        "Identity",
        "Max",
        "Min",
        "Mod",
        "Mul",
        "Neg",
        "Range",
        "ReduceProd",
        "Reshape",
        "Slice",
        "Squeeze",
        "Sub",
        "Unsqueeze",
        "Where",
    ]
)
_LONGEST_SHAPE = 16


def _is_shape(value: Any) -> bool:
    known = isinstance(value, np.ndarray) and value.dtype in (np.int64, bool)
    return known and value.ndim <= 1 and value.size <= _LONGEST_SHAPE


def _decoded(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value).copy()
    return value.decode() if isinstance(value, bytes) else value


def _bound(node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """A node of a function's body, with the attributes that it takes from the call."""
    bound = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
    bound.overload = node.overload
    for attribute in node.attribute:
        if source := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.attribute.append(source)
            bound.attribute[-1].name = attribute.name
    return bound


class Node:
    """Constants and shapes are numpy arrays until an op needs them as tensors."""

    def __init__(self, node: onnx.NodeProto, model: onnx.ModelProto) -> None:
        self.proto, self.name, self.op_type = node, node.name, node.op_type
        self.inputs, self.outputs = list(node.input), list(node.output)
        self._opset = default_opset(model) or 0
        self._attributes = {attribute.name: _decoded(attribute) for attribute in node.attribute}
        callee = node.domain, node.op_type, node.overload
        called = (f for f in model.functions if (f.domain, f.name, f.overload) == callee)
        self._function = next(called, None)
        if self._function:
            given = {a.name: a for a in (*self._function.attribute_proto, *node.attribute)}
            self._body = [Node(_bound(inner, given), model) for inner in self._function.node]
        elif node.domain or node.op_type not in {*TRANSLATIONS, "Constant"}:
            raise Unsupported(f"the translation has no {node.op_type}")
        elif node.op_type != "Constant":
            try:
                translation = signature(TRANSLATIONS[node.op_type].function)
                translation.bind_partial(None, *node.input, **self._attributes)
            except TypeError as error:
                raise Unsupported(f"the translation of {node.op_type} {error}") from error

    def evaluate(self, f: Framework, values: Mapping[str, Any]) -> Tensors:
        operands = [values.get(name) for name in self.inputs]
        given = [operand for operand in operands if operand is not None]
        if self._function:
            inner = dict(zip(self._function.input, operands, strict=False))
            for node in self._body:
                inner |= node.evaluate(f, inner)
            results = [inner[name] for name in self._function.output]
        elif self.op_type == "Constant" or (
            self.op_type in _SHAPE_OPS and all(map(_is_shape, given))
        ):
            results = self._on_host(operands)
            require_dtype(results[0].dtype)
        else:
            results = self._translated(f, operands)
        return {name: result for name, result in zip(self.outputs, results, strict=False) if name}

    def _on_host(self, operands: Sequence[Any]) -> list[Any]:
        # Given a bare node, the evaluator takes the newest opset.
        graph = helper.make_graph([self.proto], "", [], [])
        evaluator = ReferenceEvaluator(graph, opsets={"": self._opset})
        results = evaluator.run(self.outputs, dict(zip(self.inputs, operands, strict=True)))
        return [np.array(result) for result in results]

    def _translated(self, f: Framework, operands: Sequence[Any]) -> list[Any]:
        translation, arguments = TRANSLATIONS[self.op_type], []
        for at, (name, operand) in enumerate(zip(self.inputs, operands, strict=True)):
            if operand is not None and at in translation.static:
                operand = (operand if isinstance(operand, np.ndarray) else f.host(operand)).tolist()
            elif isinstance(operand, np.ndarray):
                operand = f.tensor(operand, name)
            arguments.append(operand)
        defaults = signature(translation.function).parameters.values() if "" in self.inputs else ()
        for at, parameter in enumerate(list(defaults)[1 : len(arguments) + 1]):
            if arguments[at] is None:
                arguments[at] = parameter.default
        call = Call(f, self._opset, max(at + 1 for at, name in enumerate(self.outputs) if name))
        results = translation.function(call, *arguments, **self._attributes)
        return list(results) if isinstance(results, tuple) else [results]
