"""Which nodes can work on one slice of the batch at a time, and along which axes."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from graphcert_ref.ir import Graph, Node, Shape, Value
from graphcert_ref.ops.convolution import Conv, ConvTranspose, ConvWeightGrad
from graphcert_ref.ops.definition import Op
from graphcert_ref.ops.indexing import Gather
from graphcert_ref.ops.joining import Concat, Pad, Split
from graphcert_ref.ops.kinds import Formula, broadcast, resized
from graphcert_ref.ops.pooling import MaxPool, MaxPoolGrad
from graphcert_ref.ops.products import Gemm, MatMul
from graphcert_ref.ops.reductions import ReduceSum, Reduction, SumTo
from graphcert_ref.ops.resampling import Resample
from graphcert_ref.ops.views import Expand, Identity, Reshape, Slice, Transpose

Axes = Sequence[int | None]
_NEGLIGIBLE = 64
"""Work on tensors this many times smaller than the largest stays whole, as for masks and labels."""


class Cut(NamedTuple):
    operands: Axes
    """None: every tile reads the whole operand."""
    results: Axes
    """None: the tiles' results add up to the whole one."""

    def op_for(self, node: Node, count: int) -> Op:
        """The op of one of `count` tiles."""
        op, axis = node.op, self.results[0]
        if axis is not None and isinstance(op, Reshape | Expand | Slice | SumTo):
            return replace(op, shape=resized(op.shape, axis, op.shape[axis] // count))
        return op


def batch_of(graph: Graph) -> int:
    """The first axis, of a length above one, of the largest input."""
    largest = max(graph.inputs, key=lambda value: value.size, default=None)
    return next((n for n in largest.shape if n > 1), 1) if largest and largest.size else 1


def cuts_of(graph: Graph) -> dict[Node, Cut]:
    """Follows the batch axis through the graph. Every cut is right, even if the guess is not."""
    batch = batch_of(graph)
    least = max((value.nbytes for value in graph.values() if value.data is None), default=0)
    axis_of: dict[Value, int | None] = {}
    cuts: dict[Node, Cut] = {}
    for node in graph.nodes:
        if node.op.updates() or any(not value.size for value in (*node.inputs, *node.outputs)):
            continue
        leads = [(at, axis_of.get(value)) for at, value in enumerate(node.inputs)]
        if all(axis is None for _, axis in leads):
            if _NEGLIGIBLE * max((v.nbytes for v in node.outputs), default=0) < least:
                continue
            fresh = ((at, x) for at, x in enumerate(node.inputs) if x not in axis_of)
            leads = [(at, _guess(x, batch)) for at, x in fresh]
        lead = next(((at, axis) for at, axis in leads if axis is not None), None)
        cut = lead and _cut(node, *lead, batch)
        pairs = zip(node.inputs, cut.operands if cut else (), strict=False)
        if cut and all(axis_of.get(value, axis) == axis for value, axis in pairs):
            cuts[node] = cut
            axis_of.update(zip(node.outputs, cut.results, strict=True))
    return cuts


def _guess(value: Value, batch: int) -> int | None:
    axis = next((axis for axis, n in enumerate(value.shape) if n > 1), None)
    return axis if axis is not None and value.data is None and value.shape[axis] == batch else None


def _cut(node: Node, position: int, axis: int, batch: int) -> Cut | None:
    """The cut that goes with slicing one operand along `axis`."""
    op, shapes = node.op, [value.shape for value in node.inputs]
    x, y = shapes[position], node.output.shape
    everywhere = Cut([axis] * len(shapes), [axis] * len(node.outputs))
    match op:
        case Formula():
            return _of_formula(node, op, position, axis)
        case MatMul() if min(map(len, shapes)) > 1:
            return _of_product(shapes, y, position, axis - len(x), (False, False))
        case Gemm():
            return _of_product(shapes, y, position, axis - len(x), (op.transA, op.transB))
        case Transpose():
            return Cut([axis], [op.perm.index(axis)])
        case Reshape():
            found = [
                at for at, n in enumerate(y) if n % batch == 0 and prod(y[:at]) == prod(x[:axis])
            ]
            return Cut([axis], found) if found else None
        case Expand():
            return Cut([axis], [axis + len(y) - len(x)])
        case SumTo():
            return Cut([axis], [_spanning(y, axis - len(x))])
        case Reduction() if axis not in op.axes:
            return Cut([axis], [axis - (not op.keepdims) * sum(a < axis for a in op.axes)])
        case ReduceSum():
            return Cut([axis], [None])
        case Identity() | Pad() if x[axis] == y[axis]:
            return everywhere
        case Slice() if x[axis] == y[axis] and op.steps[axis] == 1:
            return everywhere
        case Concat() | Split() if op.axis != axis:
            return everywhere
        case Resample() if axis not in dict(op.maps):
            return everywhere
        case Gather() if position == 1:
            return Cut([None, axis], [op.axis + axis])
        case Gather() if axis < op.axis:
            return Cut([axis, None], [axis])
        case Conv() | ConvTranspose() if position == axis == 0:
            return Cut([0, *[None] * (len(shapes) - 1)], [0])
        case MaxPool() | MaxPoolGrad() if axis == 0:
            return everywhere
        case ConvWeightGrad() if axis == 0:
            return Cut([0, 0], [None])
    return None


def _spanning(shape: Shape, from_end: int) -> int | None:
    """That axis counted from the front, unless the shape is broadcast along it."""
    return len(shape) + from_end if -from_end <= len(shape) and shape[from_end] > 1 else None


def _of_formula(node: Node, op: Formula, position: int, axis: int) -> Cut | None:
    given, made = ([op.aligned(v.shape) for v in side] for side in (node.inputs, node.outputs))
    from_end = axis - len(given[position])
    whole = broadcast(*given, *made)
    realigned = any(op.aligned(v.shape) != v.shape for v in node.inputs)
    if len(whole) + from_end in op.row_axes() or (realigned and len(whole) + from_end != 0):
        return None
    return Cut(*([_spanning(shape, from_end) for shape in side] for side in (given, made)))


def _of_product(
    shapes: list[Shape], y: Shape, position: int, from_end: int, turned: tuple[int, int]
) -> Cut | None:
    if from_end < -2:
        return Cut([_spanning(shape, from_end) for shape in shapes], [len(y) + from_end])
    if position == 2:
        return None
    # Each operand's inner axis, from the end. The other one goes into the result.
    inner = [-2 if turned[0] else -1, -1 if turned[1] else -2]
    if from_end == inner[position]:
        summed = Cut([len(shape) + at for shape, at in zip(shapes, inner, strict=False)], [None])
        return summed if len(shapes) == 2 else None
    operands: list[int | None] = [None, None, *(_spanning(c, position - 2) for c in shapes[2:])]
    operands[position] = len(shapes[position]) + from_end
    return Cut(operands, [len(y) + position - 2])
