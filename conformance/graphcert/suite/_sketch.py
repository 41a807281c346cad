"""A terse way to write a few nodes, which reads the same at every opset and float type."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import onnx

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import positive
from graphcert.cases.graph_builder import GraphBuilder, Ref

END = np.iinfo(np.int64).max
"""As the end of a Slice: all the rest."""


@cache
def signature(op_type: str, opset: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of an operator's inputs, and those of its attributes."""
    schema = onnx.defs.get_schema(op_type, opset)
    return tuple(formal.name for formal in schema.inputs), tuple(sorted(schema.attributes))


def type_code(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def several(results: Ref | Sequence[Ref]) -> list[Ref]:
    return [results] if isinstance(results, Ref) else list(results)


def loop_body(g: GraphBuilder, *carried: Ref, name: str | None = None) -> tuple[Any, ...]:
    """A builder for a Loop's body, then its trip number, its condition and its carried values."""
    body = g.subgraph()
    trip, going = body.parameter(None, "int64", []), body.parameter(None, "bool", [])
    return body, trip, going, *(body.parameter(name, x.dtype, x.shape) for x in carried)


class Sketch:
    """`s.Clip(x, min=0.0)` gives `min` as an attribute or as an input, as the opset wants.

    Nodes go to `scope`, and new inputs to the case. Bare numbers become constants of the type of
    the node's first numeric operand.
    """

    def __init__(self, g: CaseBuilder, dtype: Any = "float32", scope: GraphBuilder | None = None):
        self.g = g
        self.dtype = np.dtype(dtype)
        self.scope = scope or g

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.op, op_type)

    def fed(self, *shape: Any, values: Any = None, dtype: Any = None) -> Ref:
        """A new input."""
        return self.g.input(self.g.shared.fresh("x"), dtype or self.dtype, shape, values)

    def w(self, *shape: int, values: Any = None, dtype: Any = None) -> Ref:
        """A constant of drawn numbers."""
        name = self.g.shared.fresh("w")
        return self.constant(name, self.g.array(name, dtype or self.dtype, shape, values))

    def c(self, value: Any, dtype: Any = None) -> Ref:
        """A constant whose value matters."""
        return self.constant(self.g.shared.fresh("c"), np.asarray(value, dtype or self.dtype))

    def constant(self, name: str, array: Any) -> Ref:
        return self.scope.const(array, name=name)

    def cast(self, x: Ref, dtype: Any) -> Any:
        return self.Cast(x, to=type_code(dtype))

    def chain(self, x: Ref, *steps: Any) -> Any:
        """Apply each step in turn: an op type, or a tuple of one, operands, and attributes."""
        for step in steps:
            op_type, *rest = (step,) if isinstance(step, str) else step
            attributes = rest.pop() if rest and isinstance(rest[-1], dict) else {}
            x = self.op(op_type, x, *rest, **attributes)
        return x

    def batch_norm(self, x: Ref, variance: Any = positive, **attributes: Any) -> Any:
        """With drawn scale, bias and statistics."""
        size = x.shape[1]
        operands = [self.w(size), self.w(size), self.w(size), self.w(size, values=variance)]
        return self.BatchNormalization(x, *operands, **attributes)

    def op(self, op_type: str, /, *given: Any, **attributes: Any) -> Any:
        inputs, known = signature(op_type, self.g.opset)
        operands = list(given)
        for slot, name in enumerate(inputs):
            if name not in known and (operand := attributes.pop(name, None)) is not None:
                operands += [None] * (slot + 1 - len(operands))
                operands[slot] = operand
        return self.node(op_type, operands, attributes)

    def node(self, op_type: str, operands: list[Any], attributes: dict[str, Any]) -> Any:
        return self.scope.op(op_type, *self.refs(operands), **attributes)

    def refs(self, operands: list[Any]) -> list[Any]:
        types = (x.dtype for x in operands if isinstance(x, Ref) and x.type.HasField("tensor_type"))
        like = next((dtype for dtype in types if dtype.kind != "b"), self.dtype)
        return [self._ref(operand, like) for operand in operands]

    def _ref(self, operand: Any, like: np.dtype[Any]) -> Any:
        if operand is None or isinstance(operand, Ref):
            return operand
        array = np.asarray(operand)
        if isinstance(operand, np.ndarray | np.generic) or array.dtype.kind == "b":
            return self.c(array, array.dtype)
        is_index_list = array.ndim and (array.dtype.kind == "i" or not array.size)
        return self.c(array, "int64" if is_index_list else like)
