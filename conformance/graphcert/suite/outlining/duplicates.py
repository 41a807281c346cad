"""Nodes that really are equal, and what must survive when they are merged."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.cases.registry import case
from graphcert.checks.draws import DrawsDiffer
from graphcert.checks.inplace import InPlace
from graphcert.checks.steps import Steps
from graphcert.suite._parts import (
    EXPOSED,
    F32,
    SQUARE,
    Unary,
    both_ways,
    by_name,
    expose,
    if_else,
    local_function,
    loop,
    mixed,
    names,
    numbers,
    repeat_runs,
    temporary,
)


def _both_are_outputs(g: CaseBuilder, h: Ref) -> None:
    g.output(g.Tanh(h), g.Tanh(h))


def _first_is_an_output(g: CaseBuilder, h: Ref) -> None:
    g.output(g.Tanh(h), mixed(g, g.Sigmoid(g.Tanh(h))))


def _second_is_an_output(g: CaseBuilder, h: Ref) -> None:
    g.output(mixed(g, g.Sigmoid(g.Tanh(h))), g.Tanh(h))


def _both_feed_one_op(g: CaseBuilder, h: Ref) -> None:
    g.output(mixed(g, g.Sum(g.Tanh(h), h, g.Tanh(h))))


def _chains(g: CaseBuilder, h: Ref) -> None:
    """Each merge makes the next pair equal, up to the last."""
    a, b = (g.Exp(g.Sin(g.Tanh(h))) for _ in range(2))
    g.output(g.MatMul(g.Neg(a), g.Sqrt(b)))


def _each_is_overwritten(g: CaseBuilder, h: Ref) -> None:
    g.output(g.MatMul(g.Sigmoid(g.Tanh(h)), g.Neg(g.Tanh(h))))


def _other_results_are_used(g: CaseBuilder, h: Ref) -> None:
    values, _ = g.TopK(h, [2], out=2)
    _, indices = g.TopK(h, [2], out=2)
    g.output(g.Neg(values), g.Neg(indices))


def _only_one_has_the_optional_result(g: CaseBuilder, h: Ref) -> None:
    scale = numbers(g, [4])
    plain = g.LayerNormalization(h, scale)
    full, mean, _ = g.LayerNormalization(h, scale, out=3)
    g.output(g.Add(g.MatMul(plain, full), mean))


def _equal_allocations(g: CaseBuilder, h: Ref) -> None:
    """Two zeroed buffers, each then filled in its own way."""
    a, b = (g.ConstantOfShape([8, 4]) for _ in range(2))
    g.output(
        g.Sub(g.ScatterND(a, [[0], [2], [4], [6]], h), g.ScatterND(b, [[1], [2], [3], [4]], h))
    )


def _equal_constant_outputs(g: CaseBuilder, h: Ref) -> None:
    g.output(
        g.Neg(h), *(g.Constant(value=np.ones(3, F32)) for _ in range(2)), g.Shape(h), g.Shape(h)
    )


def _twin_is_read_by_a_branch(g: CaseBuilder, h: Ref) -> None:
    """The branch names the twin that goes, so the renaming has to reach inside it."""
    first, second = g.Tanh(h), g.Tanh(h)
    chosen = if_else(g, both_ways(g), lambda b: b.Neg(second), lambda b: b.Exp(first))
    g.output(g.MatMul(first, chosen))


def _twins_in_sibling_branches(g: CaseBuilder, h: Ref) -> None:
    """Only one branch runs, so neither the other nor the code after them may use its result."""
    chosen = if_else(g, both_ways(g), lambda b: b.Neg(b.Tanh(h)), lambda b: b.Exp(b.Tanh(h)))
    g.output(g.MatMul(chosen, g.Tanh(h)))


def _branches_capture_other_values(g: CaseBuilder, h: Ref) -> None:
    condition = both_ways(g)

    def choice(x: Ref) -> Ref:
        return if_else(g, condition, lambda b: b.Neg(x), lambda b: b.Tanh(x))

    g.output(g.Sub(choice(h), choice(mixed(g, h))))


def _loops_differ_in_trips(g: CaseBuilder, h: Ref) -> None:
    g.output(g.Sub(*(loop(g, trips, [h], lambda b, x: [b.Sin(x)])[0] for trips in (2, 3))))


def _string_attributes(g: CaseBuilder, h: Ref) -> None:
    """A table of nodes has to be able to hash a tensor of strings."""
    for text in (b"1.5", b"1.5", b"2.5"):
        tensor = TensorProto(
            name="text", data_type=TensorProto.STRING, dims=[1], string_data=[text]
        )
        strings = g.Constant(value=tensor)
        g.output(g.Mul(h, g.Cast(strings, to=TensorProto.FLOAT)))


DUPLICATES: dict[str, Callable[[CaseBuilder, Ref], None]] = by_name(
    _both_are_outputs,
    _first_is_an_output,
    _second_is_an_output,
    _both_feed_one_op,
    _chains,
    _each_is_overwritten,
    _other_results_are_used,
    _only_one_has_the_optional_result,
    _equal_allocations,
    _equal_constant_outputs,
    _twin_is_read_by_a_branch,
    _twins_in_sibling_branches,
    _branches_capture_other_values,
    _loops_differ_in_trips,
    _string_attributes,
)


@case(
    "outlining/duplicates",
    rule="OUT-3",
    shape=DUPLICATES,
    outline=[False, True],
    exposed=EXPOSED,
    where=lambda shape, outline, exposed: not (outline and exposed),
)
def duplicates(
    g: CaseBuilder, shape: Callable[[CaseBuilder, Ref], None], outline: bool, exposed: bool
) -> None:
    """Equal nodes may be merged, so long as all that each was needed for is still there."""
    h = temporary(g)
    shape(g, h)
    expose(g, exposed, h)
    g.pin(merge_duplicates=True, inplace=True, outline=outline, outline_threshold=0.0)


@case("outlining/merge-switch", rule="OUT-3", merge=[False, True], depth=[1, 3])
def merge_switch(g: CaseBuilder, merge: bool, depth: int) -> None:
    """Three equal chains become one, which may then overwrite the input."""
    x = g.input("x", F32, [1], values=0.5)
    ends, starts = [], []
    for _ in range(3):
        starts.append(h := g.Relu(x))
        for _ in range(depth - 1):
            h = g.Tanh(h)
        ends.append(h)
    g.output(g.Add(g.Add(ends[0], ends[1]), ends[2]))
    g.pin(merge_duplicates=merge, inplace=True)
    copies = 1 if merge else 3
    g.check(Steps("OUT-12", op="Relu", exactly=copies), Steps("OUT-12", exactly=copies * depth + 2))
    if not merge:
        g.check(InPlace("INP-11", nodes=names(starts), exactly=1))


RANDOM: dict[str, Unary] = {
    "uniform_like": lambda g, x: g.RandomUniformLike(x),
    "normal_like": lambda g, x: g.RandomNormalLike(x),
    "uniform": lambda g, x: g.Add(g.RandomUniform(shape=list(x.shape)), x),
    "bernoulli": lambda g, x: g.Bernoulli(g.Sigmoid(x)),
    "dropout": lambda g, x: g.Dropout(x, 0.5, True),
}


@case("outlining/random-twins", rule="OUT-3", draw=RANDOM, form=["merged", "outlined", "function"])
def random_twins(g: CaseBuilder, draw: Unary, form: str) -> None:
    """Equal random nodes are not one node, and calls of one graph do not share a draw."""
    x = g.input("x", F32, (16, 16), values=0.25)

    def block(b: GraphBuilder, x: Ref) -> Sequence[Ref]:
        return [b.Neg(draw(b, x))]

    call = local_function(g, "Draw", [x], block) if form == "function" else lambda x: block(g, x)[0]
    g.output(call(x), call(x))
    g.pin(merge_duplicates=True, outline=form != "merged", outline_threshold=0.0)
    g.compare_values = False
    g.check(DrawsDiffer("OUT-3", anchors=tuple(map(str, g.outputs))))


@case(
    "outlining/equal-weights", rule="OUT-2", start=["equal", "constant_twin"], outline=[False, True]
)
def equal_weights(g: CaseBuilder, start: str, outline: bool) -> None:
    """Weights that start out equal, to each other or to a constant, do not stay so."""
    x, values = g.input("x", F32, SQUARE), g.array("start", F32, SQUARE) / 2
    first = g.weight("first", F32, SQUARE, values)
    second = (g.weight if start == "equal" else g.filled)("second", F32, SQUARE, values)
    h = g.Sub(g.Tanh(g.MatMul(x, first)), g.Scale(g.Tanh(g.MatMul(x, second)), 0.3))
    g.train(g.ReduceSum(g.Mul(h, h), keepdims=0))
    repeat_runs(g, 3)
    g.pin(merge_duplicates=True, outline=outline, patterns=None)
