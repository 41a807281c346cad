"""Slips in outlining, duplicate merging, functions and scopes."""

from graphcert_tools.mutants.slips import slip

slip(
    "outlining/attributes-ignored",
    "Nodes of one op are equivalent, whatever their attributes.",
    "passes.outline:_equivalence",
    "node.op.signature(),",
    "node.op.name,",
)
slip(
    "outlining/dtypes-ignored",
    "Nodes are equivalent if their shapes agree.",
    "passes.outline:_equivalence",
    "*(value.type for value in node.inputs), None, *(value.type for value in node.outputs),",
    "*(value.shape for value in (*node.inputs, *node.outputs)),",
)
slip(
    "outlining/devices-ignored",
    "Nodes on different devices share a graph.",
    "passes.outline:_equivalence",
    "node.device,",
    "",
)
slip(
    "outlining/tags-ignored",
    "Nodes with different tags share a graph.",
    "passes.outline:_equivalence",
    "node.hint.outline_tag,",
    "",
)
slip(
    "outlining/wiring-ignored",
    "Runs of the same ops match, however they are wired.",
    "algorithms.repeats.steps:Wiring.signatures",
    "back * (back <= within) -",
    "0 * back -",
)
slip(
    "outlining/threshold-ignored",
    "The threshold is always the default.",
    "passes.outline:Outline.run",
    "self.threshold,",
    "1.0,",
)
slip(
    "duplicates/attributes-ignored",
    "Nodes of one op with the same operands are merged.",
    "passes.duplicates:MergeDuplicates.run",
    "node.op.signature(),",
    "node.op.name, *(value.type for value in node.outputs),",
)
slip(
    "duplicates/operand-order-ignored",
    "Every op is taken to be commutative.",
    "passes.duplicates:MergeDuplicates.run",
    "*map(_identity, node.inputs),",
    "frozenset(map(_identity, node.inputs)),",
)
slip(
    "duplicates/constant-type-ignored",
    "Constants with the same bytes are the same constant.",
    "passes.duplicates:_identity",
    "value.type, content.tobytes()",
    "content.tobytes()",
)
slip(
    "duplicates/constant-prefix",
    "Constants are compared by their first sixteen bytes.",
    "passes.duplicates:_identity",
    "content.tobytes()",
    "content.tobytes()[:16]",
)
slip(
    "duplicates/signed-zero",
    "Constants are compared as numbers, so 0.0 is -0.0.",
    "passes.duplicates:_identity",
    "content.tobytes()",
    "tuple(content.ravel().tolist())",
)
slip(
    "duplicates/equal-weights",
    "Weights that start equal are taken for one constant.",
    "passes.duplicates:_identity",
    "content = value.constant",
    'content = value.data if value.kind == "weight" else value.constant',
)
slip(
    "duplicates/subgraphs-ignored",
    "Two Ifs or Loops with the same operands are merged.",
    "passes.duplicates:_may_merge",
    "or Trait.UNIQUE in node.op.traits",
    "or (Trait.UNIQUE in node.op.traits and not node.graphs)",
)
slip(
    "duplicates/devices-ignored",
    "Equal nodes on different devices are merged.",
    "passes.duplicates:_circumstances",
    "node.device,",
    "",
)
slip(
    "duplicates/random-twins",
    "Every random node draws from one stream.",
    "ops.random:_keys",
    "2 * source.stream + draw",
    "draw",
)
slip(
    "scopes/default-attribute-wins",
    "A function's default overrides the attribute of the call.",
    "importer.functions:instantiate",
    "| dict(given)",
    "| {k: v for k, v in given.items() if k not in [a.name for a in body.attribute_proto]}",
)
slip(
    "scopes/reference-in-branch",
    "An attribute reference inside a function's subgraph is not filled in.",
    "importer.functions:_resolve",
    "_resolve(inner, attributes)",
    "_resolve(inner, {})",
)
slip(
    "scopes/loop-condition-unread",
    "A Loop runs its first trip whatever the condition says.",
    "ops.control:Loop.drive",
    "if not take(state[0]).item():",
    "if trip and not take(state[0]).item():",
)
