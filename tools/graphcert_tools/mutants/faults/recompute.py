"""Slips in recomputation."""

from graphcert_tools.mutants.slips import slip

slip(
    "recompute/clones-merged",
    "Clones are plain forward nodes, so merging duplicates undoes them.",
    "passes.recompute.cloning:clone_for_backward",
    '= "recompute", stage, False',
    '= "forward", stage, False',
)
slip(
    "recompute/checkpoint-ignored",
    "An automatic mode drops a node that is marked as a checkpoint.",
    "passes.recompute.marking:marks_for",
    "if n.mark is None and can_rerun(n)",
    "if can_rerun(n)",
)
slip(
    "recompute/marks-lost-to-mode",
    "Manual marks count only in the manual mode.",
    "passes.recompute.marking:marks_for",
    "return marks | {",
    'return (marks if mode == "manual" else {}) | {',
)
slip(
    "recompute/none-obeys-marks",
    "Marked nodes are rerun even when recompute is off.",
    "passes.recompute.marking:marks_for",
    'if mode == "none" or module.loss is None:',
    'mode = "manual" if mode == "none" else mode\n    if module.loss is None:',
)
slip(
    "recompute/norms-missed",
    "The norm-only mode knows batch norm alone.",
    "passes.recompute.marking:_norms",
    "Trait.NORM in node.op.traits",
    'node.op.name == "BatchNormalization"',
)
slip(
    "recompute/norm-only-too-wide",
    "The norm-only mode reruns every heavy op.",
    "passes.recompute.marking:_norms",
    "Trait.NORM in",
    "Trait.HEAVY in",
)
slip(
    "recompute/clones-read-originals",
    "A clone reads the dropped results, so they stay alive.",
    "passes.recompute.cloning:_backward_readers",
    'reader.role == "gradient" or reader in clones',
    'reader.role == "gradient"',
)
slip(
    "recompute/one-reader-rewired",
    "Only the first backward reader of a dropped result gets the clone.",
    "passes.recompute.cloning:clone_for_backward",
    "for reader in readers: if reader in old.readers:",
    "for reader in readers[:1]:\n                    if reader in old.readers:",
)
slip(
    "recompute/results-crossed",
    "The clone of a node with several results hands them out in reverse.",
    "passes.recompute.cloning:clone_for_backward",
    "zip(node.outputs, clone.outputs, strict=True)",
    "zip(node.outputs, clone.outputs[:1] + clone.outputs[:0:-1], strict=True)",
)
slip(
    "recompute/mask-redrawn",
    "The gradient of Dropout draws a mask of its own.",
    "ops.random:Dropout.gradient",
    "*at.inputs[1:]",
    "at.inputs[1], at.inputs[2] + 1",
)
