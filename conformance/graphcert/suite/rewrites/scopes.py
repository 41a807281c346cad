"""Rewrites that move nodes between graphs: folding If, unrolling and hoisting, and inlining."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import AttributeProto

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import GraphBuilder, Ref, tensor_type
from graphcert.cases.registry import case
from graphcert.suite._sketch import Sketch, loop_body, several

Body = Callable[[Sketch, Ref], Any]


def _choose(s: Sketch, condition: Any, x: Ref, then: Body, otherwise: Body) -> Any:
    branches = {"then_branch": s.g.subgraph(), "else_branch": s.g.subgraph()}
    for branch, write in zip(branches.values(), (then, otherwise), strict=True):
        branch.output(*several(write(Sketch(s.g, scope=branch), x)))
    return s.If(condition, out=len(branch.outputs), **branches)


def _same_names(s: Sketch, x: Ref) -> Any:
    own = s.scope.const(s.g.array(s.g.shared.fresh("own"), "float32", [3]), name="own")
    return s.Neg(s.Add(x, own, out="inner"))


BRANCHES: dict[str, Body] = {
    "own_constant": lambda s, x: s.Sub(x, s.w(3)),
    "own_axes": lambda s, x: s.Squeeze(s.Unsqueeze(s.Mul(x, s.w(3)), [0]), [0]),
    "only_a_constant": lambda s, x: s.w(2, 3),
    "constant_node": lambda s, x: s.Constant(
        value=s.g.array(s.g.shared.fresh("k"), "float32", [2, 3])
    ),
    "two_results": lambda s, x: [y := s.Mul(x, s.w(3)), s.Sub(y, x)],
    "nested": lambda s, x: _choose(
        s, False, s.Mul(x, s.w(3)), lambda s, y: s.Abs(y), lambda s, y: s.Sub(y, x)
    ),
    "same_names": _same_names,
}


@case("rewrites/fold-if", "REW-8", branch=BRANCHES, taken=["then", "else"])
def fold_if(g: CaseBuilder, branch: Body, taken: str) -> None:
    """Two Ifs with constant conditions dissolve, and their branches bring all that they own."""
    s = Sketch(g)
    x = s.fed(2, 3)
    computed = s.Equal(s.Size(x), 6 if taken == "then" else 5)
    for condition in (taken == "then", computed):
        x, *others = several(_choose(s, condition, s.Neg(x), branch, branch))
        g.output(x, *others)


READERS: dict[str, Body] = {
    "node": lambda s, y: s.Tanh(y),
    "dead_node": lambda s, y: [s.Tanh(y), s.Identity(y)][1],
    "shape": lambda s, y: s.Mul(y, s.cast(s.Shape(y, start=1), "float32")),
    "branch": lambda s, y: _choose(
        s, s.fed(dtype="bool"), y, lambda s, y: s.Tanh(y), lambda s, y: s.Abs(y)
    ),
}


@case("rewrites/fold-inner-if", "REW-8", reader=READERS, outer=["constant", "fed"])
def fold_inner_if(g: CaseBuilder, reader: Body, outer: str) -> None:
    """An If inside a branch dissolves into a mere Identity of a value from two scopes up."""

    def branch(s: Sketch, x: Ref) -> Any:
        return reader(s, _choose(s, False, x, lambda s, x: s.Neg(x), lambda s, x: s.Identity(x)))

    s = Sketch(g)
    taken = s.fed(dtype="bool", values=True) if outer == "fed" else True
    g.output(_choose(s, taken, s.fed(2, 3), branch, lambda s, x: s.Neg(x)))


@case("rewrites/if-to-where", "REW-8", hazard=["bad_index", "other_shape"])
def if_to_where(g: CaseBuilder, hazard: str) -> None:
    """The branch that is not taken must not run, and need not have the same shape."""
    s = Sketch(g)
    x, index = s.fed(4), s.fed(2, dtype="int64", values=[1, 9] if hazard == "bad_index" else 1)
    then, otherwise = g.subgraph(), g.subgraph()
    then.output(then.Gather(x, index))
    otherwise.output(otherwise.Slice(x, [0], [2 if hazard == "bad_index" else 1]))
    taken = s.fed(dtype="bool", values=False)
    g.output(
        s.If(taken, then_branch=then, else_branch=otherwise, types=[tensor_type("float32", [None])])
    )


@case(
    "rewrites/loop",
    "REW-8",
    trips=[0, 1, 3],
    form=[
        "invariant",
        "swap",
        "trip_number",
        "stops_early",
        "never_starts",
        "constant_start",
        "unread_carry",
    ],
)
def loop(g: CaseBuilder, trips: int, form: str) -> None:
    """Unrolling, hoisting or trimming a Loop keeps its trips, its condition and what it carries."""
    s = Sketch(g)
    outer = s.fed(3)
    starts = [s.w(3, values=0.0) if form == "constant_start" else s.fed(3), s.fed(3)]
    body, trip, going, a, b = loop_body(g, *starts)
    inner = Sketch(g, scope=body)
    step = inner.cast(trip, "float32") if form == "trip_number" else inner.Mul(outer, inner.w(3))
    moved = inner.Add(inner.Sub(a, b), step)
    carried = [inner.Identity(b), inner.Identity(a)] if form == "swap" else [moved, inner.Neg(b)]
    body.output(inner.Less(trip, 1) if form == "stops_early" else inner.Identity(going), *carried)
    if trips and form != "never_starts":  # ONNX gives no shape to a stack of nothing
        body.output(inner.Abs(moved))
    results = s.Loop(
        np.int64(trips), form != "never_starts", *starts, body=body, out=len(body.outputs) - 1
    )
    g.output(*results[: 1 if form == "unread_carry" else None])


@case("rewrites/reused-name", "REW-8", later=["value", "constant", "loop"])
def reused_name(g: CaseBuilder, later: str) -> None:
    """A Loop body's input has the name of something later, which it cannot see. Hoisting either
    would make one shadow the other, which ONNX forbids."""
    s = Sketch(g)
    start = s.fed(3)

    def doubling(first: Ref) -> Any:
        body, _, going, carried = loop_body(g, start, name="twice")
        body.output(body.Identity(going), body.Sub(body.Mul(carried, 2.0), start))
        return s.Loop(np.int64(3), True, first, body=body)

    result = doubling(s.Neg(start))
    if later == "value":
        other = s.Abs(result, out="twice")
    elif later == "constant":
        other = g.Constant(value=np.array([5, -7, 9], np.float32), out="twice")
    else:
        other = doubling(result)
    g.output(s.Add(result, other))


def _passing_on(body: GraphBuilder, inner: str, outer: str) -> None:
    """The newest node takes its attribute `inner` from the function's own, `outer`."""
    body.nodes[-1].attribute.add(name=inner, ref_attr_name=outer, type=AttributeProto.FLOAT)


def _leaky_function(g: CaseBuilder, x: Ref) -> Callable[..., Any]:
    body = g.subgraph()
    leaked = body.LeakyRelu(body.parameter("a", x.dtype, x.shape), out="inner")
    _passing_on(body, "alpha", "slope")
    body.output(body.Sub(leaked, 1.0, out="b"))
    return g.function("Leaky", body, ["slope"])


@case(
    "rewrites/inline-attribute",
    "REW-12",
    form=["given", "left_out", "default", "renamed", "crossed"],
)
def inline_attribute(g: CaseBuilder, form: str) -> None:
    """Each call binds its own attributes, through defaults and through other calls."""
    x = Sketch(g).fed(2, 3)
    leaky = _leaky_function(g, x)
    if form == "default":
        function = g.shared.functions["Leaky"]
        function.attribute.pop()
        function.attribute_proto.add(name="slope", f=0.75, type=AttributeProto.FLOAT)
    if form in ("renamed", "crossed"):
        body = g.subgraph()
        body.output(leaky(body.parameter("a", x.dtype, x.shape), on=body))
        _passing_on(body, "slope", "gain")
        wrapper = g.function("Wrapper", body, ["gain", "slope"])
        decoy = {"slope": 3.0} if form == "crossed" else {}
        g.output(wrapper(x, gain=0.5, **decoy), wrapper(x, gain=0.25, **decoy))
    else:
        g.output(leaky(x, slope=0.5), leaky(x, slope=0.25 if form == "given" else None))


@case(
    "rewrites/inline-names",
    "REW-12",
    form=["chained", "clashing", "in_branch", "in_loop", "on_constant"],
)
def inline_names(g: CaseBuilder, form: str) -> None:
    """A body's names are its own, wherever the call stands and however often it is made."""
    s = Sketch(g)
    x = g.input("b" if form == "clashing" else "x", "float32", [2, 3])
    leaky = _leaky_function(g, x)

    def call(s: Sketch, x: Ref, **options: Any) -> Any:
        return leaky(x, on=s.scope, slope=0.5, **options)

    if form == "in_branch":
        y = _choose(s, s.fed(dtype="bool", values=True), x, call, lambda s, x: s.Abs(x))
    elif form == "in_loop":
        body, _, going, carried = loop_body(g, x)
        body.output(body.Identity(going), call(Sketch(g, scope=body), carried))
        y = s.Loop(np.int64(2), True, x, body=body)
    elif form == "clashing":
        y = s.Add(inner := s.Abs(x, out="inner"), call(s, s.Neg(inner), out="a"))
    else:
        y = call(s, s.w(2, 3) if form == "on_constant" else x)
    g.output(s.Mul(call(s, y), x))


@case(
    "rewrites/inline-operands",
    "REW-12",
    form=["swapped", "same_twice", "left_out", "unread_result", "captured"],
)
def inline_operands(g: CaseBuilder, form: str) -> None:
    """Operands bind by position, may repeat or be left out, and reach into the body's branches."""
    p, q = g.input("p", "float32", [2, 3]), g.input("q", "float32", [2, 3])
    body = g.subgraph()
    inner = Sketch(g, scope=body)
    a, b = body.parameter("p", "float32", [2, 3]), body.parameter("q", "float32", [2, 3])
    floor = body.parameter("floor", "float32", [])
    if form == "captured":
        a = _choose(
            inner, inner.Less(floor, 0.0), a, lambda s, a: s.Mul(a, b), lambda s, a: s.Neg(a)
        )
    body.output(inner.Neg(b), inner.Clip(inner.Sub(a, inner.Abs(b)), floor))
    call = g.function("Pair", body)
    operands = [p, p] if form == "same_twice" else [q, p]
    results = call(*operands, *([] if form == "left_out" else [-0.5]))
    g.output(*results[form == "unread_result" :])


@case("rewrites/foreign-name", "REW-12", op=["Identity", "Relu", "Neg", "Transpose"])
def foreign_name(g: CaseBuilder, op: str) -> None:
    """A function in another domain is not the standard operator whose name it shares."""
    s = Sketch(g)
    body = g.subgraph()
    body.output(body.Sub(body.Sin(body.parameter("a", "float32", [3, 3])), 0.5))
    foreign = g.function(op, body)
    x = s.MatMul(s.fed(3, 3), s.w(3, 3))
    g.output(s.Abs(foreign(foreign(x))), s.Abs(s.op(op, x)))


@case("rewrites/deep-reader", "REW-8", value=["initializer", "folded", "duplicate", "identity"])
def deep_reader(g: CaseBuilder, value: str) -> None:
    """A value whose only reader is two graphs down is alive, and is renamed there too."""
    s = Sketch(g)
    x, taken = s.Abs(source := s.fed(3)), s.fed(dtype="bool", values=True)
    makers: dict[str, Callable[[], Ref]] = {
        "initializer": lambda: s.w(3),
        "folded": lambda: s.Exp(s.w(3)),
        "duplicate": lambda: s.Abs(source),
        "identity": lambda: s.Identity(s.Sin(source)),
    }
    outer = makers[value]()

    def inner_if(s: Sketch, x: Ref) -> Any:
        return _choose(s, taken, x, lambda s, x: s.Mul(x, outer), lambda s, x: s.Neg(x))

    g.output(_choose(s, taken, x, inner_if, lambda s, x: s.Neg(x)))


@case("rewrites/hoist", "REW-8")
def hoist(g: CaseBuilder) -> None:
    """A node that is hoisted out of a Loop must not run if the Loop makes no trip."""
    s = Sketch(g)
    start, table, bad_index = s.fed(1), s.fed(4), s.fed(1, dtype="int64", values=9)
    body, _, going, carried = loop_body(g, start)
    body.output(body.Identity(going), body.Add(carried, body.Gather(table, bad_index)))
    g.output(s.Neg(s.Loop(s.fed(dtype="int64", values=0), True, start, body=body)))
