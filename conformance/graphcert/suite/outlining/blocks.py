"""Repeated blocks: what is shared, how each call is wired, and where sharing stops."""

from collections.abc import Callable, Sequence

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.calls import CallersAreAlike, Graphs, Share, SharedGraphs
from graphcert.checks.memory import PeakFalls
from graphcert.checks.plan import PlanIsTight
from graphcert.interface import Capability
from graphcert.suite._parts import (
    EXPOSED,
    F32,
    SQUARE,
    Unary,
    cut,
    expose,
    loop,
    mixed,
    numbers,
    temporary,
)

SWITCH = (Capability.OUTLINE,)


def _attention(g: CaseBuilder, h: Ref) -> Ref:
    scores = g.Softmax(g.MatMul(mixed(g, h), g.Transpose(mixed(g, h))))
    result: Ref = g.Add(g.MatMul(scores, h), h)
    return result


def _gated(g: CaseBuilder, h: Ref) -> Ref:
    value, gate = g.Split(mixed(g, h, 8), axis=1, num_outputs=2, out=2)
    result: Ref = g.Mul(value, g.Sigmoid(gate))
    return result


BLOCKS: dict[str, Callable[[CaseBuilder, Ref], Ref]] = {
    "dense": lambda g, h: g.Tanh(g.Add(mixed(g, h), numbers(g, [4]))),
    "residual": lambda g, h: g.Add(mixed(g, g.Tanh(h)), h),
    "normalised": lambda g, h: g.LayerNormalization(mixed(g, h), numbers(g, [4], 0.5, 1.5)),
    "ends_in_a_view": lambda g, h: g.Transpose(g.Tanh(mixed(g, h))),
    "ends_in_a_concat": lambda g, h: g.Concat(mixed(g, h, 2), g.Tanh(cut(g, h, 1, 0, 2)), axis=1),
    "gated": _gated,
    "attention": _attention,
}


@case(
    "outlining/repeated",
    rule="OUT-1",
    block=BLOCKS,
    inplace=[False, True],
    visible=["last", "first", "middle", "all"],
)
def repeated(g: CaseBuilder, block: Unary, inplace: bool, visible: str) -> None:
    """Four equal layers with their own constants. Some layers' results are outputs, some not."""
    layers = [g.input("x", F32, SQUARE)]
    for _ in range(4):
        layers.append(block(g, layers[-1]))
    g.output(
        layers[4],
        *{"last": [], "first": layers[1:2], "middle": layers[3:4], "all": layers[1:4]}[visible],
    )
    g.pin(outline=True, inplace=inplace)
    g.check(SharedGraphs("OUT-6", at_least=1, needs=SWITCH), PlanIsTight("PLAN-3"))


UNLIKE = [("Sigmoid", "Tanh"), ("Relu", "Abs"), ("Softmax", "LogSoftmax"), ("Add", "Mul")]


@case("outlining/callers", rule="OUT-1", ops={"_".join(ops).lower(): ops for ops in UNLIKE})
def callers(g: CaseBuilder, ops: tuple[str, str]) -> None:
    """An engine with no switch for it may still share kernels, and must share only equal ones."""
    h = g.input("x", F32, SQUARE)
    for op in ops * 2:
        h = g.op(op, mixed(g, h), *([numbers(g, SQUARE)] if op in ("Add", "Mul") else []))
    g.output(h)
    g.pin(outline=True, outline_threshold=0.0)
    g.check(CallersAreAlike("OUT-7", ops=ops))


@case("outlining/switch", rule="OUT-1", block=BLOCKS, outline=[False, True])
def switch(g: CaseBuilder, block: Unary, outline: bool) -> None:
    """Off leaves one graph whatever the threshold, and on costs no memory."""
    h = g.input("x", F32, SQUARE)
    for _ in range(3):
        h = block(g, h)
    g.output(h)
    g.pin(outline=outline, outline_threshold=0.0)
    if outline:
        g.check(PeakFalls("OUT-11", changes={"outline": False}, ratio=1.0))
    else:
        g.check(Graphs("OUT-5", exactly=1, needs=SWITCH))


# Two ways to wire the same three ops to the operands (a, b). The first op's result is `m`.
Wiring = Callable[[CaseBuilder, Ref, Ref], Sequence[Ref]]


def _wired(second: str, third: str, escapes: str = "") -> Wiring:
    def build(g: CaseBuilder, a: Ref, b: Ref) -> list[Ref]:
        values = {"a": a, "b": b}
        values["m"] = g.MatMul(a, b)
        values["s"] = g.Sub(*(values[name] for name in second))
        return [g.MatMul(*(values[name] for name in third)), *(values[name] for name in escapes)]

    return build


_USUAL = _wired("ma", "sb")
WIRINGS: dict[str, Wiring] = {
    "inner_operands_swapped": _wired("am", "sb"),
    "other_outside_operand": _wired("mb", "sb"),
    "outside_operands_crossed": _wired("mb", "sa"),
    "inner_for_outside": _wired("ma", "sm"),
    "inner_twice": _wired("ma", "ss"),
    "first_result_escapes": _wired("ma", "sb", "m"),
    "second_result_escapes": _wired("ma", "sb", "s"),
    "one_value_for_both_operands": lambda g, a, b: _USUAL(g, a, a),
    "constant_for_an_operand": lambda g, a, b: _USUAL(g, a, numbers(g, SQUARE)),
    "view_for_an_operand": lambda g, a, b: _USUAL(g, g.Transpose(a), b),
}


@case("outlining/wiring", rule="OUT-2", odd=WIRINGS, position=[0, 1, 2], inplace=[False, True])
def wiring(g: CaseBuilder, odd: Wiring, position: int, inplace: bool) -> None:
    """Three runs have the same ops in the same order, but one of them is wired differently."""
    h = g.input("x", F32, SQUARE)
    escaped: list[Ref] = []
    for index in range(3):
        operand = g.input(f"y{index}", F32, SQUARE)
        h, *others = (odd if index == position else _USUAL)(g, g.Sin(h), operand)
        escaped += others
    g.output(g.Sum(h, *escaped))
    g.pin(outline=True, inplace=inplace, outline_trim=False)


@case("outlining/operand-needed-at-one-site", rule="OUT-1", site=[0, 1, 2], exposed=EXPOSED)
def operand_needed_at_one_site(g: CaseBuilder, site: int, exposed: bool) -> None:
    """The shared graph may overwrite its operand at two of its sites, but not at the third."""
    operands = [temporary(g)]
    for _ in range(3):
        operands.append(mixed(g, g.Sigmoid(operands[-1])))
    g.output(g.Sub(operands[-1], operands[site]))
    expose(g, exposed, operands[site])
    g.pin(outline=True, inplace=True, outline_trim=False)


LATE_READS: dict[str, Callable[[CaseBuilder, Ref, Ref], Ref]] = {
    "direct": lambda g, h, written: g.MatMul(written, h),
    "through_a_view": lambda g, h, written: g.MatMul(written, g.Transpose(h)),
    "after_other_work": lambda g, h, written: g.Sub(mixed(g, written), h),
}


@case("outlining/needed-inside-a-call", rule="OUT-1", read=LATE_READS, op=["Sigmoid", "Neg"])
def needed_inside_a_call(g: CaseBuilder, read: Callable[..., Ref], op: str) -> None:
    """A writer and a later reader of one value are in the same call, whose order is fixed."""
    h = g.input("x", F32, SQUARE)
    for _ in range(3):
        inner = mixed(g, h)
        h = read(g, inner, g.op(op, inner))
    g.output(h)
    g.pin(outline=True, outline_threshold=0.0, outline_trim=False, inplace=True)


@case("outlining/interleaved", rule="OUT-1", inplace=[False, True], exposed=EXPOSED)
def interleaved(g: CaseBuilder, inplace: bool, exposed: bool) -> None:
    """A node lies on a path out of a block and back in, so the block cannot be one call."""
    h = temporary(g)
    for detour in ("Sin", "Cos", "Tanh"):
        start = mixed(g, h)
        h = g.Sub(g.MatMul(start, g.op(detour, start)), start)
    g.output(h)
    expose(g, exposed, start)
    g.pin(outline=True, outline_threshold=0.0, inplace=inplace)


@case("outlining/boundary", rule="OUT-1", hint=["outline_tag", "device"], same=[False, True])
def boundary(g: CaseBuilder, hint: str, same: bool) -> None:
    """Equal MatMuls share a graph only if their tags and devices are equal too."""
    first = temporary(g)
    second = mixed(g, first)
    for value, label in ((first, 0), (second, 0 if same else 1)):
        g.hint(value, **{hint: label if hint == "device" else f"tag{label}"})
    g.output(second)
    g.pin(outline=True)
    needs = (*SWITCH, Capability.DEVICES if hint == "device" else Capability.OUTLINE_THRESHOLD)
    pair = (first.node, second.node)
    g.check(Share("OUT-9" if same else "OUT-8", nodes=pair, expected=same, needs=needs))


@case("outlining/inside-a-loop", rule="OUT-1", inplace=[False, True])
def inside_a_loop(g: CaseBuilder, inplace: bool) -> None:
    """Equal blocks stand before, inside and after a loop. Those inside read outer values."""
    h = temporary(g)

    def layers(b: CaseBuilder, x: Ref) -> list[Ref]:
        for _ in range(2):
            x = b.Tanh(b.Add(mixed(b, x), h))
        return [x]

    g.output(*layers(g, loop(g, 2, layers(g, h), layers)[0]))
    g.pin(outline=True, inplace=inplace)
    g.check(SharedGraphs("OUT-6", at_least=1, needs=SWITCH))
