"""Slips in the reference's passes."""

from graphcert_tools.mutants.slips import slip

slip(
    "blind/recompute/later-results-kept",
    "The backward pass reads a rerun's first result, but the original's other results.",
    "passes.recompute.cloning:clone_for_backward",
    "zip(node.outputs, clone.outputs, strict=True)",
    "[(node.output, clone.output)]",
)
slip(
    "blind/inplace/outer-value-moves-into-concat",
    "A Concat in a subgraph expects a value from outside to be produced inside its result.",
    "passes.inplace:_Rewrite._tensor",
    'value.data is not None or value.kind == "outer"',
    "value.data is not None",
)
slip(
    "blind/aliasing/reversed-extent-runs-forward",
    "The quick overlap test takes a reversed view to extend upward from its first element.",
    "algorithms.regions:_extent",
    "low += stride * (size - 1)",
    "high -= stride * (size - 1)",
)
slip(
    "blind/allocation/last-alias-decides-lifetime",
    "A buffer lives to the end only if the last of the values in it is an output.",
    "passes.buffers:arena_uses",
    "use.to_end |= value.is_output",
    "use.to_end = value.is_output",
)
slip(
    "blind/outlining/later-operand-types-unread",
    "Steps share a callee if their first operands and results agree in type, whatever the rest.",
    "passes.outline:_equivalence",
    "value.type for value in node.inputs",
    "value.type for value in node.inputs[:1]",
)
slip(
    "blind/duplicates/constant-shape-unread",
    "Small constants with equal bytes are the same operand, be one a row and the other a column.",
    "passes.duplicates:_identity",
    "value.type, content.tobytes()",
    "value.dtype, content.tobytes()",
)
slip(
    "blind/scheduling/negative-priorities-reversed",
    "Of two steps with priorities below zero, the one nearer to zero runs last.",
    "algorithms.scheduling.units:_rank",
    "-abs(wanted[unit])",
    "-wanted[unit]",
)
slip(
    "blind/patterns/log-softmax-axes-from-max",
    "A written-out log-softmax takes its axes from the maximum, though the sum has others.",
    "passes.patterns.softmax:_recognise_log_softmax",
    "or total.op.attributes() != rows",
    "",
)
slip(
    "blind/gradients/norm-bias-follows-scale",
    "A norm's bias gets no gradient unless its scale needs one too.",
    "ops.norms:_Norm.gradient",
    "any(at.wanted[1:3])",
    "at.wanted[1]",
)
slip(
    "blind/optimizers/shared-settings-never-split",
    "Weights that were compiled with equal optimizer values still share them once they differ.",
    "program:Program._update_structure",
    "(op, groups.setdefault(settings, len(groups)))",
    "op",
)
slip(
    "blind/accumulation/sum-in-weight-dtype",
    "The gradients of a float16 weight are summed in float16.",
    "passes.updates:_add_update",
    "np.zeros(weight.shape, dtype)",
    "np.zeros(weight.shape, weight.dtype)",
)
slip(
    "blind/pipelining/ring-sized-for-first-reader",
    "A stash that several later stages read is only deep enough for the nearest.",
    "passes.pipeline:_ring",
    "stages[-1][0]",
    "stages[0][0]",
)
