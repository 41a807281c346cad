"""F2 and F3."""

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.inplace import InPlace, KeepsItsName
from graphcert.checks.placement import Placed
from graphcert.checks.steps import Steps
from graphcert.checks.values import Equals
from graphcert.interface import Capability
from graphcert.suite._parts import F32, names

INPLACE = (Capability.INPLACE,)


def _three_relus(g: CaseBuilder, training: bool) -> list[Ref]:
    """With no weights the backward pass is pruned, so the inference form is the same program."""
    h0 = g.Relu(g.input("x", F32, [1]), name="allymacky", out="h0")
    h1 = g.Relu(h0, name="zipperzoo", out="h1")
    out = g.Relu(h1, out="out")
    if training:
        g.train(g.L1(out, 0.1, name="L1"))
        g.anchor(out)
    else:
        g.output(out)
    g.hint(h0, inplace_priority=1e8)
    g.run({"x": [-1.5]})
    g.run({"x": [2.5]})
    g.check(Equals("INP-1", anchor="out", values=0.0))
    return [h0, h1, out]


@case("founding/f2-inplace-off", rule="INP-1", training={"training": True, "inference": False})
def f2(g: CaseBuilder, training: bool) -> None:
    """With in-place off no Relu is in place, whatever its priority."""
    relus = _three_relus(g, training)
    g.pin(inplace=False)
    g.check(
        InPlace("INP-6", nodes=names(relus), exactly=0, needs=INPLACE),
        Steps("INP-11", op="Relu", exactly=3),
    )


@case("founding/f3-inplace-on", rule="INP-1", training={"training": True, "inference": False})
def f3(g: CaseBuilder, training: bool) -> None:
    """All three Relus go in place, and keep their names, their results' names and their devices."""
    h0, h1, _ = relus = _three_relus(g, training)
    devices = dict(zip(names(relus), (16, 127, 4), strict=True))
    for node, device in (devices | ({"L1": 4} if training else {})).items():
        g.hint(node, device=device)
    g.hint(h1, inplace_priority=1e7)
    g.pin(inplace=True)
    as_written = (*INPLACE, Capability.PATTERNS, Capability.DEVICES)
    g.check(
        InPlace("INP-7", nodes=names(relus), at_least=1, needs=as_written),
        InPlace("INP-11", nodes=names(relus), exactly=3),
        Steps("INP-11", op="Relu", exactly=3),
        KeepsItsName("INP-9", node=h0.node, value="h0", needs=as_written),
        KeepsItsName("INP-9", node=h1.node, value="h1", needs=as_written),
        Placed("INP-9", places=devices, needs=as_written),
    )
