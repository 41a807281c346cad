"""The order's peak beside the proven least."""

from collections.abc import Callable

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import case
from graphcert.checks.order import OpsInOrder, OrderIsLegal, SamePlanTwice
from graphcert.suite._parts import ALL_ON, EXPOSED, F32, expose, mixed
from graphcert.suite.scheduling import shapes
from graphcert.suite.scheduling.shapes import SHAPES, Shape, folded, relist, row


def _scored(g: CaseBuilder, within: float, least: int | None = None) -> None:
    g.pin()
    g.check(OrderIsLegal("SCH-1", least=least), OrderIsLegal("SCH-8", least=least, within=within))


@case(
    "scheduling/regular",
    rule="SCH-1",
    shape=SHAPES,
    listed=["by_level", "last_first"],
    exposed=EXPOSED,
)
def regular(g: CaseBuilder, shape: Shape, listed: str, exposed: bool) -> None:
    """Some legal orders of this graph need far more memory than others."""
    expose(g, exposed, *shape(g))
    relist(g, listed)
    _scored(g, within=1.0)


@case("scheduling/irregular", rule="SCH-1", steps=[12, 18, 24], reach=[3, 6, 24], spread=[4, 64])
def irregular(g: CaseBuilder, steps: int, reach: int, spread: int) -> None:
    """A drawn graph. Operands come from up to `reach` steps back, and widths vary by `spread`."""
    rng = np.random.default_rng([steps, reach, spread])
    values = [row(g, 4)]
    unread = set()
    while len(values) < steps:
        a, b = (values[-rng.integers(1, min(reach, len(values)) + 1)] for _ in range(2))
        if rng.random() < 0.3 and a != b:
            values.append(g.Concat(a, b, axis=1))
            unread.discard(b)
        else:
            values.append(mixed(g, a, int(spread ** rng.random())))
        unread = unread - {a} | {values[-1]}
    g.output(g.Concat(*(value for value in values if value in unread), axis=1))
    _scored(g, within=1.1)


# Each graph, and its least peak in float32 elements. A test confirms the forms at small sizes.
CLOSED_FORMS: dict[str, tuple[Callable[[CaseBuilder, int], object], int, Callable[[int], int]]] = {
    # The input, the running result, one branch and their difference.
    "fan": (shapes.fan, 110, lambda count: 4 * 8),
    # The input, the running result, one wide value and its reduction.
    "bulges": (shapes.bulges, 70, lambda count: 2 + 1 + 32 + 1),
    # Two links of the chain, and the running result.
    "late_readers": (shapes.late_readers, 70, lambda count: 2 * 16 + 1),
    # One value for each level, one more for the step under way, and the result of that step.
    "tree": (shapes.tree, 7, lambda depth: 16 * (depth + 2)),
}


@case("scheduling/large", rule="SCH-1", form=CLOSED_FORMS)
def large(
    g: CaseBuilder, form: tuple[Callable[[CaseBuilder, int], object], int, Callable[[int], int]]
) -> None:
    """Over 200 steps, listed in a wasteful order: too many for a scheduler to try them all."""
    build, size, least = form
    build(g, size)
    _scored(g, within=1.0, least=4 * least(size))


@case("scheduling/scales-and-adds", rule="SCH-1")
def scales_and_adds(g: CaseBuilder) -> None:
    """Fifty Scales are listed first, but each should run just before the Add that reads it."""
    x = g.input("x", F32, (8, 8))
    total, *scales = (g.Scale(x, factor) for factor in range(50))
    for scaled in scales:
        total = g.Add(total, scaled)
    g.output(total)
    g.pin()
    g.check(OpsInOrder("SCH-9", ops=("Scale", *("Scale", "Add") * 49)))


@case("scheduling/below-the-peak", rule="SCH-1", listed=["as_written", "last_first"])
def below_the_peak(g: CaseBuilder, listed: str) -> None:
    """The first steps set the peak whatever follows, so only summed liveness orders the rest."""
    h = mixed(g, mixed(g, row(g, 2), 200), 4)
    wide = [mixed(g, h, 16) for _ in range(2)]
    g.output(folded(g, [g.ReduceMax(value, [1]) for value in wide]))
    relist(g, listed)
    g.pin()
    g.check(OpsInOrder("SCH-9", ops=("MatMul", "MatMul", *("MatMul", "ReduceMax") * 2, "Sub")))


@case("scheduling/with-all-passes", rule="SCH-1", shape=SHAPES)
def with_all_passes(g: CaseBuilder, shape: Shape) -> None:
    """Equal branches leave many ties, and every pass must break them the same way each time."""
    shape(g)
    g.pin(**ALL_ON)
    g.check(OrderIsLegal("SCH-1"), SamePlanTwice("SCH-10"))
