"""Faults that no single run shows: stale values and shapes, and memory that is handed out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.case import Case
from graphcert.cases.graph_builder import Ref, tensor_type
from graphcert.cases.registry import case, register
from graphcert.checks.plan import PlanHoldsLatestRun
from graphcert.suite._sketch import END, Sketch, loop_body, several

Graph = Callable[[Sketch, Ref], Any]


def _branch_constant(s: Sketch, x: Ref) -> Any:
    branches = {"then_branch": s.g.subgraph(), "else_branch": s.g.subgraph()}
    for branch in branches.values():
        branch.output(Sketch(s.g, scope=branch).w(3))
    return s.If(s.Less(s.ReduceSum(x, keepdims=0), 99.0), **branches)


HANDED_OUT: dict[str, Graph] = {
    "shape": lambda s, x: s.Shape(x),
    "initializer": lambda s, x: [w := s.w(3), s.Add(x, w)],
    "constant_node": lambda s, x: [k := s.Constant(value=np.ones(3, "float32")), s.Add(x, k)],
    "view_of_weight": lambda s, x: [s.Reshape(w := s.w(3), [3, 1]), s.Add(x, w)],
    "folded": lambda s, x: [k := s.Exp(s.w(3)), s.Mul(x, k)],
    "filled": lambda s, x: s.ConstantOfShape(s.Shape(x)),
    "branch_constant": _branch_constant,
    "view_of_input": lambda s, x: s.Reshape(x, [6]),
    "slice_of_input": lambda s, x: s.Slice(x, [1], [2], [0]),
    "broadcast": lambda s, x: s.Expand(s.Neg(x), [2, 2, 3]),
    "twins": lambda s, x: [s.Relu(x), s.Relu(x)],
    "view_of_output": lambda s, x: [y := s.Relu(x), s.Transpose(y), s.Unsqueeze(y, [0])],
    "part_of_output": lambda s, x: [y := s.Relu(x), s.Concat(y, s.Abs(x), axis=0)],
}


@case("state/handed-out", "STA-1", graph=HANDED_OUT)
def handed_out(g: CaseBuilder, graph: Graph) -> None:
    """A result that could be a constant, a feed or another result must be the caller's own."""
    s = Sketch(g)
    g.output(*several(graph(s, s.fed(2, 3))))
    g.run()
    g.run()


def _accumulate_in_loop(s: Sketch, x: Ref) -> Any:
    zeros = s.w(2, 3, values=0.0)
    body, _, going, total = loop_body(s.g, zeros)
    body.output(body.Identity(going), body.Add(total, x))
    return s.Loop(np.int64(2), True, zeros, body=body)


def _rows(s: Sketch) -> Ref:
    return s.fed(1, 1, dtype="int64", values=lambda rng, shape: rng.integers(0, 8, shape))


OVERWRITTEN: dict[str, Graph] = {
    "add_to_constant": lambda s, x: s.Relu(s.Add(s.w(2, 3), x)),
    "add_to_folded": lambda s, x: s.Relu(s.Add(s.ConstantOfShape([2, 3]), x)),
    "gemm_bias": lambda s, x: s.Gemm(x, s.w(3, 3), s.w(2, 3)),
    "scatter_into_constant": lambda s, x: s.ScatterND(s.w(8, 2, 3), _rows(s), s.Unsqueeze(x, [0])),
    "scatter_add": lambda s, x: s.ScatterElements(
        s.w(2, 3, values=0.0), [[0, 1, 0]] * 2, x, reduction="add"
    ),
    "border": lambda s, x: s.Exp(s.Pad(s.Neg(x), [1, 1, 1, 1])),
    "constant_part": lambda s, x: s.Exp(s.Concat(s.w(1, 3), s.Neg(x), axis=0)),
    "loop_start": _accumulate_in_loop,
    "recurrent_start": lambda s, x: s.RNN(
        s.Unsqueeze(x, [1]), s.w(1, 2, 3), s.w(1, 2, 2), hidden_size=2
    ),
    "fed_weight": lambda s, x: s.MatMul(x, s.Transpose(s.fed(3, 3))),
    "fed_kernel": lambda s, x: s.Conv(s.Unsqueeze(x, [0]), s.fed(2, 2, 2), s.fed(2)),
}


@case("state/new-feeds", "STA-2", graph=OVERWRITTEN)
def new_feeds(g: CaseBuilder, graph: Graph) -> None:
    """What one run overwrites, packs or sets up just once must not reach the next."""
    s = Sketch(g)
    g.output(graph(s, s.fed(2, 3)))
    for _ in range(3):
        g.run()


@case("state/rolling-buffer", "STA-2", new_row=["last", "first"])
def rolling_buffer(g: CaseBuilder, new_row: str) -> None:
    """A window drops one row and gains another in each run, and is fed back by the caller."""
    s = Sketch(g)
    window, row = s.fed(4, 3), s.fed(1, 3)
    last = new_row == "last"
    kept = s.Slice(window, [1], [END], [0]) if last else s.Slice(window, [0], [-1], [0])
    parts = [kept, row] if last else [row, kept]
    g.output(rolled := s.Concat(*parts, axis=0), s.Sub(rolled, window))
    stream = g.array("stream", "float32", [8, 3])
    for at in range(4):
        g.run({window: stream[at : at + 4][:: 1 if last else -1], row: stream[at + 4 : at + 5]})


def _positions(s: Sketch, x: Ref) -> Any:
    length = s.Gather(s.Shape(x), np.int64(0))
    return s.Add(x, s.Gather(s.w(9, 1), s.Range(np.int64(0), length, np.int64(1))))


RESIZED: dict[str, Graph] = {
    "elementwise": lambda s, x: s.Mul(s.Exp(x), s.Neg(x)),
    "shape": lambda s, x: s.Shape(s.Concat(x, x, axis=0)),
    "mean": lambda s, x: s.ReduceMean(x, [0]),
    "reshape": lambda s, x: s.Neg(s.Reshape(s.Transpose(x), s.Shape(x), types=[x.type])),
    "attention": lambda s, x: s.MatMul(s.Softmax(s.MatMul(x, s.Transpose(x))), x),
    "positions": _positions,
    "last_row": lambda s, x: s.Slice(s.Neg(x), [-1], [END], [0]),
    "same_padding": lambda s, x: s.Conv(
        s.Unsqueeze(x, [0, 1]), s.w(1, 1, 3, 2), auto_pad="SAME_UPPER", strides=[2, 2]
    ),
    "sometimes_broadcast": lambda s, x: s.Relu(s.Sub(s.Neg(x), s.Abs(s.fed("k", "m")))),
}
SIZES = {
    "shrinks": [(8, 3, 8), (1, 3, 4), (8, 3, 1)],
    "grows": [(1, 2, 1), (9, 4, 9)],
    "same_count": [(2, 6, 2), (6, 2, 1), (3, 4, 3)],
}


@case("state/new-shapes", "STA-3", graph=RESIZED, sizes=SIZES)
def new_shapes(g: CaseBuilder, graph: Graph, sizes: list[tuple[int, int, int]]) -> None:
    """One compiled model meets several shapes. Nothing planned for one may serve another."""
    s = Sketch(g)
    g.output(graph(s, s.fed("n", "m")))
    for each in sizes:
        g.run(sizes=dict(zip("nmk", each, strict=True)))


@case(
    "state/plan-grows",
    "STA-3",
    graph={name: RESIZED[name] for name in ("elementwise", "attention")},
)
def plan_grows(g: CaseBuilder, graph: Graph) -> None:
    """The plan, and the peak that it declares, must not be those of an earlier, smaller run."""
    new_shapes(g, graph, SIZES["grows"])
    g.check(PlanHoldsLatestRun("PLAN-2"))


def _repeat(s: Sketch, x: Ref, count: Ref) -> Any:
    body, _, going, carried = loop_body(s.g, x)
    body.output(body.Identity(going), body.Add(carried, x))
    return s.Loop(s.Squeeze(count), True, x, body=body)


def _either(s: Sketch, x: Ref, count: Ref) -> Any:
    then, otherwise = s.g.subgraph(), s.g.subgraph()
    then.output(then.Exp(x))
    otherwise.output(otherwise.Neg(x))
    return s.If(s.Greater(count, 2), then_branch=then, else_branch=otherwise)


MATRIX = [tensor_type("float32", [None, None])]
STEERED: dict[str, Callable[[Sketch, Ref, Ref], Any]] = {
    "reshape": lambda s, x, n: s.Reshape(x, s.Concat(n, [-1], axis=0), types=MATRIX),
    "slice": lambda s, x, n: s.Slice(x, [0], n, [0], types=MATRIX),
    "top_k": lambda s, x, n: s.TopK(
        x, n, out=2, types=[*MATRIX, tensor_type("int64", [None, None])]
    )[0],
    "non_zero": lambda s, x, n: s.NonZero(s.Less([0, 1, 2, 3], n)),
    "trip_count": _repeat,
    "branch": _either,
}


@case("state/steered", "STA-3", graph=STEERED)
def steered(g: CaseBuilder, graph: Callable[[Sketch, Ref, Ref], Any]) -> None:
    """The feeds keep their shapes, but their values decide what runs and how large it is."""
    s = Sketch(g)
    x, count = s.fed(3, 4), s.fed(1, dtype="int64")
    g.output(graph(s, x, count))
    for value in (3, 1, 4):
        g.run({count: [value]})


def _default_returns() -> Case:
    g = CaseBuilder()
    gain = g.input(g.filled("gain", "float32", [3]), "float32", [3])
    g.output(g.Mul(g.input("x", "float32", [2, 3]), g.Exp(gain)))
    for _ in range(3):
        g.run()
    summary = "A feed replaces an initializer for one run. The next run has the default again."
    whole = g.case("state/default/returns", "STA-2", summary)
    first, second, third = whole.runs
    without = [replace(run, feeds={"x": run.feeds["x"]}) for run in (first, third)]
    return replace(whole, runs=[without[0], second, without[1]])


register("state/default/returns", _default_returns)
