"""Overwrites across calls, branches and loops."""

from collections.abc import Sequence

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.cases.registry import case
from graphcert.suite._parts import (
    EXPOSED,
    SQUARE,
    Unary,
    both_ways,
    by_name,
    expose,
    if_else,
    local_function,
    loop,
    mixed,
    numbers,
    temporary,
)
from graphcert.suite.inplace.needed import Hazard, eagerly, watch_memory
from graphcert.suite.inplace.tables import WRITERS


def _branch_writes_outer_value(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    chosen = if_else(g, both_ways(g), lambda b: mixed(b, write(b, h)), lambda b: mixed(b, b.Neg(h)))
    g.output(g.Sub(chosen, h))
    return [chosen]


def _branch_reads_after_outer_write(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """The If does not list `h` among its inputs, so the writer looks like its last reader."""
    h = temporary(g)
    written = write(g, h)
    g.output(if_else(g, both_ways(g), lambda b: b.MatMul(written, h), lambda b: b.Sub(h, written)))
    return [written]


def _inner_branch_reads_after_outer_write(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h, condition = temporary(g), both_ways(g)
    written = eagerly(g, write(g, h))

    def nested(b: GraphBuilder) -> Ref:
        return if_else(b, condition, lambda c: c.MatMul(written, h), lambda c: c.Neg(written))

    g.output(if_else(g, condition, nested, lambda b: b.Tanh(written)))
    return [written]


def _branch_passes_value_through(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    chosen = if_else(g, both_ways(g), lambda b: b.Identity(h), lambda b: b.Transpose(h))
    g.output(g.Sub(mixed(g, write(g, chosen)), h))
    return [h]


def _branch_returns_a_constant(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h, condition = temporary(g), both_ways(g)
    g.run({"condition": True})
    chosen = if_else(g, condition, lambda b: b.Identity(numbers(b, SQUARE)), lambda b: b.Neg(h))
    written = write(g, chosen)
    g.output(g.MatMul(written, h))
    return [written]


def _branch_writes_its_own_result(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """The writer is the last node to read the first result, which has yet to leave the branch."""
    h, branches = temporary(g), {"then_branch": g.subgraph(), "else_branch": g.subgraph()}
    for b in branches.values():
        b.output(early := mixed(b, h), mixed(b, write(b, early)))
    first, second = g.If(both_ways(g), out=2, **branches)
    g.output(g.MatMul(first, second))
    return [second]


def _loop_writes_its_own_result(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    def step(body: GraphBuilder, p: Ref, q: Ref) -> list[Ref]:
        new = body.MatMul(body.Tanh(p), q)
        return [new, mixed(body, write(body, new))]

    a, b = loop(g, 2, [temporary(g), temporary(g, name="y")], step)
    g.output(g.MatMul(a, b))
    return [b]


def _loop_writes_outer_value(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """Nothing after the loop reads `h`, but its next trip does."""
    h, start = temporary(g), temporary(g, name="y")
    g.output(*loop(g, 3, [start], lambda b, total: [b.Add(mixed(b, write(b, h)), total)]))
    return [start]


def _loop_writes_view_of_outer_value(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h, start = temporary(g), temporary(g, name="y")
    g.output(*loop(g, 3, [start], lambda b, total: [b.Add(total, write(b, b.Transpose(h)))]))
    return [start]


def _loop_writes_its_initial_value(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    (last,) = loop(g, 2, [h], lambda b, carried: [write(b, carried)])
    g.output(g.MatMul(last, h))
    return [last]


def _initial_value_is_also_read_inside(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    (last,) = loop(g, 3, [h], lambda b, carried: [b.Sub(write(b, carried), h)])
    g.output(mixed(g, last))
    return [last]


def _one_initial_value_for_two(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    a, b = loop(g, 2, [h, h], lambda body, p, q: [write(body, p), body.Neg(q)])
    g.output(g.MatMul(a, b))
    return [a]


def _loop_starts_from_a_constant(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    g.output(*loop(g, 2, [numbers(g, SQUARE)], lambda b, total: [b.Add(write(b, total), h)]))
    return [h]


def _carried_values_swap(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """Copying the results back one by one loses the second."""
    starts = [temporary(g), temporary(g, name="y")]
    a, b = loop(g, 3, starts, lambda body, p, q: [body.Identity(q), write(body, p)])
    g.output(g.MatMul(a, b))
    return [a]


def _carried_values_rotate(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    starts = [temporary(g, name=name) for name in "xyz"]
    a, b, c = loop(g, 4, starts, lambda s, p, q, r: [s.Identity(r), s.Transpose(p), s.Identity(q)])
    g.output(g.Gemm(write(g, a), b, c))
    return [b]


def _old_carried_value_is_read_late(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    def step(body: GraphBuilder, p: Ref, q: Ref) -> list[Ref]:
        new = write(body, p)
        return [new, body.Sum(mixed(body, new), p, q)]

    a, b = loop(g, 3, [temporary(g), temporary(g, name="y")], step)
    g.output(b)
    return [a]


def _stacked_value_is_carried_too(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """Each trip's entry must be copied out before the next trip writes over it."""

    def step(body: GraphBuilder, carried: Ref) -> list[Ref]:
        new = write(body, carried)
        return [new, body.Identity(new), body.Identity(carried)]

    last, after, before = loop(g, 3, [temporary(g)], step)
    g.output(after, before)
    return [last]


def _loop_runs_no_trips(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    (same,) = loop(g, 0, [h], lambda b, carried: [b.Neg(carried)])
    g.output(g.Sub(mixed(g, write(g, same)), h))
    return [h]


def _inner_loop_writes_outer_carried_value(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    def outer(body: GraphBuilder, carried: Ref) -> Sequence[Ref]:
        return loop(
            body, 2, [body.Neg(carried)], lambda b, total: [b.Add(total, write(b, carried))]
        )

    h = temporary(g)
    g.output(*loop(g, 2, [h], outer))
    return [h]


def _scan_writes_its_slice(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    rows, body = temporary(g, (3, 4, 4)), g.subgraph()
    state, row = (body.parameter(None, rows.dtype, SQUARE) for _ in range(2))
    body.output(body.Add(write(body, row), state))
    total = g.Scan(temporary(g, name="y"), rows, body=body, num_scan_inputs=1)
    g.output(g.Sub(rows, total))
    return [total]


def _function_writes_its_argument(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """The first call may overwrite its argument. The second, of the same body, may not."""
    h = temporary(g)
    block = local_function(g, "Block", [h], lambda b, x: [mixed(b, write(b, x))])
    first = block(h)
    g.output(g.Sub(block(first), first))
    return [h]


def _function_gets_one_value_twice(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    block = local_function(g, "Block", [h, h], lambda b, x, y: [b.MatMul(write(b, x), y)])
    first = block(h, temporary(g, name="y"))
    g.output(block(first, first))
    return [h]


def _function_returns_a_view(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    turned = local_function(g, "Turn", [h], lambda b, x: [b.Transpose(x)])(h)
    written = write(g, turned)
    g.output(g.MatMul(written, h))
    return [written]


def _function_writes_its_own_result(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    def body(b: GraphBuilder, x: Ref) -> list[Ref]:
        early = mixed(b, x)
        return [early, mixed(b, write(b, early))]

    h = temporary(g)
    early, late = local_function(g, "Both", [h], body)(h)
    g.output(g.MatMul(early, late))
    return [late]


ACROSS_GRAPHS: dict[str, Hazard] = by_name(
    _branch_writes_outer_value,
    _branch_reads_after_outer_write,
    _inner_branch_reads_after_outer_write,
    _branch_passes_value_through,
    _branch_returns_a_constant,
    _branch_writes_its_own_result,
    _loop_writes_its_own_result,
    _loop_writes_outer_value,
    _loop_writes_view_of_outer_value,
    _loop_writes_its_initial_value,
    _initial_value_is_also_read_inside,
    _one_initial_value_for_two,
    _loop_starts_from_a_constant,
    _carried_values_swap,
    _carried_values_rotate,
    _old_carried_value_is_read_late,
    _stacked_value_is_carried_too,
    _loop_runs_no_trips,
    _inner_loop_writes_outer_carried_value,
    _scan_writes_its_slice,
    _function_writes_its_argument,
    _function_gets_one_value_twice,
    _function_returns_a_view,
    _function_writes_its_own_result,
)


@case(
    "inplace/across-graphs",
    rule="INP-5",
    hazard=ACROSS_GRAPHS,
    write={name: WRITERS[name] for name in ("sigmoid", "add_left")},
    exposed=EXPOSED,
)
def across_graphs(g: CaseBuilder, hazard: Hazard, write: Unary, exposed: bool) -> None:
    """A write in one graph must not reach a value that another graph, or a later trip, needs."""
    watch_memory(g, "INP-5")
    g.ask(outline=True)
    expose(g, exposed, *hazard(g, write))
