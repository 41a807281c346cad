"""Writes that reach a value through views, and slices that do or do not overlap."""

from collections.abc import Callable, Sequence

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.cases.registry import case
from graphcert.checks.inplace import InPlace
from graphcert.suite._parts import (
    EXPOSED,
    F32,
    SQUARE,
    Unary,
    by_name,
    cut,
    expose,
    flipped,
    mixed,
    names,
    numbers,
    repeat_runs,
    temporary,
)
from graphcert.suite.inplace.needed import Hazard, eagerly, watch_memory
from graphcert.suite.inplace.tables import VIEWS


def _after(g: CaseBuilder, value: Ref, first: Ref) -> Ref:
    """A read of `value` that no order can put before `first` is made."""
    result: Ref = g.Add(value, g.ReduceMean(first, keepdims=0))
    return result


def _write_view_read_source(g: CaseBuilder, view: Unary) -> Sequence[Ref]:
    h = temporary(g)
    seen = view(g, h)
    written = g.Sigmoid(seen)
    g.output(mixed(g, written), _after(g, h, written))
    return [written]


def _write_source_read_view(g: CaseBuilder, view: Unary) -> Sequence[Ref]:
    """The view is the source's only other reader, and is done before the write."""
    h = temporary(g)
    seen = view(g, h)
    written = g.Sigmoid(h)
    g.output(mixed(g, written), _after(g, seen, written))
    return [seen]


def _view_chosen_last(g: CaseBuilder, view: Unary) -> Sequence[Ref]:
    """The write is safe until the view is made; that must then order the reader first."""
    h = temporary(g)
    seen = view(g, h)
    written = eagerly(g, g.Sigmoid(seen))
    g.hint(seen, inplace_priority=1.0)
    g.output(mixed(g, written), mixed(g, h))
    return [written]


def _two_views_of_one_source(g: CaseBuilder, view: Unary) -> Sequence[Ref]:
    h = temporary(g)
    a, b = view(g, h), view(g, h)
    product = g.Mul(a, b)
    g.output(g.Concat(product, b, axis=-1))
    return [a]


def _view_outlives_source(g: CaseBuilder, view: Unary) -> Sequence[Ref]:
    """Later temporaries of the source's size are on the lookout for a free buffer."""
    h = later = temporary(g)
    seen = view(g, h)
    for _ in range(3):
        later = mixed(g, later)
    g.output(_after(g, seen, later))
    return [later]


def _view_is_an_output(g: CaseBuilder, view: Unary) -> Sequence[Ref]:
    h = temporary(g)
    g.output(view(g, h))
    written = g.Sigmoid(h)
    g.output(mixed(g, mixed(g, written)))
    return [written]


ARRANGEMENTS: dict[str, Hazard] = by_name(
    _write_view_read_source,
    _write_source_read_view,
    _view_chosen_last,
    _two_views_of_one_source,
    _view_outlives_source,
    _view_is_an_output,
)


@case("inplace/view", rule="INP-2", arrangement=ARRANGEMENTS, view=VIEWS, exposed=EXPOSED)
def through_a_view(g: CaseBuilder, arrangement: Hazard, view: Unary, exposed: bool) -> None:
    """A view and its source are one piece of memory, for writes and for lifetimes."""
    watch_memory(g, "INP-2")
    expose(g, exposed, *arrangement(g, view))


@case("inplace/view-of-protected", rule="INP-3", source=["input", "output", "constant"], view=VIEWS)
def view_of_protected(g: CaseBuilder, source: str, view: Unary) -> None:
    """The view is dead after the write, but what it views is not."""
    watch_memory(g, "INP-3")
    x = g.input("x", F32, SQUARE)
    h = {"input": lambda: x, "output": lambda: mixed(g, x), "constant": lambda: numbers(g, SQUARE)}[
        source
    ]()
    if source == "output":
        g.output(h)
    seen = view(g, h)
    g.output(mixed(g, _after(g, seen, x) if source == "constant" else g.Sigmoid(seen)))
    repeat_runs(g, 2)


Pair = Callable[[GraphBuilder, Ref], tuple[Ref, Ref]]


def _spans(axis: int, first: Sequence[int], second: Sequence[int]) -> Pair:
    return lambda g, h: (cut(g, h, axis, *first), cut(g, h, axis, *second))


def _blocks(first: list[int], second: list[int]) -> Pair:
    def block(g: GraphBuilder, h: Ref, corner: list[int]) -> Ref:
        result: Ref = g.Slice(h, corner, [start + 3 for start in corner], [0, 1])
        return result

    return lambda g, h: (block(g, h, first), block(g, h, second))


# Two parts of a 6 x 6 value, of equal shape.
DISJOINT: dict[str, Pair] = {
    "row_halves": _spans(0, (0, 3), (3, 6)),
    "column_halves": _spans(1, (0, 3), (3, 6)),
    "interleaved": _spans(1, (0, 6, 2), (1, 6, 2)),
    "diagonal_blocks": _blocks([0, 0], [3, 3]),
    "negative_bounds": _spans(0, (-3, 99), (0, -3)),
    "backwards": _spans(0, (5, 2, -1), (0, 3)),
    "split": lambda g, h: g.Split(h, [3, 3], axis=1, out=2),
}
OVERLAPPING: dict[str, Pair] = {
    "one_row": _spans(0, (0, 3), (2, 5)),
    "one_column": _spans(1, (0, 3), (2, 5)),
    "one_element": _blocks([0, 0], [2, 2]),
    "same_part": _spans(0, (1, 4), (1, 4)),
    "strides_meet": _spans(1, (0, 4, 3), (1, 4, 2)),
    "negative_bounds": _spans(0, (-4, -1), (0, 3)),
    "backwards": _spans(0, (4, 1, -1), (0, 3)),
    "through_transpose": lambda g, h: (cut(g, h, 0, 0, 3), cut(g, g.Transpose(h), 0, 3, 6)),
    "through_reversal": lambda g, h: (cut(g, h, 0, 0, 3), cut(g, flipped(g, h), 0, 3, 6)),
    "through_reshape": lambda g, h: (
        cut(g, h, 0, 0, 3),
        g.Reshape(cut(g, g.Reshape(h, [36]), 0, 17, 35), [3, 6]),
    ),
    "slice_of_slice": lambda g, h: (cut(g, cut(g, h, 0, 2, 6), 0, 0, 2), cut(g, h, 0, 3, 5)),
}
PAIRS = {f"disjoint_{name}": pair for name, pair in DISJOINT.items()} | {
    f"sharing_{name}": pair for name, pair in OVERLAPPING.items()
}


@case("inplace/parts-both-written", rule="INP-2", pair=PAIRS, exposed=EXPOSED)
def both_written(g: CaseBuilder, pair: Pair, exposed: bool) -> None:
    """Two parts of one value may both be overwritten only if they share no element."""
    watch_memory(g, "INP-2")
    a, b = pair(g, temporary(g, (6, 6)))
    written = g.Sigmoid(a), g.Exp(b)
    g.output(g.Concat(*(mixed(g, value) for value in written), axis=0))
    expose(g, exposed, b)
    if pair in DISJOINT.values() and pair is not DISJOINT["split"] and not exposed:
        g.check(InPlace("INP-11", nodes=names([a, b, *written]), exactly=4))


@case("inplace/parts-one-written", rule="INP-2", pair=PAIRS, written=["first", "second"])
def one_written(g: CaseBuilder, pair: Pair, written: str) -> None:
    """One part is overwritten, and the other is read afterwards."""
    watch_memory(g, "INP-2")
    target, other = pair(g, temporary(g, (6, 6)))[:: 1 if written == "first" else -1]
    g.output(g.Sub(mixed(g, g.Sigmoid(target)), other))


@case("inplace/parts-combined", rule="INP-4", pair=PAIRS)
def combined(g: CaseBuilder, pair: Pair) -> None:
    """One op reads both parts, so a write to one may land on elements of the other not yet read."""
    watch_memory(g, "INP-4")
    a, b = pair(g, temporary(g, (6, 6)))
    g.output(mixed(g, g.Sub(b, a)))
