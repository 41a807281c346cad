"""Nodes that are worked out by a function at run time, and the cells that hold dynamic values."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Type, Value
from graphcert_ref.ops.definition import Backward, NoGradient, Op, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.registry import op

OPAQUE = Type(np.dtype(object), None)
"""A sequence, an optional, a tensor of strings, or a tensor of which nothing is known."""


def cell(content: Any = None) -> Array:
    """Kernels see a dynamic value as a 0-d object array, so a plain copy passes it on."""
    holder = np.empty((), object)
    holder[()] = content
    return holder


def as_stored(content: Any) -> Array:
    """A numeric tensor as a row-major array, and anything else in a cell."""
    if isinstance(content, np.ndarray | np.generic) and content.dtype.kind not in "OUS":
        return np.asarray(content, order="C")
    return cell(content)


def take(operand: Array) -> Any:
    """The content of an array or cell, safe from later writes to the arena."""
    return operand[()] if operand.dtype == object else operand.copy()


def put(result: Array, content: Any) -> None:
    if result.dtype == object:
        result[()] = content
    elif np.shape(content) == result.shape:
        result[...] = content
    else:
        raise ValueError(f"a result has shape {np.shape(content)}, but {result.shape} was inferred")


@op()
class Foreign(Op, frozen=True):
    """An ONNX node that is borrowed from onnx.reference, or that depends on run-time shapes.

    The last operand is the clock if the op is random.
    """

    op_type: str
    node: bytes
    """The NodeProto, with its operands and results renamed by position."""
    opset: int
    types: tuple[Type, ...]
    function: Callable[[Sequence[Any]], Sequence[Any]]
    reason: str
    traits: ClassVar[Trait] = Trait.CHECKS_DATA

    @property
    def name(self) -> str:
        return self.op_type

    def attributes(self) -> dict[str, Any]:
        return {"reason": self.reason}

    def signature(self) -> object:
        return self.node, self.opset

    def infer(self, *inputs: Value) -> Sequence[Type]:
        return self.types

    def run(self, *inputs: Array, out: Array | tuple[Array, ...]) -> None:
        results = self.function([take(operand) for operand in inputs])
        for result, content in zip(out if isinstance(out, tuple) else [out], results, strict=True):
            put(result, content)

    def evaluate(self, inputs: Sequence[Value]) -> list[Any]:
        with np.errstate(all="ignore"):
            results = self.function([take(x.data) for x in inputs if x.data is not None])
        return [as_stored(content) for content in results]

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor | None]:
        raise NoGradient(self.reason)


@op()
class Unrepeatable(Foreign, frozen=True):
    """One that draws random numbers, or fails. It is never merged or exported."""

    traits: ClassVar[Trait] = Trait.CHECKS_DATA | Trait.RANDOM | Trait.UNIQUE
