"""Graphs on which the order matters to the peak.

Every value is one row of some width.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from onnx import NodeProto

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.suite._parts import F32, by_name, mixed

Shape = Callable[[CaseBuilder], Sequence[Ref]]
"""Sets the outputs, and returns inner values that may be exposed too."""


def row(g: CaseBuilder, width: int, name: str = "x") -> Ref:
    return g.input(name, F32, (1, width))


def folded(g: CaseBuilder, values: Sequence[Ref]) -> Ref:
    return reduce(g.Sub, values)


def fan(g: CaseBuilder, count: int = 8) -> Sequence[Ref]:
    """Each branch should be added in as soon as it is made."""
    x = row(g, 8)
    branches = [mixed(g, x) for _ in range(count)]
    g.output(folded(g, branches))
    return branches[1:2]


def bulges(g: CaseBuilder, count: int = 5) -> Sequence[Ref]:
    """Each branch swells and shrinks again, so only one should be under way at a time."""
    x = row(g, 2)
    wide = [mixed(g, x, 32) for _ in range(count)]
    g.output(folded(g, [g.ReduceMax(value, [1]) for value in wide]))
    return wide[2:3]


def late_readers(g: CaseBuilder, count: int = 7) -> Sequence[Ref]:
    """Each value of a chain also feeds a reduction, which should run early and free it."""
    chain = [row(g, 16)]
    for _ in range(count):
        chain.append(g.Sin(chain[-1]))
    g.output(chain[-1], folded(g, [g.ReduceMax(value, [1]) for value in chain[1:-1]]))
    return chain[2:3]


def tree(g: CaseBuilder, depth: int = 3) -> Sequence[Ref]:
    """Level by level needs all the leaves at once. Depth first needs one for each level."""
    x = row(g, 1)
    level = leaves = [mixed(g, x, 16) for _ in range(2**depth)]
    while len(level) > 1:
        level = [g.Sub(a, b) for a, b in zip(level[::2], level[1::2], strict=True)]
    g.output(*level)
    return leaves[-1:]


def _branches(g: CaseBuilder, widths: Sequence[Sequence[int]]) -> Sequence[Ref]:
    x = row(g, 2)
    ends = [reduce(lambda h, width: mixed(g, h, width), path, x) for path in widths]
    g.output(g.Concat(*ends, axis=1))
    return ends[:1]


def _hardest_first(g: CaseBuilder) -> Sequence[Ref]:
    """The branch with the highest hill and the smallest result should go first."""
    return _branches(g, [(12, 10), (20, 8), (60, 1), (40, 4)])


def _valleys(g: CaseBuilder) -> Sequence[Ref]:
    """Each branch has two hills, and should wait in the valley between them."""
    return _branches(g, [(50, 1, 24, 12), (48, 2, 22, 12), (46, 1, 20, 12)])


def _greedy_trap(g: CaseBuilder) -> Sequence[Ref]:
    """The cheapest next step starts a branch that then lies in the way of the other."""
    return _branches(g, [(6, 9, 12), (40, 30, 1)])


def _large_input(g: CaseBuilder) -> Sequence[Ref]:
    """All the readers of the input should run before any branch goes on."""
    x = row(g, 48)
    narrow = [mixed(g, x, 2) for _ in range(3)]
    g.output(folded(g, [g.ReduceMax(mixed(g, value, 40), [1]) for value in narrow]))
    return narrow[:1]


def _large_output(g: CaseBuilder) -> Sequence[Ref]:
    """An output stays to the end, so it should be made last."""
    x = row(g, 2)
    g.output(mixed(g, x, 40))
    hill = mixed(g, x, 50)
    g.output(g.ReduceMax(g.Sin(hill), [1]))
    return [hill]


def _skips(g: CaseBuilder) -> Sequence[Ref]:
    """Each skip connection can be narrowed at once or widened late."""
    down = [row(g, 32)]
    for width in (16, 8, 4):
        down.append(mixed(g, down[-1], width))
    h = down.pop()
    for skip, width in zip(down[::-1], (24, 6, 2), strict=True):
        h = g.Sub(mixed(g, h, width), mixed(g, skip, width))
    g.output(h)
    return down[1:2]


def _grid(g: CaseBuilder) -> Sequence[Ref]:
    """Sweeping along the short side keeps fewer cells live."""
    x = row(g, 8)
    cells: dict[tuple[int, int], Ref] = {}
    for i, j in np.ndindex(3, 6):
        before = [cells[at] for at in ((i - 1, j), (i, j - 1)) if at in cells] or [x]
        cells[i, j] = g.Sub(*before) if len(before) == 2 else mixed(g, before[0])
    g.output(cells[2, 5])
    return [cells[1, 1]]


def _several_results(g: CaseBuilder) -> Sequence[Ref]:
    """A Split makes parts of unlike size at once, and the largest should be used first."""
    parts = g.Split(mixed(g, row(g, 2), 42), [2, 32, 8], axis=1, out=3)
    g.output(folded(g, [g.ReduceMax(mixed(g, part, 30), [1]) for part in parts]))
    return list(parts[:1])


def _other_widths(g: CaseBuilder) -> Sequence[Ref]:
    """Counted in elements, the masks are the larger; counted in bytes, the products are."""
    x = row(g, 30)
    masks = [g.Greater(x, limit) for limit in (-0.1, 0.1)]
    small = mixed(g, x, 1)
    hill = g.ReduceMax(mixed(g, small, 40), [1])
    g.output(g.Where(g.Xor(*masks), hill, small))
    return [small]


SHAPES: dict[str, Shape] = by_name(
    fan,
    bulges,
    late_readers,
    tree,
    _hardest_first,
    _valleys,
    _greedy_trap,
    _large_input,
    _large_output,
    _skips,
    _grid,
    _several_results,
    _other_widths,
)


def relist(g: CaseBuilder, how: str) -> None:
    """List the same nodes in another legal order, so that no backend is right by copying ours."""
    waiting: list[NodeProto] = g.nodes[:]
    unmade = {name for node in waiting for name in node.output}
    g.nodes.clear()
    while waiting:
        ready = [node for node in waiting if unmade.isdisjoint(node.input)]
        for node in {"as_written": ready[:1], "by_level": ready, "last_first": ready[-1:]}[how]:
            g.nodes.append(node)
            waiting.remove(node)
            unmade -= set(node.output)
