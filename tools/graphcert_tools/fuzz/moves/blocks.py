"""Moves made of other moves: repeated blocks, functions, branches and loops."""

from dataclasses import replace
from random import Random

import numpy as np

from graphcert.cases.graph_builder import GraphBuilder, Ref, tensor_type
from graphcert_tools.fuzz.draft import TAME, Draft, Term
from graphcert_tools.fuzz.moves.table import floating, move, rank

_ENTRY_BOUND = 8.0


def block(d: Draft, x: Term, seed: int, twist: int = -1) -> Term:
    """A few nodes from `x` to a value of its type. One seed gives the same nodes each time."""
    x = replace(d.tamed(x, _ENTRY_BOUND), bound=_ENTRY_BOUND, exact=not x.is_float)
    inner = replace(d, rng=Random(seed), pool=[x], constants=[], depth=d.depth + 1, twist=twist)
    inner.grow(inner.rng.randint(1, 3))
    last = inner.pool[-1]
    if last is x or last.dtype != x.dtype:
        return d.move_data("Neg", x)
    if last.shape == x.shape:
        return d.offer(last.ref, last.bound, last.exact)
    if last.count == x.count:
        return d.move_data("Reshape", last, np.array(x.shape, np.int64))
    largest = d.add("ReduceMax", last, keepdims=0, bound=last.bound)
    return d.add("Add", x, largest, bound=x.bound + last.bound)


def _inside(d: Draft, graph: GraphBuilder) -> Draft:
    return replace(d, graph=graph, pool=list(d.pool), constants=list(d.constants))


def _argument(graph: GraphBuilder, like: Term) -> Term:
    return Term(graph.parameter(None, like.dtype, like.shape), like.dtype, like.shape, TAME)


@move(nests=True)
def repeat(d: Draft, x: Term) -> None:
    """Copies in a row for outlining, or side by side for merging. Some differ in one choice."""
    seed, in_a_row = d.rng.getrandbits(32), d.chance(0.6)
    for _ in range(d.choose([2, 2, 3])):
        y = block(d, x, seed, twist=d.rng.randrange(5) if d.chance(0.25) else -1)
        x = y if in_a_row else x


@move(nests=True, since=13)
def function(d: Draft, x: Term) -> None:
    body = d.graph.subgraph()
    inner = replace(d, graph=body, pool=[], constants=[], closed=True)
    argument = replace(_argument(body, x), bound=_ENTRY_BOUND)
    result = block(inner, argument, d.rng.getrandbits(32))
    body.output(result.ref)
    call = d.graph.function(d.graph.shared.fresh("Block"), body)
    for _ in range(d.choose([1, 2, 2])):
        x = d.offer(call(d.tamed(x, _ENTRY_BOUND).ref), result.bound)


@move(floating, since=15)
def scale(d: Draft, x: Term) -> None:
    """A call whose attribute must reach the function's body."""
    factor = d.choose([0.5, -1.0, 2.0])
    d.offer(d.graph.Scale(x.ref, factor), x.bound * abs(factor))


def _known_or_fed(d: Draft, value: object) -> Ref:
    array = np.asarray(value)
    if d.closed or d.training or d.chance(0.5):
        return d.constant(array)
    return d.root.input(d.root.shared.fresh("control"), array.dtype, (), array)


@move(nests=True)
def branch(d: Draft, x: Term) -> None:
    condition = _known_or_fed(d, d.chance(0.5))
    arms, bound = [d.graph.subgraph(), d.graph.subgraph()], 0.0
    for arm in arms:
        inner = _inside(d, arm)
        y = block(inner, x, d.rng.getrandbits(32)) if d.chance(0.7) else x
        y = inner.move_data("Identity", y) if y is x else y
        arm.output(y.ref)
        bound = max(bound, y.bound)
    d.offer(d.graph.op("If", condition, then_branch=arms[0], else_branch=arms[1]), bound)


def _next_state(inner: Draft, state: Term, other: Term) -> Term:
    mixed = inner.add(inner.choose(["Add", "Sub"]), state, other, bound=state.bound + other.bound)
    if inner.chance(0.6):
        mixed = block(inner, mixed, inner.rng.getrandbits(32))
    return inner.tamed(mixed)


@move(nests=True)
def loop(d: Draft, x: Term) -> None:
    """The body reads an outer value on every trip, so that value must outlive the loop."""
    trips, outer = d.choose([1, 2, 3]), d.partner(x, x.shape)
    count = _known_or_fed(d, np.int64(trips))
    body = d.graph.subgraph()
    body.parameter(None, np.int64, ())
    going = body.parameter(None, bool, ())
    state = _next_state(_inside(d, body), _argument(body, x), outer)
    body.output(body.op("Identity", going), state.ref)
    types = [x.ref.type]
    if x.rank < 5 and d.chance(0.3):
        body.output(body.op("Neg", state.ref))
        types.append(tensor_type(x.dtype, (trips, *x.shape)))
    results = d.graph.op("Loop", count, True, x.ref, body=body, out=len(types), types=types)
    for ref in results if len(types) > 1 else [results]:
        d.offer(ref, TAME)


@move(rank(1), lambda x: x.shape[0] <= 4, nests=True)
def scan(d: Draft, x: Term) -> None:
    first = d.partner(x, x.shape[1:])
    body = d.graph.subgraph()
    state = _next_state(_inside(d, body), _argument(body, first), _argument(body, first))
    body.output(state.ref, body.op("Neg", state.ref))
    types = [first.ref.type, x.ref.type]
    for ref in d.graph.op(
        "Scan", first.ref, x.ref, body=body, num_scan_inputs=1, out=2, types=types
    ):
        d.offer(ref, TAME)
