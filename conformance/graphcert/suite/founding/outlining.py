"""F6."""

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import case
from graphcert.checks.calls import Graphs
from graphcert.checks.values import Equals
from graphcert.interface import Capability
from graphcert.suite._parts import F32, cut


@case("founding/f6-repeated-slices", rule="OUT-1", outline=[False, True], inplace=[False, True])
def f6(g: CaseBuilder, outline: bool, inplace: bool) -> None:
    """Paired Slices view one element. A Scale that overwrites it too early spoils the sum."""
    x = g.input("x", F32, [7], values=list(range(1, 8)))
    starts = (0, 0, 2, 2, 4, 4, 6)
    terms = [g.Scale(cut(g, x, 0, start, start + 1), i + 1) for i, start in enumerate(starts)]
    g.output(g.Sum(*terms, out="total"))
    g.pin(outline=outline, outline_threshold=0.0, inplace=inplace, merge_duplicates=True)
    g.check(
        Equals("OUT-1", anchor="total", values=[128.0]),
        Graphs("OUT-10", exactly=4)
        if outline
        else Graphs("OUT-5", exactly=1, needs=(Capability.OUTLINE,)),
    )
