"""Slips in in-place rewriting, alias analysis and allocation."""

from graphcert_tools.mutants.slips import slip

slip(
    "inplace/anchor-overwritten",
    "An anchor may be overwritten.",
    "passes.inplace:_Rewrite._protection",
    'return f"{value.name} is an anchor"',
    "return None",
)
slip(
    "inplace/branch-result-overwritten",
    "A result of a branch or loop body may be overwritten inside it.",
    "passes.inplace:_Rewrite._protection",
    "if value.is_output:",
    "if False:",
)
slip(
    "inplace/outer-value-overwritten",
    "A subgraph may overwrite a value of the graph around it.",
    "passes.inplace:_Rewrite._protection",
    "if value.producer is None and value not in self._fed:",
    "if False:",
)
slip(
    "inplace/gradient-readers-ignored",
    "Only forward readers keep a value from being overwritten.",
    "passes.inplace:_Rewrite._tensor",
    "value.readers), reverse=True)",
    '(r for r in value.readers if r.role == "forward")), reverse=True)',
)
slip(
    "inplace/subgraph-readers-ignored",
    "A read from inside an If or Loop does not count.",
    "passes.inplace:_Rewrite._tensor",
    "value.readers), reverse=True)",
    "(r for r in value.readers if not r.graphs)), reverse=True)",
)
slip(
    "inplace/ordering-not-recorded",
    "The readers come first for now, but nothing makes them stay there.",
    "passes.inplace:_Precedence.apply",
    "self._graphs[0].order(reader, writer)",
    "pass",
)
slip(
    "inplace/order-in-call-unchecked",
    "Inside one call, a later reader does not forbid an overwrite.",
    "passes.inplace:_Precedence.require",
    "legal = index < other_index",
    "legal = True",
)
slip(
    "inplace/zero-priority-allowed",
    "Only a negative priority forbids working in place.",
    "passes.inplace:_Rewrite.decide",
    "if proposal.priority <= 0 or",
    "if proposal.priority < 0 or",
)
slip(
    "inplace/dtype-unchecked",
    "An operand of another element type may be overwritten.",
    "ops.kinds:Formula.overwritable",
    "and x.dtype == dtype",
    "",
)
slip(
    "aliasing/views-forgotten",
    "Overwriting a tensor ignores the readers of its views.",
    "algorithms.aliasing:Aliases._check",
    "if overlap(target.layout, t.layout)]",
    "if t is target]",
)
slip(
    "aliasing/protection-not-inherited",
    "A view of a protected tensor may be overwritten.",
    "algorithms.aliasing:Aliases._check",
    "if tensor.protected:",
    "if tensor.protected and tensor is target:",
)
slip(
    "aliasing/two-views-one-step",
    "A step may write one view of a buffer while it reads another.",
    "algorithms.aliasing:Aliases._check",
    "elif tensor is not target:",
    "elif False:",
)
slip(
    "aliasing/view-after-write",
    "A new view is not checked against the overwrites that were accepted.",
    "algorithms.aliasing:Aliases._share_contents",
    "self._check(second.writes, first)",
    "pass",
)
slip(
    "aliasing/broadcast-overwritten",
    "A view that holds an element twice may be overwritten.",
    "algorithms.regions:may_repeat",
    "if size > 1 and stride <= covered:",
    "if size > 1 and 0 < stride <= covered:",
)
slip(
    "aliasing/last-element-left-out",
    "Regions that share only an end element count as disjoint.",
    "algorithms.regions:overlap",
    "if high < other_low or other_high < low:",
    "if high <= other_low or other_high <= low:",
)
slip(
    "aliasing/negative-stride",
    "The extent of a reversed view is taken to run upwards.",
    "algorithms.regions:_extent",
    "low += stride * (size - 1)",
    "high -= stride * (size - 1)",
)
slip(
    "aliasing/concat-part-not-shared",
    "An operand that is made inside a Concat is not an alias of it.",
    "algorithms.aliasing:Aliases.gather",
    "self._share_contents(part.contents, whole.contents)",
    "pass",
)
slip(
    "allocation/freed-one-step-early",
    "A result may take the place of an operand of the same step.",
    "passes.allocate:_allocate",
    "max(use.steps, default=-1) + 1,",
    "max(use.steps[-1], use.steps[0] + 1) if use.steps else 0,",
)
slip(
    "allocation/view-outlives-source",
    "A buffer is freed after the last reader of its first value.",
    "passes.buffers:arena_uses",
    "if value in use_of:",
    "if value in use_of and (value.producer in (None, node) or not value.producer.is_view):",
)
slip(
    "allocation/output-freed",
    "An output's buffer is reused after its last reader.",
    "passes.allocate:_allocate",
    "end if use.to_end else max(",
    "max(",
)
slip(
    "allocation/unread-result-unplaced",
    "A result that nothing reads may lie anywhere.",
    "passes.allocate:_allocate",
    "Block( buffer.size,",
    "Block(buffer.size * (len(use.steps) != 1 or use.to_end or use.from_start),",
)
slip(
    "allocation/input-placed-late",
    "An input is taken to live only from its first reader.",
    "passes.allocate:_allocate",
    "0 if use.from_start else",
    "0 if not use.steps else",
)
slip(
    "allocation/never-freed",
    "Every buffer lives to the end of the step.",
    "passes.allocate:_allocate",
    "end if use.to_end else",
    "end if use.to_end or use.steps else",
)
slip(
    "allocation/loop-swap",
    "Carried values are copied one by one, though a body may swap them.",
    "ops.control:Loop.drive",
    "x.copy() if risk else x",
    "x",
)
