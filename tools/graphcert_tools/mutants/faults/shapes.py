"""Rewrites of the ops that move data."""

import numpy as np

from graphcert_tools.mutants.rewriting import Editor, attribute, operand, rewrite


@rewrite("patterns/transpose-chain", composed_backwards="Two permutations are composed backwards.")
def transpose_chain(m: Editor) -> None:
    for first, second in m.chains("Transpose", "Transpose"):
        perms = [attribute(first, "perm"), attribute(second, "perm")]
        if all(perms):
            inner, outer = perms[::-1] if m.slips("composed_backwards") else perms
            m.replace(second, "Transpose", first.input, perm=[inner[axis] for axis in outer])


@rewrite(
    "patterns/reshape-chain",
    copied_size="The first of two Reshapes goes, though a 0 in the second copies a size from it.",
    allowzero_lost="Two Reshapes become one, without allowzero.",
)
def reshape_chain(m: Editor) -> None:
    for first, second in m.chains("Reshape", "Reshape"):
        target, literal = m.constant(second.input[1]), attribute(second, "allowzero", 0)
        if target is not None and m.checks("copied_size", literal or target.all()):
            kept = {"allowzero": 1} if literal and not m.slips("allowzero_lost") else {}
            m.replace(second, "Reshape", [first.input[0], second.input[1]], **kept)


@rewrite(
    "patterns/same-shape",
    transpose="A Transpose that keeps the shape is dropped.",
    slice="A Slice that keeps the shape is dropped, though it reverses.",
    gather="A Gather that keeps the shape is dropped.",
    pad="A Pad that keeps the shape is dropped, though it shifts.",
    unknown_sizes="An Expand is dropped if the sizes agree, where all unknown sizes are alike.",
)
def same_shape(m: Editor) -> None:
    for node in m.nodes("Reshape|Expand|Transpose|Slice|Gather|Pad"):
        dims = m.dims(node.input[0])
        is_known = dims is not None and (
            None not in dims or (m.slips("unknown_sizes") and node.op_type == "Expand")
        )
        keeps_order = m.checks(node.op_type.lower(), node.op_type in ("Reshape", "Expand"))
        if is_known and keeps_order and dims == m.dims(node.output[0]):
            m.bypass(node, node.input[0])


@rewrite(
    "patterns/split-concat",
    any_order="A Concat of all the parts of a Split is dropped, in whatever order they come.",
    any_axis="A Concat of all the parts of a Split is dropped, though it has another axis.",
)
def split_concat(m: Editor) -> None:
    for concat in m.nodes("Concat"):
        for split in (s for s in m.nodes("Split") if sorted(s.output) == sorted(concat.input)):
            in_order = m.checks("any_order", split.output == concat.input)
            same_axis = attribute(split, "axis", 0) == attribute(concat, "axis")
            if in_order and m.checks("any_axis", same_axis):
                m.bypass(concat, split.input[0])


@rewrite("patterns/concat-concat", any_axis="Nested Concats are flattened, whatever their axes.")
def concat_concat(m: Editor) -> None:
    for inner, outer in m.chains("Concat", "Concat"):
        if m.checks("any_axis", attribute(inner, "axis") == attribute(outer, "axis")):
            outer.input[:1] = inner.input


@rewrite(
    "patterns/slice-chain",
    inner_end="Two Slices become one that may run past the end of the first.",
    from_the_end="Two Slices become one by adding their starts, though one is negative.",
)
def slice_chain(m: Editor) -> None:
    for chain in m.chains("Slice", "Slice"):
        found = [m.constant(operand(node, at)) for node in chain for at in (1, 2, 3)]
        numbers = [int(value[0]) for value in found if value is not None and value.shape == (1,)]
        steps = [m.constant(node.input[4]) if operand(node, 4) else np.ones(1) for node in chain]
        if len(numbers) < 6 or any(step is None or (step != 1).any() for step in steps):
            continue
        start, end, axis, later_start, later_end, later_axis = numbers
        forwards = m.checks("from_the_end", min(start, end, later_start, later_end) >= 0)
        if axis == later_axis and forwards:
            stop = min(start + later_end, 2**62 if m.slips("inner_end") else end)
            bounds = [m.store([min(n, 2**62)]) for n in (start + later_start, stop, axis)]
            m.replace(chain[1], "Slice", [chain[0].input[0], *bounds])


@rewrite(
    "patterns/through-transpose",
    softmax_axis="Softmax moves ahead of a Transpose, and keeps its axis.",
    inverse_axis="Softmax moves ahead of a Transpose, with its axis mapped the wrong way.",
)
def through_transpose(m: Editor) -> None:
    for transpose, softmax in m.chains("Transpose", "Softmax|LogSoftmax"):
        if (perm := attribute(transpose, "perm")) and m.opset >= 13:
            axis = attribute(softmax, "axis", -1)
            mapping = np.argsort(perm).tolist() if m.slips("inverse_axis") else perm
            axis = axis if m.slips("softmax_axis") else mapping[axis]
            moved = m.insert(softmax, softmax.op_type, list(transpose.input), axis=axis)
            m.replace(softmax, "Transpose", [moved], perm=perm)


@rewrite("patterns/reduce-one", any_op="Any reduction over an axis of size one is dropped.")
def reduce_one(m: Editor) -> None:
    keepers = "ReduceSum|ReduceMean|ReduceMax|ReduceMin|ReduceProd"
    others = "|ReduceL1|ReduceL2|ReduceSumSquare|ReduceLogSum" * m.slips("any_op")
    for node in m.nodes(keepers + others):
        if (shape := m.shape(node.input[0])) and shape == m.shape(node.output[0]):
            m.bypass(node, node.input[0])
