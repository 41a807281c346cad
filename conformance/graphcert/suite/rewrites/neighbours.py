"""Patterns whose ops meet in an unusual way. The fuzzer found a fault of each kind."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import positive
from graphcert.cases.graph_builder import Ref, tensor_type
from graphcert.cases.registry import case
from graphcert.suite._sketch import Sketch

Graph = Callable[[Sketch], Any]


def _requantized(s: Sketch, scale: Ref) -> Any:
    x = s.fed(2, 3, values=[[0.5, 1, 2], [3, 4, 6]])
    return s.DequantizeLinear(s.QuantizeLinear(x, scale), s.c(0.25))


OTHER_SLOT: dict[str, Graph] = {
    "relu_as_upper_bound": lambda s: s.Clip(s.fed(2, 3), -3.0, s.Relu(s.fed(values=1.0))),
    "relu_as_lower_bound": lambda s: s.Clip(s.fed(2, 3), s.Relu(s.fed(values=0.5)), 3.0),
    "clip_as_bound": lambda s: s.Clip(s.fed(2, 3), -3.0, s.Clip(s.fed(values=2.0), 0.0, 1.0)),
    "relu_as_scale": lambda s: _requantized(s, s.Relu(s.fed(values=0.25))),
    "transpose_as_scale": lambda s: _requantized(s, s.Transpose(s.Transpose(s.fed(values=0.25)))),
    "transpose_as_bound": lambda s: s.Clip(s.fed(2, 3), s.Transpose(s.fed(values=0.5))),
    "transpose_as_slope": lambda s: s.Transpose(s.PRelu(s.fed(3, 3), s.Transpose(s.fed(3, 3)))),
    "pad_as_filter": lambda s: s.Conv(
        s.fed(1, 1, 4, 4), s.Pad(s.fed(1, 1, 2, 2), [0, 0, 1, 0, 0, 0, 0, 1])
    ),
    "product_as_bias": lambda s: s.Gemm(s.fed(3, 3), s.w(3, 3), s.MatMul(s.fed(3, 3), s.w(3, 3))),
    "reshape_as_shape": lambda s: s.Reshape(
        s.fed(2, 3), s.Reshape(s.fed(1, 2, dtype="int64", values=[3, 2]), [2])
    ),
}


@case("rewrites/other-slot", "REW-2", graph=OTHER_SLOT)
def other_slot(g: CaseBuilder, graph: Graph) -> None:
    """Two ops that fuse when one is the other's data. Here it is a bound, a scale or a filter."""
    s = Sketch(g)
    g.output(s.Neg(graph(s)))


EMPTIERS: dict[str, Callable[[Sketch, Ref], Any]] = {
    "expand": lambda s, x: s.Expand(x, [3, 0]),
    "expand_one_axis": lambda s, x: s.Expand(x, [0]),
    "tile": lambda s, x: s.Tile(x, [1, 0]),
    "slice": lambda s, x: s.Slice(x, [0], [0], [1]),
    "pad": lambda s, x: s.Pad(x, [0, 0, 0, -1]),
    "times_nothing": lambda s, x: s.Mul(x, s.c(np.ones(0))),
    "plus_nothing": lambda s, x: s.Add(x, s.c(np.zeros(0))),
}


@case("rewrites/axis-emptied", "REW-2", step=EMPTIERS)
def axis_emptied(g: CaseBuilder, step: Callable[[Sketch, Ref], Any]) -> None:
    """An axis of one becomes an axis of none, which a test of "nothing grows" takes for a no-op."""
    s = Sketch(g)
    g.output(s.Neg(step(s, s.Tanh(s.fed(3, 1)))))


HALF_WEIGHTS: dict[str, Graph] = {
    "last_two": lambda s: s.MatMul(s.Transpose(s.fed(2, 3, 4), perm=[0, 2, 1]), s.w(3, 2)),
    "batch_last": lambda s: s.MatMul(s.Transpose(s.fed(3, 2, 4), perm=[1, 2, 0]), s.w(3, 2)),
    "batch_between": lambda s: s.MatMul(s.Transpose(s.fed(4, 2, 3), perm=[1, 0, 2]), s.w(3, 2)),
    "scaled": lambda s: s.MatMul(s.Mul(s.fed(2, 3), 0.5), s.w(3, 2)),
    "activated": lambda s: s.Relu(s.Gemm(s.fed(2, 3), s.w(3, 2), s.w(2))),
}


@case("rewrites/half-weight", "REW-3", graph=HALF_WEIGHTS)
def half_weight(g: CaseBuilder, graph: Graph) -> None:
    """A fused product may have no float16 kernel, and its constant must then be widened too."""
    g.output(graph(Sketch(g, "float16")))


@case("rewrites/view-before-norm", "REW-5", view=["reshape", "transpose"], norm=["dead", "live"])
def view_before_norm(g: CaseBuilder, view: str, norm: str) -> None:
    """A norm folds into a product through views, but here the last view is an output."""
    s = Sketch(g)
    y = s.Reshape(s.MatMul(s.fed(4, 3), s.w(3, 2)), [2, 2, 2] if view == "transpose" else [4, 2])
    y = s.Transpose(y, perm=[0, 2, 1]) if view == "transpose" else y
    normalised = s.batch_norm(y)
    g.output(y, *[normalised] * (norm == "live"))


@case("rewrites/gemm-result-turned", "REW-5", before=[0, 1, 2], after=["dead", "live"])
def gemm_result_turned(g: CaseBuilder, before: int, after: str) -> None:
    """Transposes on both sides fold into a Gemm in turn, but its own result is an output."""
    s = Sketch(g)
    x = s.fed(3, 3)
    for perm in ([1, 0], [0, 1])[:before]:
        x = s.Transpose(x, perm=perm)
    y = s.Gemm(x, s.w(3, 2))
    turned = s.Transpose(y)
    g.output(y, *[s.Neg(turned)] * (after == "live"))


ALMOST_NOTHING = {
    "times": ("Mul", 1 + 1e-9),
    "over": ("Div", 1 + 1e-9),
    "plus": ("Add", 1e-50),
    "minus": ("Sub", 1e-50),
}


@case("rewrites/double-constant", "REW-3", step=ALMOST_NOTHING)
def double_constant(g: CaseBuilder, step: tuple[str, float]) -> None:
    """A float64 constant that is 0 or 1 only when it is read as float32."""
    s = Sketch(g, "float64")
    x = s.fed(2, 3, values=[1e-50, 2e-50, -3e-50])
    g.output(s.Neg(s.chain(s.Neg(x), step)))


NORMS: dict[str, Callable[[Sketch, Ref], Any]] = {
    "batch": lambda s, x: s.batch_norm(x),
    "instance": lambda s, x: s.InstanceNormalization(x, s.w(2), s.w(2), epsilon=0.1),
    "layer": lambda s, x: s.LayerNormalization(x, s.w(2, 1), axis=2, epsilon=0.1),
}


@case("rewrites/norm-of-statistic", "REW-1", norm=NORMS, op=["ReduceMean", "ReduceMax"])
def norm_of_statistic(g: CaseBuilder, norm: Callable[[Sketch, Ref], Any], op: str) -> None:
    """A norm lines its parameters up with the reduced shape, and not with that of the rows."""
    s = Sketch(g)
    g.ask(fuse=True)
    g.output(norm(s, s.op(op, s.fed(2, 2, 2, 2, values=positive), axes=[-1])))


LONE_OPERAND = {
    "min_min": ("Min", "Min"),
    "max_max": ("Max", "Max"),
    "min_max": ("Min", "Max"),
    "max_min": ("Max", "Min"),
    "sum_mean": ("Sum", "Mean"),
}


@case("rewrites/lone-operand", "REW-2", ops=LONE_OPERAND, bounded=["neither", "first", "second"])
def lone_operand(g: CaseBuilder, ops: tuple[str, str], bounded: str) -> None:
    """A variadic op may have one operand, and then has no constant to merge with the next."""
    s = Sketch(g)
    x = s.fed(2, 3)
    for op, place in zip(ops, ("first", "second"), strict=True):
        x = s.op(op, x, *[0.5] * (place == bounded))
    g.output(x)


@case("rewrites/shape-from-result", "REW-4", opset=[11, 13, 14], first=[-1, 0])
def shape_from_result(g: CaseBuilder, opset: int, first: int) -> None:
    """The stated shape of a result can replace a Reshape's operand, but `allowzero` is from 14."""
    g.opset = opset
    s = Sketch(g)
    shape = s.fed(2, dtype="int64", values=[first, 3])
    g.output(s.Reshape(s.fed(2, 3, 1), shape, types=[tensor_type("float32", [2, 3])]))


@case("rewrites/scatter-unknown-rows", "REW-9", rows=[2, 3])
def scatter_unknown_rows(g: CaseBuilder, rows: int) -> None:
    """Whether these indices cover every row depends on a size that only the feed gives."""
    s = Sketch(g)
    x = s.fed("n", 3)
    g.output(s.ScatterND(x, [[0], [1]], s.Neg(s.Slice(x, [0], [2], [0]))))
    g.output(s.ScatterND(x, np.arange(rows)[:, None], s.Neg(x)))
    g.run(sizes={"n": rows})


def _stacked(s: Sketch) -> Any:
    body = s.g.subgraph()
    body.output(body.Neg(body.parameter(None, "float32", [3])))
    return s.Scan(s.fed(2, 3), body=body, num_scan_inputs=1)


def _called(s: Sketch) -> Any:
    return s.g.Scale(s.fed(2, 3), 2.0)


AFTER_A_SCOPE: dict[str, tuple[Any, ...]] = {
    "clip_clip": (("Clip", -1.0), ("Clip", -0.5)),
    "relu_clip": ("Relu", ("Clip", 0.5)),
    "max_min": (("Max", -0.5), ("Min", 0.5)),
    "transposes": ("Transpose", "Transpose"),
}


@case(
    "rewrites/after-a-scope",
    "REW-8",
    source={"scan": _stacked, "call": _called},
    steps=AFTER_A_SCOPE,
)
def after_a_scope(g: CaseBuilder, source: Graph, steps: tuple[Any, ...]) -> None:
    """A pattern reads a value whose type only inference through a body can tell."""
    s = Sketch(g)
    g.output(s.chain(source(s), *steps))
