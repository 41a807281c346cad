"""The order as the process's own memory shows it."""

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import case
from graphcert.suite._large import WIDTH, column_sums, large, measure
from graphcert.suite._parts import mixed
from graphcert.suite.scheduling.shapes import folded


@case("scheduling/measured", shape=["late_readers", "bulges"])
def wasteful_listing(g: CaseBuilder, shape: str) -> None:
    """Run as listed, eight large values are live at once."""
    values = [large(g)]
    for _ in range(7):
        values.append(
            mixed(g, values[-1]) if shape == "late_readers" else mixed(g, g.inputs[0], WIDTH)
        )
    g.output(folded(g, [column_sums(g, value) for value in values]))
    g.pin()
    least = 2 if shape == "late_readers" else 1
    measure(g, least=least, values=8)
