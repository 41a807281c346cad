"""A chain of formulas as one op, whose inner values never reach memory."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from graphcert_ref.ir import Node, Shape, Type, Value
from graphcert_ref.kernels.primitives import broadcast_axes
from graphcert_ref.ops.kinds import Formula, several
from graphcert_ref.ops.reductions import ReduceMax, ReduceMean, ReduceSum, SumTo, reduced_shape


class Reducing(Formula, frozen=True):
    """ReduceSum, ReduceMean or ReduceMax as a formula. Only the first `dropped` axes vanish."""

    kind: str
    axes: tuple[int, ...]
    dropped: int = 0

    def infer(self, x: Value) -> Type:
        return Type(x.dtype, reduced_shape(x.shape, self.axes)[self.dropped :])

    def formula(self, m: Any, x: Any) -> Any:
        if self.dropped:
            return m.SumTo(x, shape=reduced_shape(x.shape, self.axes)[self.dropped :])
        return getattr(m, self.kind)(x, axes=self.axes)


def as_formula(node: Node) -> Formula | None:
    """The node's op as a formula. A reduction's result may then have more axes of size one."""
    op = node.op
    if isinstance(op, SumTo):
        shape = node.inputs[0].shape
        return Reducing("ReduceSum", broadcast_axes(op.shape, shape), len(shape) - len(op.shape))
    if isinstance(op, ReduceSum | ReduceMean | ReduceMax) and op.name != "ReduceMin":
        return Reducing(op.name, op.axes)
    return op if isinstance(op, Formula) else None


class Member(NamedTuple):
    op: Formula
    operands: tuple[int, ...]
    """Values are numbered: the fused op's operands, and then each member's results in turn."""


class Fused(Formula, frozen=True):
    members: tuple[Member, ...]
    results: tuple[int, ...]
    axes: tuple[int, ...]
    aligner: Formula | None
    """The member that sees its arrays in other shapes, as all the others then do too."""

    def attributes(self) -> dict[str, Any]:
        return {"ops": [member.op.name for member in self.members]}

    def row_axes(self) -> tuple[int, ...]:
        return self.axes

    def aligned(self, shape: Shape) -> Shape:
        return shape if self.aligner is None or prod(shape) == 1 else self.aligner.aligned(shape)

    def infer(self, *inputs: Value) -> Sequence[Type]:
        values = list(inputs)
        for op, operands in self.members:
            values += [Value("", type) for type in op.result_types([values[at] for at in operands])]
        return [values[at].type for at in self.results]

    def formula(self, m: Any, *inputs: Any) -> tuple[Any, ...]:
        values = list(inputs)
        for op, operands in self.members:
            values += several(op.formula(m, *[values[at] for at in operands]))
        return tuple(values[at] for at in self.results)

    def cost(self, node: Node) -> float:
        return sum(part.op.cost(part) for part in node.body)
