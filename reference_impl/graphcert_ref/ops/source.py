"""An ONNX node as `Op.load` sees it."""

from dataclasses import dataclass
from typing import Any

from graphcert.interface import Array
from graphcert_ref.ops.emitter import Tensor


class NotStatic(Exception):
    """An operand that decides a shape is not constant. The node is then loaded on each run, when
    every operand is."""


class Declined(Exception):
    """This form of the op has no definition here. Its function body or onnx.reference serves."""


@dataclass(slots=True)
class Source:
    """No operand is dynamic. Attributes are Python values: str, tuples, and arrays for tensors.
    Those that the model leaves out have the defaults of this opset's schema, where it has any."""

    op_type: str
    opset: int
    inputs: list[Tensor | None]
    attributes: dict[str, Any]
    outputs: tuple[bool, ...]
    """Whether each result is named."""
    stream: int
    """A number that no other node of the model has, for random ops."""

    def __getitem__(self, position: int) -> Tensor:
        """An operand that must be there."""
        tensor = self.optional(position)
        if tensor is None:
            raise ValueError(f"input {position} is missing")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def operands(self) -> list[Tensor]:
        """Those that are there."""
        return [tensor for tensor in self.inputs if tensor is not None]

    def constant(self, position: int) -> Array | None:
        """The content of an operand, or None if it is left out. Raises NotStatic."""
        tensor = self.optional(position)
        if tensor is not None and tensor.constant is None:
            raise NotStatic
        return None if tensor is None else tensor.constant

    def ints(self, position: int, attribute: str = "") -> tuple[int, ...] | None:
        """Integers that older opsets give as an attribute and newer ones as an operand."""
        if attribute in self.attributes:
            given = self.attributes[attribute]
            return given if isinstance(given, tuple) else (given,)
        content = self.constant(position)
        return None if content is None else tuple(map(int, content.ravel().tolist()))
