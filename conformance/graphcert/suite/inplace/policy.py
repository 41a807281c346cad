"""What does go in place, and in which order of priority. Most figures are from PopART's tests."""

from collections.abc import Sequence

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.cases.registry import case
from graphcert.checks.inplace import InPlace, Overwrites
from graphcert.checks.order import InOrder
from graphcert.checks.steps import Steps
from graphcert.checks.values import Equals, SameAs
from graphcert.interface import Capability
from graphcert.suite._parts import F32, cut, local_function, loop, names, repeat_runs

SWITCH = (Capability.INPLACE,)
PRIORITIES = (Capability.INPLACE, Capability.INPLACE_PRIORITY)


def _prefer(g: CaseBuilder, value: Ref, priority: float, operand: int | None = None) -> Ref:
    g.hint(value, inplace_priority=priority, inplace_operand=operand)
    return value


def _finish(
    g: CaseBuilder,
    *anchors: Ref,
    yes: Sequence[Ref] = (),
    no: Sequence[Ref] = (),
    rule: str = "INP-12",
) -> None:
    """`yes` and `no` are the results that the reference policy does and does not make in place."""
    g.output(*anchors)
    g.pin(inplace=True)
    g.check(SameAs("INP-1", changes={"inplace": False}, needs=SWITCH))
    for values, count in ((yes, len(yes)), (no, 0)):
        if values:
            g.check(InPlace(rule, nodes=names(values), exactly=count))


@case("inplace/policy-series", rule="INP-1")
def series(g: CaseBuilder) -> None:
    """Each op of a chain can take its operand's place."""
    chain = [g.input("x", F32, [1], values=0.5)]
    for op in ("Relu", "Relu", "Exp", "Exp", "Relu", "Identity"):
        chain.append(g.op(op, chain[-1]))
    _finish(g, chain[-1], yes=chain[1:], rule="INP-11")


@case("inplace/policy-anchored-input", rule="INP-3")
def anchored_input(g: CaseBuilder) -> None:
    """Ten Relus are tried from the ends inwards, and only the first must leave its operand be."""
    chain = [g.input("x", F32, [5, 5])]
    for i in range(10):
        chain.append(_prefer(g, g.Relu(chain[-1]), 100 + abs(i - 4.5)))
    _finish(g, chain[0], chain[-1], yes=chain[2:], no=chain[1:2])


@case("inplace/policy-three-readers", rule="INP-1", first=["Relu", "Sin", "Cos"])
def three_readers(g: CaseBuilder, first: str) -> None:
    """The reader with the highest priority goes in place, and so runs after the others."""
    x = g.input("x", F32, [1], values=-0.7)
    readers = {op: g.op(op, x) for op in ("Cos", "Relu", "Sin")}
    total = g.Add(readers["Cos"], g.Add(readers["Relu"], readers["Sin"]))
    winner = _prefer(g, readers.pop(first), 1e8)
    _finish(g, total, yes=[winner], no=list(readers.values()))
    g.check(*(InOrder("INP-12", nodes=names([other, winner])) for other in readers.values()))


@case("inplace/policy-two-writers", rule="INP-1", first=["Exp", "Relu"])
def two_writers(g: CaseBuilder, first: str) -> None:
    """Two ops cannot both overwrite one value. Priority says which does."""
    x = g.input("x", F32, [4, 4, 4])
    both = [_prefer(g, g.op(op, x), 1e8 if op == first else 1e-8) for op in ("Exp", "Relu")]
    winner, loser = both[:: 1 if first == "Exp" else -1]
    _finish(g, g.MatMul(*both), yes=[winner], no=[loser])


@case(
    "inplace/policy-priority-sign",
    rule="INP-1",
    p={"high": 1e7, "tiny": 1e-5, "zero": 0.0, "negative": -1.0},
)
def priority_sign(g: CaseBuilder, p: float) -> None:
    """Any priority above zero allows in-place, and any other forbids it."""
    a, b, d, e, f = (g.Neg(g.input(name, F32, [3])) for name in "abdef")
    joined = _prefer(g, g.Concat(g.Concat(a, b, d, axis=0), g.Concat(d, e, axis=0), axis=0), p)
    left, right = _prefer(g, g.Relu(joined), 9.5), _prefer(g, g.Relu(f), p)
    total = g.ReduceSum(_prefer(g, g.Concat(left, right, axis=0), 9))
    _finish(g, total, yes=[right] if p > 0 else [left])
    if p <= 0:
        g.check(InPlace("INP-10", nodes=names([joined, right]), exactly=0, needs=PRIORITIES))


@case("inplace/policy-anchor-in-chain", rule="INP-3")
def anchor_in_chain(g: CaseBuilder) -> None:
    """An op may make an anchor in place, but not overwrite one."""
    first = g.Scale(g.input("x", F32, [1, 1]), 1.5)
    second = g.Scale(first, 2)
    third = g.Scale(second, 2.5)
    _finish(g, first, third, yes=[first, third], no=[second], rule="INP-11")


@case("inplace/policy-view-of-anchor", rule="INP-3", first=["view", "writer"])
def view_of_anchor(g: CaseBuilder, first: str) -> None:
    """Either the Transpose views the anchor or the Scale is in place, but not both."""
    anchor = g.ReduceSum(g.input("x", F32, [2, 2, 2, 2]), [0, 1], keepdims=0)
    turned = _prefer(g, g.Transpose(anchor), 100)
    scaled = _prefer(g, g.Scale(turned, 2), 10 if first == "view" else 1000)
    winner, loser = (turned, scaled)[:: 1 if first == "view" else -1]
    _finish(g, anchor, g.ReduceSum(scaled), yes=[winner], no=[loser])
    g.check(Steps("INP-12", exactly=4))


@case("inplace/policy-slices", rule="INP-2", inplace=[False, True])
def slices(g: CaseBuilder, inplace: bool) -> None:
    """Slices are views only when in-place is on."""
    x = g.input("x", F32, [3, 6])
    halves = [cut(g, x, 1, 0, 3), cut(g, x, 1, 3, 6)]
    g.output(g.MatMul(*halves))
    g.pin(inplace=inplace)
    g.check(InPlace("INP-11", nodes=names(halves), exactly=2 * inplace))


@case("inplace/policy-disjoint-blocks", rule="INP-2", first=[0, 1])
def disjoint_blocks(g: CaseBuilder, first: int) -> None:
    """The blocks interleave in memory but share no element, so all four ops go in place."""
    x = g.input("x", F32, [6, 6])
    blocks = [_prefer(g, g.Slice(x, [3, left], [6, left + 3]), 1000) for left in (0, 3)]
    scaled = [_prefer(g, g.Scale(b, 2 + i), 100 + (i == first)) for i, b in enumerate(blocks)]
    _finish(g, g.MatMul(*scaled), yes=blocks + scaled, rule="INP-11")


@case("inplace/policy-overlapping-slices", rule="INP-2", last=["left", "right", "relu", "exp"])
def overlapping_slices(g: CaseBuilder, last: str) -> None:
    """Any three of the four ops can be in place. The one of lowest priority is left out."""
    x = g.input("x", F32, [4, 6])
    ops = {"left": cut(g, x, 1, 0, 4), "right": cut(g, x, 1, 2, 6)}
    ops |= {"relu": g.Relu(ops["left"]), "exp": g.Exp(ops["right"])}
    for rank, (name, value) in enumerate(ops.items()):
        _prefer(g, value, 1 if name == last else 200 + rank)
    others = [value for name, value in ops.items() if name != last]
    _finish(g, g.MatMul(ops["relu"], ops["exp"]), yes=others, no=[ops[last]])
    if last == "relu":
        g.check(InOrder("INP-12", nodes=names([ops["relu"], ops["exp"]])))


@case("inplace/policy-concat", rule="INP-13", parts=["distinct", "repeated"])
def concat(g: CaseBuilder, parts: str) -> None:
    """A Concat is a view if each part can be made inside it, which a repeated part cannot."""
    if parts == "repeated":
        s = g.Sigmoid(g.input("x", F32, [1, 3]))
        joined = g.Concat(s, s, s, axis=0)
        relu = g.Relu(joined)
        _finish(g, g.Sigmoid(relu), yes=[relu], no=[joined], rule="INP-11")
        return
    x, y = g.input("x", F32, [3, 1, 2]), g.input("y", F32, [3, 1, 1])
    relus = [g.Relu(g.Add(x, y)), g.Relu(g.Sub(x, y)), g.Relu(y)]
    joined = g.Concat(*relus[:2], axis=1)
    _finish(g, g.Add(relus[2], joined), yes=[*relus, joined], rule="INP-11")


@case("inplace/policy-subsample", rule="INP-2")
def subsample(g: CaseBuilder) -> None:
    """Strided views carry a write back to the value that they were cut from."""
    x = g.input("x", F32, [2, 3, 4])
    relu, scale = _prefer(g, g.Relu(x), 900), _prefer(g, g.Scale(x, 0.2), 300)
    thin = [g.Slice(v, [0, 0, 0], [2, 3, 4], [0, 1, 2], [2, 1, 2]) for v in (relu, scale)]
    total = _prefer(g, g.Add(_prefer(g, thin[0], 800), _prefer(g, thin[1], 10)), 1000, operand=0)
    _finish(g, g.Sigmoid(total), yes=[relu, *thin, total], no=[scale])
    g.check(Overwrites("INP-12", node=total.node, operand=0))


@case(
    "inplace/policy-small-operand",
    rule="INP-4",
    op=["Add", "Mul"],
    small=[(2,), (1, 2)],
    side=[0, 1],
)
def small_operand(g: CaseBuilder, op: str, small: tuple[int, ...], side: int) -> None:
    """Only the operand that has the result's size can be overwritten."""
    operands = [g.input("x", F32, [2, 2], values=[[1, 2], [3, 4]])]
    operands.insert(side, g.input("y", F32, small, values=[2, 3]))
    result = g.op(op, *operands, out="result")
    _finish(g, result)
    expected = [[3, 5], [5, 7]] if op == "Add" else [[2, 6], [6, 12]]
    g.check(Equals("INP-4", "result", expected), Overwrites("INP-11", result.node, 1 - side))


@case(
    "inplace/policy-operand",
    rule="INP-1",
    operand=[0, 1],
    priority={"preferred": 1e3, "forbidden": 0.0},
)
def chosen_operand(g: CaseBuilder, operand: int, priority: float) -> None:
    """A priority for one operand leaves the other at the default."""
    result = g.Sub(g.input("x", F32, [3]), g.input("y", F32, [3]))
    _finish(g, _prefer(g, result, priority, operand))
    g.check(Overwrites("INP-12", result.node, operand if priority else 1 - operand))


@case("inplace/policy-bias", rule="INP-4", inplace=[False, True])
def bias(g: CaseBuilder, inplace: bool) -> None:
    """A bias is added into the Conv's result, never the other way round."""
    conv = g.Conv(g.input("x", F32, [1, 1, 8, 8]), g.filled("w", F32, [2, 1, 2, 2]), strides=[2, 2])
    biased = g.Add(conv, g.filled("b", F32, [2, 1, 1]))
    g.output(biased)
    g.pin(inplace=inplace)
    g.check(InPlace("INP-11", nodes=names([biased]), exactly=int(inplace)))


@case(
    "inplace/policy-weight-operand", rule="INP-3", transposed=[False, True], training=[False, True]
)
def weight_operand(g: CaseBuilder, transposed: bool, training: bool) -> None:
    """However high the priority for overwriting a weight, the other operand is taken."""
    if transposed:
        left = g.input("x", F32, [5, 7, 3])
        right = _prefer(g, g.Transpose(g.weight("w", F32, [7, 3, 5]), perm=[2, 0, 1]), 1e8)
    else:
        left, right = g.Sin(g.input("x", F32, [31])), g.weight("w", F32, [31])
    total = _prefer(g, g.Add(left, right), 1e7, operand=1)
    loss = g.L1(total if transposed else g.Cos(total), 0.1)
    _finish(g, loss)
    if training:
        g.train(loss)
    repeat_runs(g, 5)
    g.check(Overwrites("INP-12", total.node, 0))


@case("inplace/policy-function-results", rule="INP-5", body=["scales", "transposes"])
def function_results(g: CaseBuilder, body: str) -> None:
    """A function's early result is not overwritten by the ops that lead to its later one."""

    def build(b: GraphBuilder, x: Ref) -> list[Ref]:
        if body == "transposes":
            early = b.Transpose(x)
            return [early, b.Scale(b.Transpose(early), 1.5)]
        early = b.Scale(x, 1.5)
        return [early, b.Scale(b.Scale(b.Scale(early, 2), 2.5), 3)]

    x = g.input("x", F32, [2, 2])
    g.Scale(x, 1.0)  # unused, but it makes the function's imports include the domain of Scale
    _finish(g, *local_function(g, "Chain", [x], build)(x))


@case("inplace/policy-loop", rule="INP-5")
def loop_body(g: CaseBuilder) -> None:
    """The Reshapes may view an outer value, so long as the Scale between them makes a copy."""
    y, made = g.input("y", F32, [1, 1]), list[Ref]()

    def step(b: GraphBuilder, total: Ref) -> list[Ref]:
        made.append(_prefer(g, b.Reshape(y, [1]), 200))
        made.append(_prefer(g, b.Scale(made[0], 1.5), 100))
        made.append(_prefer(g, b.Reshape(made[1], [1, 1]), 200))
        made.append(b.Add(total, made[2]))
        return made[3:]

    (total,) = loop(g, 10, [g.input("x", F32, [1, 1])], step)
    _finish(g, total, yes=[made[0], made[2], made[3]], no=[made[1]])


@case("inplace/with-outlining", rule="INP-1", outline=[False, True], inplace=[False, True])
def with_outlining(g: CaseBuilder, outline: bool, inplace: bool) -> None:
    """The Adds and the Muls repeat, but may overwrite an operand at only one of the sites."""
    x = g.input("x", F32, [2, 2], values=np.array([[2, 0.5], [7, 3.125]]))
    s1, s2, s3 = (g.Scale(x, k) for k in (1, 2, 3))
    difference = g.Sub(g.Add(g.Add(s1, s2), s3), g.Mul(g.Mul(s3, s2), s1))
    g.output(g.ReduceSum(difference, keepdims=0, out="total"))
    g.pin(inplace=inplace, outline=outline, outline_threshold=0.0)
    g.check(Equals("INP-1", "total", -2214.10546875))
