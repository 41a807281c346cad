"""Mechanical ways to break one precondition of any pattern.

An edit is a `Sketch` that writes the pattern wrongly in one place. It numbers the places where it
could act, its sites, in the order that it meets them, and acts on the one that it is given.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from onnx import numpy_helper

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import is_float, positive
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.suite._sketch import Sketch, several, signature

BROADCASTING = frozenset({"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum", "Where", "PRelu"})
NUDGE = 2.0**-11  # far above float32's rounding, and below the 1e-3 that passes for "close"

# A matcher that does not read an attribute treats each of these as it does the usual value.
OTHER_ATTRIBUTES: Mapping[str, Sequence[Any]] = {
    "allowzero": [1],
    "alpha": [0.75],
    "auto_pad": ["SAME_LOWER"],
    "axes": [[0], [1], [-2, -1]],
    "axis": [0, 1, -1],
    "beta": [0.25],
    "ceil_mode": [1],
    "count_include_pad": [0, 1],
    "dilations": [[2, 1]],
    "epsilon": [0.25],
    "keepdims": [0, 1],
    "pads": [[1, 0, 0, 1]],
    "perm": [[0, 1], [1, 0, 2], [2, 0, 1], [0, 1, 2, 3], [0, 1, 3, 2], [1, 0, 2, 3]],
    "strides": [[1, 2]],
    "transA": [1],
    "transB": [1],
}


class Recorder(Sketch):
    """Changes nothing, and lists the results of the nodes that it writes."""

    def __init__(self, g: CaseBuilder, dtype: Any, scope: GraphBuilder | None = None) -> None:
        super().__init__(g, dtype, scope)
        self.made: list[Ref] = []

    def node(self, op_type: str, operands: list[Any], attributes: dict[str, Any]) -> Any:
        results = super().node(op_type, operands, attributes)
        self.made += (ref for ref in several(results) if ref.type.HasField("tensor_type"))
        return results


class Edit(Sketch):
    rule: ClassVar[str]
    between_neighbours: ClassVar[bool] = False
    """Whether the nodes before and after the pattern are written too."""

    def __init__(self, g: CaseBuilder, dtype: Any, site: int | None) -> None:
        super().__init__(g, dtype)
        self.site = site
        self.sites = 0

    def here(self) -> bool:
        self.sites += 1
        return self.sites - 1 == self.site

    def stored(self, ref: Any) -> Any:
        """The numbers of a float constant; None for anything else."""
        if ref in self.g.shared.constants and is_float(ref.dtype):
            return numpy_helper.to_array(self.g.shared.constants[ref])
        return None


class Exposed(Edit):
    """In each copy of the pattern, one of the inner values is also an output."""

    rule = "REW-5"
    between_neighbours = True

    def node(self, op_type: str, operands: list[Any], attributes: dict[str, Any]) -> Any:
        results = super().node(op_type, operands, attributes)
        for result in several(results):
            if self.here():
                self.use(result)
        return results

    def use(self, inner: Ref) -> None:
        self.g.output(inner)


class Reread(Exposed):
    """In each copy of the pattern, one of the inner values has another reader."""

    def use(self, inner: Ref) -> None:
        self.g.output(self.g.Tile(inner, [1] * (len(inner.shape) - 1) + [2]))


class Fed(Edit):
    """In each copy of the pattern, one of the constants is an input, with other numbers."""

    rule = "REW-6"

    def constant(self, name: str, array: Any) -> Ref:
        if not (is_float(array.dtype) and self.here()):
            return super().constant(name, array)
        self.declare(name, array)
        return self.g.input(name, array.dtype, array.shape, array * 0.75 + 0.125)

    def declare(self, name: str, array: Any) -> None:
        pass


class Overridden(Fed):
    """In each copy of the pattern, one initializer is only a default, and a feed replaces it."""

    def declare(self, name: str, array: Any) -> None:
        self.g.initializers.append(numpy_helper.from_array(array, name))


class Nudged(Edit):
    """In each copy of the pattern, one scalar constant is slightly off its special value."""

    rule = "REW-2"

    def node(self, op_type: str, operands: list[Any], attributes: dict[str, Any]) -> Any:
        for slot, operand in enumerate(operands):
            if isinstance(operand, float) and self.here():
                is_exponent = (op_type, slot) == ("Pow", 1)  # a negative base needs a whole one
                operands[slot] += 2.0 if is_exponent else NUDGE * max(abs(operand), 1)
        return super().node(op_type, operands, attributes)


class Widened(Edit):
    """In each copy of the pattern, one constant broadcasts otherwise.

    It has more axes than its partner, or is a scalar no longer and only starts as it did.
    """

    rule = "REW-2"

    def node(self, op_type: str, operands: list[Any], attributes: dict[str, Any]) -> Any:
        operands = self.refs(operands)
        for slot, operand in enumerate(operands if op_type in BROADCASTING else []):
            if (array := self.stored(operand)) is None:
                continue
            shape = max((ref.shape for ref in operands), key=len)
            if self.here():
                extra = (1,) * (len(shape) + 1 - array.ndim)
                operands[slot] = self.c(array.reshape(extra + array.shape), array.dtype)
            if array.size == 1 and shape and self.here():
                operands[slot] = self.c(array + 2 * (np.arange(shape[-1]) % 2), array.dtype)
        return super().node(op_type, operands, attributes)


class Swapped(Edit):
    """In each copy of the pattern, one node has its last two operands the other way round."""

    rule = "REW-2"

    def node(self, op_type: str, operands: list[Any], attributes: dict[str, Any]) -> Any:
        if op_type in BROADCASTING | {"MatMul", "Concat"} and len(operands) > 1 and self.here():
            operands[-2:] = operands[-1], operands[-2]
        return super().node(op_type, operands, attributes)


class Rewired(Edit):
    """The pattern reads one value twice. In each copy, one of the reads gets another tensor."""

    rule = "REW-2"

    def __init__(self, g: CaseBuilder, dtype: Any, site: int | None) -> None:
        super().__init__(g, dtype, site)
        self.read: set[Ref] = set()

    def node(self, op_type: str, operands: list[Any], attributes: dict[str, Any]) -> Any:
        for slot, operand in enumerate(operands):
            if isinstance(operand, Ref):
                if operand in self.read and is_float(operand.dtype) and self.here():
                    operands[slot] = self.fed(*operand.shape, values=positive, dtype=operand.dtype)
                self.read.add(operand)
        return super().node(op_type, operands, attributes)


class Attribute(Edit):
    """In each copy of the pattern, one attribute or list of axes has another value."""

    rule = "REW-2"

    def op(self, op_type: str, /, *given: Any, **attributes: Any) -> Any:
        inputs, known = signature(op_type, self.g.opset)
        for name in (*known, *({"axes"} & set(inputs))):
            for value in OTHER_ATTRIBUTES.get(name, ()):
                if value != attributes.get(name) and self.here():
                    attributes[name] = value
        return super().op(op_type, *given, **attributes)


EDITS: Mapping[str, type[Edit]] = {
    edit.__name__.lower(): edit
    for edit in (
        Exposed,
        Reread,
        Fed,
        Overridden,
        Nudged,
        Widened,
        Swapped,
        Rewired,
        Attribute,
    )
}
