"""Orderings, ties and priorities that the request asks for."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, permutations
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.order import InOrder
from graphcert.checks.values import Refused
from graphcert.interface import Capability, Ordering
from graphcert.suite._parts import ALL_ON, batch_norm, dense, mixed, names, smooth_loss, temporary
from graphcert.suite.scheduling.shapes import folded, row

ORDERING = (Capability.ORDERING,)
PRIORITY = (Capability.SCHEDULE_PRIORITY,)
PASSES: dict[str, Mapping[str, Any]] = {"alone": {}, "all_passes": {**ALL_ON, "fuse": False}}


def _order(g: CaseBuilder, *values: Ref, tied: bool = False) -> None:
    new = [Ordering(before=a, after=b, tied=tied) for a, b in pairwise(names(values))]
    g.ask(ordering=(*(g.request.ordering or ()), *new))


def _three_readers(g: CaseBuilder) -> list[Ref]:
    h = temporary(g)
    readers = [g.op(op, h) for op in ("Sin", "Tanh", "Relu")]
    g.output(mixed(g, g.Sum(*readers)))
    return readers


ORDERS = {"".join(map(str, order)): order for order in permutations(range(3))}


@case("scheduling/ordered-readers", rule="SCH-3", order=ORDERS, passes=PASSES)
def ordered_readers(g: CaseBuilder, order: Sequence[int], passes: Mapping[str, Any]) -> None:
    """Three readers of one value, in each order. Only the last of them can work in place."""
    readers = _three_readers(g)
    chain = [readers[index] for index in order]
    g.pin(**passes)
    _order(g, *chain)
    g.hint(chain[0], inplace_priority=1e3)
    g.check(InOrder("SCH-3", nodes=names(chain), needs=ORDERING))


def _against_memory(g: CaseBuilder) -> Sequence[Ref]:
    x = row(g, 2)
    wide = [mixed(g, x, 32) for _ in range(2)]
    narrow = [g.ReduceMax(value, [1]) for value in wide]
    g.output(folded(g, narrow))
    return [wide[1], wide[0], narrow[1], narrow[0]]


def _against_priority(g: CaseBuilder) -> Sequence[Ref]:
    first, second, _ = _three_readers(g)
    g.hint(first, schedule_priority=10.0)
    g.hint(second, schedule_priority=-10.0)
    return [second, first]


def _through(make: Callable[[CaseBuilder, Ref], Ref]) -> Callable[[CaseBuilder], Sequence[Ref]]:
    """The middle node of the chain is one that some pass would like to replace or remove."""

    def build(g: CaseBuilder) -> Sequence[Ref]:
        last, middle = g.Sin(temporary(g)), make(g, temporary(g, name="y"))
        first = g.Cos(g.Tanh(temporary(g, name="z")))
        g.output(mixed(g, last), mixed(g, middle), mixed(g, first))
        _order(g, first, middle, last)
        return [first, last]

    return build


def _duplicates(g: CaseBuilder) -> Sequence[Ref]:
    """Merging the two Sins would put one step both before and after the Cos."""
    h = temporary(g)
    chain = [g.Sin(h), g.Cos(h), g.Sin(h)]
    g.output(g.Gemm(*chain))
    _order(g, *chain)
    return chain[1:]


def _inside_repeated_blocks(g: CaseBuilder) -> Sequence[Ref]:
    """Each of two equal blocks must start before the other ends, so neither can be one call."""
    starts = [temporary(g, name=name) for name in "xy"]
    ends = [mixed(g, g.Tanh(start)) for start in starts]
    g.output(*ends)
    return [starts[1], starts[0], ends[1], ends[0]]


def _forward_pass_of_training(g: CaseBuilder) -> Sequence[Ref]:
    x = row(g, 4)
    a, b = g.Tanh(dense(g, x)), g.Sin(dense(g, x))
    g.train(smooth_loss(g, dense(g, g.Mul(a, b))))
    g.ask(recompute="all", recompute_form="explicit")
    g.anchor(a, b)
    return [b, a]


def _running_statistics(g: CaseBuilder) -> Sequence[Ref]:
    """The norm also moves its statistics, and a pass merges those updates."""
    x = row(g, 4)
    other = g.Sin(dense(g, x))
    norm = batch_norm(g, dense(g, g.input("batch", x.dtype, (4, 4))))
    g.train(smooth_loss(g, g.Mul(other, norm)))
    g.ask(merge_updates="all")
    return [norm, other]


REPLACED: dict[str, Callable[[CaseBuilder, Ref], Ref]] = {
    "identity": lambda g, h: g.Identity(h),
    "view": lambda g, h: g.Reshape(h, [2, 8]),
    "no_op": lambda g, h: g.Scale(h, 1.0),
    "replaced_op": lambda g, h: g.Sum(h, h),
    "expanded_op": lambda g, h: g.Gemm(h, h, h, alpha=0.5),
    "split": lambda g, h: g.Split(h, num_outputs=2, out=2)[1],
    "unread_result": lambda g, h: g.TopK(h, [2], out=2)[0],
    "unread_part": lambda g, h: g.Split(h, num_outputs=2, out=2)[0],
}
CONSTRAINED: dict[str, Callable[[CaseBuilder], Sequence[Ref]]] = {
    "against_memory": _against_memory,
    "against_priority": _against_priority,
    **{f"through_{name}": _through(make) for name, make in REPLACED.items()},
    "running_statistics": _running_statistics,
    "duplicates": _duplicates,
    "inside_repeated_blocks": _inside_repeated_blocks,
    "forward_pass_of_training": _forward_pass_of_training,
}


@case("scheduling/ordering", rule="SCH-3", shape=CONSTRAINED, passes=PASSES)
def ordering(
    g: CaseBuilder, shape: Callable[[CaseBuilder], Sequence[Ref]], passes: Mapping[str, Any]
) -> None:
    """The request asks for an order that the compiler would not choose, or could lose."""
    g.pin(**passes)
    chain = shape(g)
    if not g.request.ordering:
        _order(g, *chain)
    g.check(InOrder("SCH-3", nodes=names(chain), needs=ORDERING))


@case("scheduling/ordering-inherited", rule="SCH-3", make=REPLACED, side=["follows", "precedes"])
def ordering_inherited(g: CaseBuilder, make: Callable[[CaseBuilder, Ref], Ref], side: str) -> None:
    """The ordered node may be replaced. Priorities would turn the order round if it were lost."""
    source = temporary(g)
    reader = mixed(g, middle := make(g, source))
    stranger = g.Cos(g.input("y", "float32", (4,)))
    g.output(reader, stranger)
    g.pin(patterns=None)
    ordered, seen = (stranger, middle), (stranger, reader)
    if side == "precedes":
        ordered, seen = (middle, stranger), (source, stranger)
    _order(g, *ordered)
    g.hint(seen[0], schedule_priority=-1.0)
    g.hint(seen[1], schedule_priority=1.0)
    g.check(InOrder("SCH-3", nodes=names(seen), needs=ORDERING))


IMPOSSIBLE = {
    "against_data": [("second", "first")],
    "against_a_longer_path": [("third", "first")],
    "two_orderings": [("first", "side"), ("side", "first")],
    "orderings_and_data": [("third", "side"), ("side", "first")],
    "itself": [("side", "side")],
    "unknown_node": [("frist", "side")],
}


@case("scheduling/impossible", pairs=IMPOSSIBLE)
def impossible(g: CaseBuilder, pairs: Sequence[tuple[str, str]]) -> None:
    """No order can meet these orderings."""
    x = row(g, 4)
    g.output(g.Exp(g.Tanh(g.Sin(x, name="first"), name="second"), name="third"))
    g.output(g.Cos(x, name="side"))
    g.pin(ordering=[Ordering(before=before, after=after) for before, after in pairs])
    g.compare_values = False
    g.check(Refused("SCH-4", needs=ORDERING))


PRIORITIES = {
    "positive": (3.0, 2.0, 1.0),
    "around_the_default": (0.5, None, -0.5),
    "negative": (-1.0, -2.0, -1e9),
}


@case(
    "scheduling/priority",
    rule="SCH-6",
    priorities=PRIORITIES,
    order={k: ORDERS[k] for k in ("012", "210", "120")},
    passes=PASSES,
)
def priority(
    g: CaseBuilder,
    priorities: Sequence[float | None],
    order: Sequence[int],
    passes: Mapping[str, Any],
) -> None:
    """Three nodes are ready from the start, and run from the highest priority down."""
    nodes = [
        g.op(op, row(g, 4, name)) for op, name in zip(("Sin", "Tanh", "Relu"), "xyz", strict=True)
    ]
    g.output(*nodes)  # a node that was fused into a reader would no longer be ready
    chain = [nodes[index] for index in order]
    for value, rank in zip(chain, priorities, strict=True):
        g.hint(value, schedule_priority=rank)
    g.pin(**passes)
    g.check(InOrder("SCH-6", nodes=names(chain), needs=PRIORITY))


@case(
    "scheduling/priority-pulls", rule="SCH-1", sign={"early": 1.0, "late": -1.0}, op=["Sin", "Sum"]
)
def priority_pulls(g: CaseBuilder, sign: float, op: str) -> None:
    """A priority carries along what its node needs, or what needs it, at any cost in memory."""
    x = row(g, 2)
    hill = mixed(g, x, 64)
    top = g.ReduceMax(hill, [1])
    start = mixed(g, x, 32 if sign > 0 else 1)
    marked = g.op(op, *[start] * (1 + (op == "Sum")))
    end = g.Tanh(marked)
    g.output(top, end)
    g.hint(marked, schedule_priority=sign)
    g.pin(patterns=None)
    chain = [start, marked, hill] if sign > 0 else [top, marked, end]
    g.check(InOrder("SCH-7", nodes=names(chain)))


@case("scheduling/tie", rule="SCH-3", partner=["reader", "stranger"], passes=PASSES)
def tie(g: CaseBuilder, partner: str, passes: Mapping[str, Any]) -> None:
    """Run first, the reduction would free a large input. The tie holds it back for its partner."""
    early = g.ReduceMax(row(g, 64), [1])
    h = row(g, 4, "y")
    for op in ("Sin", "Tanh", "Exp", "Cos"):
        h = g.op(op, h)
    late = g.Sub(h, early) if partner == "reader" else g.Neg(h)
    g.output(late, g.Abs(early))
    g.pin(**passes)
    _order(g, early, late, tied=True)
    pair = names([early, late])
    g.check(InOrder("SCH-3", nodes=pair, needs=ORDERING), InOrder("SCH-7", nodes=pair, within=1))
