"""Shapes of graph that trip up autodiff: sharing, dead ends, calls and control flow."""

from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import positive
from graphcert.cases.graph_builder import Ref, tensor_type
from graphcert.cases.registry import case
from graphcert.interface import gradient_of
from graphcert.suite._parts import both_ways
from graphcert.suite._sketch import Sketch, loop_body, several
from graphcert.suite.gradients.common import differentiate, family


@case(
    "gradients/same-operand",
    "GRD-3",
    op=["Add", "Sub", "Mul", "Div", "Pow", "MatMul", "Gemm", "Concat", "Sum"],
)
def same_operand(g: CaseBuilder, op: str) -> None:
    """One tensor in several slots of a node gets the sum of their gradients."""
    s = Sketch(g)
    x = s.fed(3, 3, values=positive)
    y = s.op(op, *[x] * (3 if op in ("Gemm", "Sum") else 2), axis=0 if op == "Concat" else None)
    differentiate(g, [y, s.Sin(x)])


@case("gradients/symbolic", "GRD-2", other=["same", "row", "unknown"])
def symbolic(g: CaseBuilder, other: str) -> None:
    """Which axes were broadcast is known only from the feeds, and differs from run to run."""
    s = Sketch(g)
    x = s.fed("n", 3)
    y = x if other == "same" else s.fed(3) if other == "row" else s.fed("m", 3)
    g.output(loss := s.ReduceMean(s.Sin(s.Mul(x, y)), keepdims=0))
    g.ask(loss=str(loss))
    g.anchor(*map(gradient_of, g.inputs))
    for n, m in ((3, 3), (3, 1), (1, 2)):
        g.run(sizes={"n": n, "m": m})


def _ladder(s: Sketch) -> Any:
    x = s.fed(2, 3)
    for _ in range(5):
        x = s.Add(s.Tanh(x), s.Mul(x, 0.5))
    return x


def _tied_weights(s: Sketch) -> Any:
    table = s.fed(4, 3)
    return s.MatMul(s.Tanh(s.Gather(table, [1, 3, 1])), s.Transpose(table))


family(
    "fan-out",
    "GRD-3",
    "A value with several readers gets its gradient only when all of theirs are in.",
    {
        "uneven_paths": lambda s: s.Mul(y := s.Sin(s.fed(2, 3)), s.chain(y, "Tanh", "Exp", "Cos")),
        "ladder": _ladder,
        "many_readers": lambda s: [
            s.Mul(x, float(k)) for x in [s.Sin(s.fed(3))] for k in range(2, 9)
        ],
        "tied_weights": _tied_weights,
        "overlapping_slices": lambda s: s.Mul(
            s.Slice(x := s.fed(5), [0], [4]), s.Slice(x, [1], [5])
        ),
        "one_gradient_two_sums": lambda s: [
            s.Add(a := s.fed(3), b := s.fed(3)),
            s.Sin(a),
            s.Cos(b),
        ],
    },
)
family(
    "dead-end",
    "GRD-4",
    "No gradient flows through integers, conditions or steps, and all of it through the rest.",
    {
        "shape": lambda s: s.Div(x := s.fed(2, 3), s.cast(s.Size(x), "float32")),
        "mask": lambda s: s.Mul(x := s.fed(2, 3), s.cast(s.Greater(x, 0.0), "float32")),
        "through_integers": lambda s: s.Mul(
            x := s.fed(2, 3), s.cast(s.cast(x, "int32"), "float32")
        ),
        "arg_max": lambda s: s.GatherElements(x := s.fed(3, 3), s.ArgMax(x, axis=1), axis=1),
        "floor": lambda s: s.Sub(x := s.fed(2, 3), s.Floor(x)),
        "sign": lambda s: s.Mul(x := s.fed(2, 3), s.Sign(x)),
        "unread_branch": lambda s: [s.Sin(x := s.fed(3)), s.Exp(x)][0],
    },
)


@case("gradients/inner-value", "GRD-3", form=["before_relu", "after_relu", "before_view", "loss"])
def inner_value(g: CaseBuilder, form: str) -> None:
    """The gradient of an inner value is whole, and is not overwritten by the next one back."""
    s = Sketch(g)
    product = s.MatMul(s.fed(2, 3), s.fed(3, 3))
    viewed = s.Add(active := s.Relu(product), product)
    differentiate(g, [s.Transpose(viewed)])
    chosen = {"before_relu": product, "after_relu": active, "before_view": viewed}
    g.anchor(gradient_of(chosen.get(form, g.outputs[0])))


@case("gradients/dtype", "GRD-1", dtype=["float16", "bfloat16", "float64"])
def other_dtype(g: CaseBuilder, dtype: str) -> None:
    """A gradient has the type of its value, and that type's precision."""
    s = Sketch(g, dtype)
    differentiate(g, [s.Div(s.Tanh(s.MatMul(s.fed(2, 3), s.fed(3, 2))), 3.0)])


@case(
    "gradients/call",
    "GRD-5",
    form=["twice", "same_operand", "nested", "integer_operand", "unread_result"],
)
def call(g: CaseBuilder, form: str) -> None:
    """Each call of a function has its own backward pass, on its own saved values."""
    s = Sketch(g)
    x, w = s.fed(3, 3), s.fed(3, 3)
    body = g.subgraph()
    a, b = (body.parameter(name, "float32", [3, 3]) for name in "ab")
    rest = [s.c([2, 0, 2], "int64")] if form == "integer_operand" else []
    if rest:
        a = body.Gather(a, body.parameter("rows", "int64", [3]))
    body.output(body.Tanh(body.MatMul(a, b)), body.Mul(a, b))
    layer = g.function("Layer", body)
    if form == "nested":
        outer = g.subgraph()
        operands = [outer.parameter(name, "float32", [3, 3]) for name in "ab"]
        outer.output(*layer(*layer(*operands, on=outer), on=outer))
        layer = g.function("Layers", outer)
    y, side = layer(x, x if form == "same_operand" else w, *rest)
    results = layer(y, w, *rest)
    differentiate(g, results[:1] if form == "unread_result" else [*results, side])


@case("gradients/if", "GRD-5", condition=["fed", "computed", "constant"])
def branch(g: CaseBuilder, condition: str) -> None:
    """Only the branch that ran gives gradients. What only the other reads gets zeros."""
    s = Sketch(g)
    x, w, v = s.fed(3), s.fed(3), s.fed(3)
    then, otherwise = g.subgraph(), g.subgraph()
    then.output(then.Mul(then.Sin(x), w))
    otherwise.output(otherwise.Div(v, x))
    taken: Any = False
    if condition == "fed":
        taken = s.fed(dtype="bool")
        g.run({taken: True})
        g.run({taken: False})
    elif condition == "computed":
        taken = s.Greater(s.ReduceSum(x, keepdims=0), 0.0)
        g.run({x: [1, 2, -0.5]})
        g.run({x: [-1, -2, 0.5]})
    differentiate(g, [s.If(taken, then_branch=then, else_branch=otherwise), s.Add(w, v)])


@case("gradients/if-results", "GRD-5", read={"first": [0], "second": [1], "both": [0, 1]})
def branch_results(g: CaseBuilder, read: list[int]) -> None:
    """Each result of an If that leads to the loss sends its gradient back, and only those."""
    s = Sketch(g)
    x, w = s.fed(3), s.fed(3)
    then, otherwise = g.subgraph(), g.subgraph()
    then.output(product := then.Mul(x, w), then.Sin(product))
    otherwise.output(otherwise.Cos(w), otherwise.Div(w, x))
    results = s.If(both_ways(g), then_branch=then, else_branch=otherwise, out=2)
    differentiate(g, [*(results[at] for at in read), s.Add(x, w)])


@case(
    "gradients/loop",
    "GRD-5",
    where=lambda trips, read: trips == 3 or read == "last",
    trips=[0, 1, 3],
    read=["last", "stack", "both"],
)
def loop(g: CaseBuilder, trips: int, read: str) -> None:
    """The backward pass walks the trips in reverse, and an outer weight collects from each."""
    s = Sketch(g)
    start, w = s.fed(2, 3), s.fed(3, 3)
    body, _, going, carried = loop_body(g, start)
    state = body.Tanh(body.MatMul(carried, w))
    body.output(
        body.Identity(going), state, *([body.Mul(state, carried)] if read != "last" else [])
    )
    types = [start.type, tensor_type("float32", [trips, 2, 3])][: len(body.outputs) - 1]
    results = several(s.Loop(np.int64(trips), True, start, body=body, out=len(types), types=types))
    differentiate(g, [*results[read == "stack" :], s.Sin(w)])


@case(
    "gradients/scan",
    "GRD-5",
    form={
        "forward": {},
        "reverse_input": {"scan_input_directions": [1]},
        "reverse_output": {"scan_output_directions": [1]},
        "other_axes": {"scan_input_axes": [1], "scan_output_axes": [1]},
    },
)
def scan(g: CaseBuilder, form: dict[str, Any]) -> None:
    """The gradient of each scanned slice returns to that slice."""
    s = Sketch(g)
    start, rows, w = s.fed(3), s.fed(3, 3), s.fed(3)
    body = g.subgraph()
    state, row = (body.parameter(None, "float32", [3]) for _ in "ab")
    moved: Ref = body.Tanh(body.Add(body.Mul(state, w), row))
    body.output(moved, body.Mul(moved, row))
    types = [start.type, rows.type]
    differentiate(g, s.Scan(start, rows, body=body, num_scan_inputs=1, out=2, types=types, **form))
