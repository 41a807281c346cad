"""Slips in scheduling, pruning, folding and the patterns of the reference."""

from graphcert_tools.mutants.slips import slip

slip(
    "scheduling/update-before-reader",
    "An update need not wait for the other readers of its weight.",
    "ir.node:Node.predecessors",
    "if self.overwrites:",
    "if False:",
)
slip(
    "scheduling/priority-sign",
    "A higher priority runs later.",
    "passes.schedule:_problem",
    "step: node.hint.schedule_priority",
    "step: -node.hint.schedule_priority",
)
slip(
    "scheduling/negative-priority-ignored",
    "Only priorities above zero count.",
    "passes.schedule:_problem",
    "if node.hint.schedule_priority and",
    "if (node.hint.schedule_priority or 0) > 0 and",
)
slip(
    "scheduling/ties-ignored",
    "A tie is only an ordering.",
    "passes.schedule:_problem",
    "if tied",
    "if False",
)
slip(
    "scheduling/sizes-ignored",
    "The scheduler counts live buffers, not their bytes.",
    "passes.schedule:_allocations",
    "Allocation(buffer.size,",
    "Allocation(1,",
)
slip(
    "scheduling/late-small-readers",
    "Nodes keep the model's order, so late readers keep all alive.",
    "algorithms.scheduling.solve:schedule",
    "if not forced:",
    "if False:",
)
slip(
    "scheduling/replacement-loses-order",
    "A node that a pattern makes forgets what it must follow.",
    "passes.rewriting:substitute",
    "graph.order(earlier, new, tied and new is added[0])",
    "pass",
)
slip(
    "patterns/kept-node-pruned",
    "A node is pruned in spite of its keep hint.",
    "passes.prune:has_effect",
    "bool(node.hint.keep)",
    "False",
)
slip(
    "patterns/producer-renamed-under-reader",
    "A one-input Sum takes over an operand that is an anchor.",
    "passes.patterns.simplify:_hand_name_to_producer",
    "source.is_output or",
    "",
)
slip(
    "patterns/transposes-always-cancel",
    "Any two Transposes become a Reshape.",
    "passes.patterns.simplify:_cancel_transposes",
    "if moved != sorted(moved):",
    "if False:",
)
slip(
    "patterns/pad-sum-any-fill",
    "A sum of padded pieces becomes Concat, whatever they are padded with.",
    "passes.patterns.simplify:_padded_sum_to_concat",
    "or not _pads_with_zeros(pad)",
    "",
)
slip(
    "patterns/pad-sum-unsorted",
    "The pieces of a padded sum are joined in the order of the operands.",
    "passes.patterns.simplify:_padded_sum_to_concat",
    "sources = [pad.inputs[0] for _, pad in pieces]",
    "sources = [value.producer.inputs[0] for value in node.inputs]",
)
slip(
    "patterns/any-negative-scale",
    "A Scale by any negative factor becomes Neg.",
    "passes.patterns.simplify:_scale_to_neg",
    'node.op.attributes().get("factor") != -1',
    'node.op.attributes()["factor"] >= 0',
)
slip(
    "patterns/log-softmax-axes",
    "Log-softmax is matched though its maximum and its sum have other axes.",
    "passes.patterns.softmax:_recognise_log_softmax",
    "or total.op.attributes() != rows",
    "",
)
slip(
    "patterns/identity-by-shape",
    "A view with its operand's shape is taken for the identity.",
    "ops.kinds:View.is_identity",
    "and self.view(dense) == dense",
    "",
)
slip(
    "folding/weights-folded",
    "What depends only on trained weights is folded once.",
    "passes.fold:fold",
    'value.kind != "constant"',
    'value.kind not in ("constant", "weight")',
)
slip(
    "folding/random-folded",
    "A random op is folded, so every run draws the same.",
    "passes.fold:fold",
    'value.kind != "constant"',
    'value.kind != "constant" and value is not graph.clock',
)
