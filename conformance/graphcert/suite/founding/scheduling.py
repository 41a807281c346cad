"""F5."""

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import uniform
from graphcert.cases.registry import case
from graphcert.checks.order import ReadersAreNear, UpdatesFollowReads
from graphcert.checks.steps import Steps
from graphcert.suite._parts import F32


@case("founding/f5-transposes-near-readers", rule="SCH-5")
def f5(g: CaseBuilder) -> None:
    """Left alone, the transpose of a weight could run first of all and stay live throughout."""
    shapes = {"A": (20, 8, 16), "B": (20, 16, 24), "C": (20, 24, 32)}
    a, b, c = (g.weight(name, F32, shape, uniform(-4, 4)) for name, shape in shapes.items())
    g.train(g.L1(g.MatMul(g.MatMul(a, b, out="D"), c, out="E"), 0.1))
    g.anchor(b)
    g.pin(patterns=None)
    g.check(
        UpdatesFollowReads("SCH-5"),
        ReadersAreNear("SCH-9", ops=("Reshape", "Transpose"), within=2, pairs=4),
        Steps("SCH-9", op="Transpose", exactly=4),
        Steps("SCH-9", op="MatMul", exactly=6),
    )
