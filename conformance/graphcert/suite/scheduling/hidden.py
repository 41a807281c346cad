"""Dependencies that no list of operands shows."""

from collections.abc import Callable, Mapping
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.cases.registry import case
from graphcert.checks.order import ReadersAreNear, UpdatesFollowReads
from graphcert.interface import SGD, gradient_of
from graphcert.suite._parts import (
    ALL_ON,
    EXPOSED,
    F32,
    SQUARE,
    both_ways,
    dense,
    expose,
    if_else,
    loop,
    mixed,
    repeat_runs,
    smooth_loss,
    temporary,
    trained,
)

Reader = Callable[[CaseBuilder, Ref], Ref]


def _branch(which: int) -> Reader:
    def read(g: CaseBuilder, captured: Ref) -> Ref:
        other = g.input("y", F32, SQUARE)
        branches = (lambda b: b.Sub(captured, other), lambda b: b.Neg(other))
        return if_else(g, both_ways(g), branches[which], branches[1 - which])

    return read


def _branch_in_loop(g: CaseBuilder, captured: Ref) -> Ref:
    condition = both_ways(g)

    def step(b: GraphBuilder, x: Ref) -> list[Ref]:
        return [if_else(b, condition, lambda c: c.Sub(x, captured), lambda c: c.Neg(x))]

    return loop(g, 2, [g.input("y", F32, SQUARE)], step)[0]


def _scan(g: CaseBuilder, captured: Ref) -> Ref:
    body = g.subgraph()
    state, item = (body.parameter(None, F32, SQUARE) for _ in range(2))
    body.output(body.Sub(body.Mul(item, captured), state))
    operands = g.input("y", F32, SQUARE), g.input("items", F32, (2, *SQUARE))
    result: Ref = g.Scan(*operands, body=body, num_scan_inputs=1)
    return result


CAPTURES: dict[str, Reader] = {
    "then_branch": _branch(0),
    "else_branch": _branch(1),
    "loop": lambda g, h: loop(g, 2, [g.input("y", F32, SQUARE)], lambda b, x: [b.Sub(h, b.Sin(x))])[
        0
    ],
    "branch_in_loop": _branch_in_loop,
    "scan": _scan,
}


@case(
    "scheduling/captured",
    rule="SCH-2",
    reader=CAPTURES,
    made=["late", "early", "constant"],
    exposed=EXPOSED,
)
def captured(g: CaseBuilder, reader: Reader, made: str, exposed: bool) -> None:
    """Only a subgraph reads the value, so it looks unneeded: at first, or later, or altogether."""
    h = other = temporary(g)
    for _ in range(3):
        other = mixed(g, g.Tanh(other))
    value = {"late": other, "early": h}.get(made) or g.Neg(g.filled("c", F32, SQUARE))
    result = reader(g, value)
    g.hint(result, schedule_priority=1.0 if made == "late" else -1.0)
    g.output(result, *([] if made == "late" else [other]))
    expose(g, exposed, value)
    g.pin(inplace=True)


def _used_twice(g: CaseBuilder, h: Ref, w: Ref) -> Ref:
    result: Ref = g.MatMul(g.Tanh(g.MatMul(h, w)), w)
    return result


def _used_transposed(g: CaseBuilder, h: Ref, w: Ref) -> Ref:
    result: Ref = g.MatMul(g.Tanh(g.MatMul(h, g.Transpose(w))), w)
    return result


def _read_off_the_path(g: CaseBuilder, h: Ref, w: Ref) -> Ref:
    """This anchor is large, so it is best made last, but it must see the weight of before."""
    g.anchor(g.Mul(g.Reshape(w, [1, 16]), g.input("column", F32, (40, 1))))
    result: Ref = g.MatMul(h, w)
    return result


def _view_is_an_anchor(g: CaseBuilder, h: Ref, w: Ref) -> Ref:
    """The view is an activation: it must keep the values of before the update."""
    turned = g.Transpose(w)
    g.anchor(turned, w)
    result: Ref = g.MatMul(h, turned)
    return result


def _input_gradient_is_wanted(g: CaseBuilder, h: Ref, w: Ref) -> Ref:
    """No update waits for this gradient, which reads the weight."""
    x = g.input("tall", F32, (24, 4))
    g.anchor(gradient_of(x))
    result: Ref = g.Mul(h, g.ReduceMean(g.MatMul(x, w), [0]))
    return result


WEIGHT_READERS: dict[str, Callable[[CaseBuilder, Ref, Ref], Ref]] = {
    "matmul": lambda g, h, w: g.MatMul(h, w),
    "product_of_weights": lambda g, h, w: g.Mul(h, g.MatMul(w, trained(g, SQUARE))),
    "elementwise": lambda g, h, w: g.Mul(h, w),
    "through_reshape": lambda g, h, w: g.MatMul(g.Reshape(h, [8, 2]), g.Reshape(w, [2, 8])),
    "used_twice": _used_twice,
    "used_transposed": _used_transposed,
    "read_off_the_path": _read_off_the_path,
    "view_is_an_anchor": _view_is_an_anchor,
    "input_gradient_is_wanted": _input_gradient_is_wanted,
}
SETTINGS: dict[str, Mapping[str, Any]] = {
    "alone": {},
    "inplace": {"inplace": True},
    "all_passes": {**ALL_ON, "merge_updates": "all"},
}


@case("scheduling/update", rule="SCH-5", reader=WEIGHT_READERS, setting=SETTINGS)
def update(
    g: CaseBuilder, reader: Callable[[CaseBuilder, Ref, Ref], Ref], setting: Mapping[str, Any]
) -> None:
    """An early update frees a gradient, but another step still has to read the old weight."""
    h = g.Tanh(dense(g, g.input("x", F32, SQUARE)))
    g.train(
        smooth_loss(g, reader(g, h, trained(g, SQUARE, g.array("w", F32, SQUARE) / 2))), SGD(lr=0.3)
    )
    g.pin(**setting)
    repeat_runs(g, 2)
    g.check(UpdatesFollowReads("SCH-5"))


@case(
    "scheduling/gradient-transposes",
    rule="SCH-1",
    widths={"widening": (2, 4, 8, 16), "narrowing": (16, 8, 4, 2)},
    rank=[2, 3],
    inplace=[False, True],
)
def gradient_transposes(g: CaseBuilder, widths: tuple[int, ...], rank: int, inplace: bool) -> None:
    """Transposes of weights and activations are ready long before their MatMuls are."""
    h = trained(g, (2, 3, widths[0])[-rank:])
    for width in widths[1:]:
        h = g.MatMul(h, trained(g, (2, h.shape[-1], width)[-rank:]))
    g.train(smooth_loss(g, h), SGD(lr=1e-3))
    g.pin(patterns=None, inplace=inplace)
    g.check(ReadersAreNear("SCH-9", ops=("Transpose",), within=2, pairs=6))
