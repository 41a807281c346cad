"""That the in-place switch is obeyed, and that dead buffers are given back."""

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import case
from graphcert.checks.inplace import InPlace
from graphcert.checks.memory import FootprintAtMost, PeakAtMost
from graphcert.checks.plan import PlanIsTight
from graphcert.interface import Capability
from graphcert.suite._parts import F32, Unary, mixed, names, temporary
from graphcert.suite.inplace.tables import VIEWS, WRITERS

SWITCH = (Capability.INPLACE,)
ELEMENTWISE = ("relu", "sigmoid", "tanh", "exp", "neg", "clip", "leaky_relu", "scale")
BINARY = ("add_left", "mul_right", "sub_right", "div_left")


@case("inplace/switch", rule="INP-1", inplace=[False, True], length=[2, 6])
def switch(g: CaseBuilder, inplace: bool, length: int) -> None:
    """Between two MatMuls, a chain of the commonest elementwise ops has every chance."""
    chain = [temporary(g)]
    for name in ("add_left", "relu", "mul_right", "add_left", "relu", "mul_right")[:length]:
        chain.append(WRITERS[name](g, chain[-1]))
    g.output(mixed(g, chain[-1]))
    g.pin(inplace=inplace)
    nodes = names(chain[1:])
    if inplace:
        g.check(InPlace("INP-7", nodes=nodes, at_least=1, needs=SWITCH))
        g.check(InPlace("INP-11", nodes=nodes, exactly=length))
    else:
        g.check(InPlace("INP-6", nodes=nodes, exactly=0, needs=SWITCH))


@case(
    "inplace/last-reader",
    rule="INP-1",
    write={n: WRITERS[n] for n in ELEMENTWISE + BINARY},
    inplace=[False, True],
)
def last_reader(g: CaseBuilder, write: Unary, inplace: bool) -> None:
    """Here overwriting is safe, so the op's in-place kernel is the one that runs."""
    written = write(g, temporary(g))
    g.output(mixed(g, written))
    g.pin(inplace=inplace)
    rule = "INP-11" if inplace else "INP-6"
    g.check(InPlace(rule, nodes=names([written]), exactly=int(inplace), needs=SWITCH))


_PLAIN_VIEWS = (
    "identity",
    "reshape",
    "flatten",
    "unsqueeze",
    "transpose",
    "rows",
    "columns",
    "strided",
    "reversed",
)


@case(
    "inplace/last-reader-of-view", rule="INP-2", view={name: VIEWS[name] for name in _PLAIN_VIEWS}
)
def last_reader_of_view(g: CaseBuilder, view: Unary) -> None:
    """Overwriting is safe, so the kernel has to write through the view's offset and strides."""
    seen = view(g, temporary(g))
    written = g.Sigmoid(seen)
    g.output(mixed(g, written))
    g.pin(inplace=True)
    g.check(InPlace("INP-11", nodes=names([seen, written]), exactly=2))


@case("inplace/dead-buffers", rule="INP-1", op=["MatMul", "Softmax", "Conv"], inplace=[False, True])
def dead_buffers(g: CaseBuilder, op: str, inplace: bool) -> None:
    """A chain of 24 ops needs a few buffers at a time, not one each."""
    h = g.input("x", F32, (1, 16, 8, 8))
    size = 4 * 16 * 8 * 8
    for _ in range(24):
        if op == "Conv":
            h = g.Conv(h, g.filled(f"w{len(g.nodes)}", F32, (16, 1, 1, 1)), group=16)
        else:
            h = mixed(g, h) if op == "MatMul" else g.Softmax(h, axis=-1 - len(g.nodes) % 2)
    g.output(h)
    g.pin(inplace=inplace)
    g.check(FootprintAtMost("INP-8", limit=12 * size), PlanIsTight("PLAN-3"))
    if op == "MatMul":
        g.check(PeakAtMost("INP-11", limit=2 * size))


@case("inplace/mixed-sizes", rule="INP-1", dtype=["int8", "float16", "float64"])
def mixed_sizes(g: CaseBuilder, dtype: str) -> None:
    """Buffers of odd sizes and staggered lifetimes, for an allocator that splits and joins gaps."""
    x = g.input("x", dtype, [23])
    parts = [g.Neg(g.Slice(x, [0], [size])) for size in (7, 1, 13, 3, 23, 5)]
    for first, second in ((0, 3), (1, 4), (6, 2), (5, 7), (8, 9)):
        parts.append(g.Abs(g.Concat(parts[second], g.Neg(parts[first]), axis=0)))
        parts[-1] = g.Sub(parts[-1], g.Slice(parts[first], [0], [1]))
    g.output(parts[-1], parts[1])
    g.pin()
    g.check(PlanIsTight("PLAN-3"))
