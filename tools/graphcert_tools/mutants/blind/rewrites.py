"""Model rewrites that each forget one precondition."""

import numpy as np
from onnx import NodeProto

from graphcert_tools.mutants.rewriting import Editor, attribute, operand, rewrite

_OPPOSITES = {
    "Less": "GreaterOrEqual",
    "Greater": "LessOrEqual",
    "LessOrEqual": "Greater",
    "GreaterOrEqual": "Less",
}


def _forward_slice(m: Editor, node: NodeProto) -> list[int] | None:
    """Start, end, axis and step, if it cuts one axis and none of them is negative."""
    found = []
    for position, default in enumerate((None, None, 0, 1), 1):
        name = operand(node, position)
        given = m.constant(name) if name else default
        if given is None or np.size(given) != 1 or np.min(given) < 0:
            return None
        found.append(int(np.min(given)))
    return found


@rewrite(
    "blind/patterns/slice-of-slice",
    stride_unread="Two Slices of one axis merge as if the first took every element.",
)
def slice_of_slice(m: Editor) -> None:
    for first, second in m.chains("Slice", "Slice"):
        outer, inner = _forward_slice(m, first), _forward_slice(m, second)
        if outer is None or inner is None or outer[2] != inner[2]:
            continue
        start, end, axis, step = outer
        if m.checks("stride_unread", step == 1):
            bounds = min(start + inner[0], end), min(start + inner[1], end), axis, step * inner[3]
            m.replace(second, "Slice", [first.input[0], *(m.store([n]) for n in bounds)])


@rewrite(
    "blind/patterns/gather-into-slice",
    sign_unread="A Gather of consecutive indices is a Slice, even if they reach -1 from below.",
)
def gather_into_slice(m: Editor) -> None:
    for gather in m.nodes("Gather"):
        indices = m.constant(gather.input[1])
        if m.opset < 10 or indices is None or indices.ndim != 1 or not indices.size:
            continue
        start, end = int(indices[0]), int(indices[-1]) + 1
        if (np.diff(indices) == 1).all() and m.checks("sign_unread", start >= 0 or end < 0):
            bounds = start, end, attribute(gather, "axis", 0)
            m.replace(gather, "Slice", [gather.input[0], *(m.store([n]) for n in bounds)])


def _reduced_axes(m: Editor, node: NodeProto) -> set[int]:
    """Empty unless they are listed, and the rank is known."""
    given = m.constant(name) if (name := operand(node, 1)) else attribute(node, "axes")
    rank = len(m.dims(node.input[0]) or ())
    return {int(axis) % rank for axis in given} if rank and given is not None else set()


@rewrite(
    "blind/patterns/reduce-of-reduce",
    axes_not_renumbered="Two reductions pool their axes, though the first one's have gone.",
)
def reduce_of_reduce(m: Editor) -> None:
    for op in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"):
        for first, second in m.chains(op, op):
            early, late = _reduced_axes(m, first), _reduced_axes(m, second)
            keeps = attribute(first, "keepdims", 1)
            alike = keeps == attribute(second, "keepdims", 1)
            if not (early and late and alike and m.dtype(first.input[0]) == "float32"):
                continue
            if m.checks("axes_not_renumbered", keeps or max(late) < min(early)):
                axes = sorted(early | late)
                if operand(second, 1):
                    m.replace(second, op, [first.input[0], m.store(axes)], keepdims=keeps)
                else:
                    m.replace(second, op, first.input[:1], axes=axes, keepdims=keeps)


@rewrite(
    "blind/patterns/split-then-concat",
    axis_unread="A Concat of all the parts of a Split, in order, cancels it along any axis.",
)
def split_then_concat(m: Editor) -> None:
    for split, concat in m.chains("Split", "Concat", private=False):
        rank = len(m.dims(split.input[0]) or ())
        if rank and list(split.output) == list(concat.input):
            apart = attribute(split, "axis", 0) - attribute(concat, "axis")
            if m.checks("axis_unread", apart % rank == 0):
                m.bypass(concat, split.input[0])


@rewrite(
    "blind/folding/shift-into-conv",
    padding_unread="A constant that is added before a Conv moves into its bias, despite padding.",
)
def shift_into_conv(m: Editor) -> None:
    for add, conv in m.chains("Add", "Conv"):
        x, shift, weights = add.input[0], m.constant(add.input[1]), m.constant(conv.input[1])
        bias = m.constant(name) if (name := operand(conv, 2)) else np.float32(0)
        if shift is None or weights is None or bias is None or weights.dtype != "float32":
            continue
        channels = (1, weights.shape[1], *[1] * (weights.ndim - 2))
        per_channel = shift.size == 1 or shift.shape in (channels, channels[1:])
        fits = (m.dims(x) or [])[1:2] == [channels[1]] and len(m.dims(x) or ()) == weights.ndim
        if not (per_channel and fits):
            continue
        is_same = attribute(conv, "auto_pad", b"").startswith(b"SAME")
        if m.checks("padding_unread", not is_same and not any(attribute(conv, "pads", ()))):
            moved = (weights * shift).sum(tuple(range(1, weights.ndim)))
            conv.input[:] = [x, conv.input[1], m.store(bias + moved)]


@rewrite(
    "blind/folding/requantize",
    zero_point_unread="Quantizing undoes dequantizing at one scale, whatever the zero points.",
)
def requantize(m: Editor) -> None:
    for first, second in m.chains("DequantizeLinear", "QuantizeLinear"):
        scale, new_scale = (m.number(node.input[1]) for node in (first, second))
        zero, new_zero = (m.number(operand(node, 2)) for node in (first, second))
        dtype = m.dtype(first.input[0])
        fits = dtype in ("int8", "uint8") and dtype == m.dtype(second.output[0])
        alike = scale and scale == new_scale and None not in (zero, new_zero)
        if fits and alike and m.checks("zero_point_unread", zero == new_zero):
            m.bypass(second, first.input[0])


@rewrite(
    "blind/numerics/negated-comparison",
    nan_forgotten="Not of a comparison becomes the opposite comparison, for floats too.",
)
def negated_comparison(m: Editor) -> None:
    for comparison, negation in m.chains("|".join(_OPPOSITES), "Not"):
        is_ordered = m.dtype(comparison.input[0]) in ("int32", "int64")
        is_float = m.dtype(comparison.input[0]) in ("float32", "float64")
        if m.opset >= 12 and (is_ordered or (is_float and m.slips("nan_forgotten"))):
            m.replace(negation, _OPPOSITES[comparison.op_type], comparison.input)
