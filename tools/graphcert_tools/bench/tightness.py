"""The reference's peak against the proven optimum, and its arena against its peak.

Optima come from the kit's exact search or from a closed form. Nothing is done in place, so the
order alone decides the peak.
"""

import random
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

import graphcert_ref
from graphcert.analysis.facts import facts_of
from graphcert.analysis.liveness import peak_bytes
from graphcert.analysis.optimum import Problem, least_peak
from graphcert.cases.builder import ALL_OFF
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.interface import Request

_WIDTH = 16
_ROW = 4 * _WIDTH
"""Every tensor is some rows of float32, so its size is a number of these."""


class Tightness(NamedTuple):
    graphs: int
    share_optimal: float
    worst_peak_ratio: float
    """Peak over the proven optimum."""
    worst_arena_ratio: float
    """Arena over peak."""


def measure(
    small_graphs: int = 1000, sizes: tuple[int, ...] = (200, 1000, 5000)
) -> dict[str, Tightness]:
    """By family. `sizes` are the rough numbers of steps of the large graphs."""
    rng = random.Random(0)
    results = {"small random graphs": _summary(_built(_small, rng, [25] * small_graphs))}
    for name, family in _FAMILIES.items():
        results[name] = _summary(_built(family, rng, list(sizes)))
    return results


Family = Callable[[GraphBuilder, random.Random, int], int]
"""Builds a graph of about so many steps, listed in a poor order, and returns its least peak."""


def _built(family: Family, rng: random.Random, sizes: list[int]) -> Iterator[tuple[float, float]]:
    for steps in sizes:
        g = GraphBuilder()
        optimum = family(g, rng, steps)
        plan = graphcert_ref.compile(g.model(), Request(**ALL_OFF)).plan()
        peak = peak_bytes(facts_of(plan))
        ends = (
            b.arena_offset + b.size for b in plan.buffers.values() if b.arena_offset is not None
        )
        yield peak / optimum, max(ends) / peak


def _summary(ratios: Iterator[tuple[float, float]]) -> Tightness:
    peaks, arenas = zip(*ratios, strict=True)
    assert min(peaks) >= 1, "a peak is below its proven optimum"
    return Tightness(len(peaks), peaks.count(1) / len(peaks), max(peaks), max(arenas))


def _input(g: GraphBuilder, rows: int) -> Ref:
    return g.parameter("x", np.float32, [rows, _WIDTH])


def _resized(g: GraphBuilder, x: Ref, rows: int) -> Ref:
    result: Ref = g.MatMul(g.const(np.ones((rows, x.shape[0]), np.float32)), x)
    return result


def _block(g: GraphBuilder, rng: random.Random, x: Ref, steps: int) -> Ref:
    """Random steps, all leading to one result of one row."""
    values, unread = [x], {x: None}
    window = rng.choice([3, 6, steps])
    for _ in range(steps - 2):
        recent = values[-window:]
        operands = rng.sample(recent, min(rng.choice([1, 1, 2, 2, 3]), len(recent)))
        if len(operands) == 1 or sum(value.shape[0] for value in operands) > 48:
            operands = operands[:1]
            values.append(_resized(g, operands[0], rng.choice([1, 1, 2, 4, 8, 16, 32])))
        else:
            values.append(g.Concat(*operands, axis=0))
        for value in operands:
            unread.pop(value, None)
        unread[values[-1]] = None
    large = [value for value in unread if value.shape[0] > 2]
    rest = [value for value in unread if value not in large]
    return _resized(g, g.Concat(*rest, *(_resized(g, v, 1) for v in large), axis=0), 1)


def _small(g: GraphBuilder, rng: random.Random, steps: int) -> int:
    g.output(_block(g, rng, _input(g, 1), rng.randint(6, steps - 3)))
    return least_peak(Problem.of_model(g.model(), g.outputs))


def _blocks_in_series(g: GraphBuilder, rng: random.Random, steps: int) -> int:
    """One tensor joins each block to the next, so the worst block decides."""
    x, optimum = _input(g, 1), 0
    while len(g.nodes) < steps:
        seed = rng.random()
        alone = GraphBuilder()
        alone.output(_block(alone, random.Random(seed), _input(alone, 1), 16))
        optimum = max(optimum, least_peak(Problem.of_model(alone.model(), alone.outputs)))
        x = _block(g, random.Random(seed), x, 16)
    g.output(x)
    return optimum


def _fold(g: GraphBuilder, rng: random.Random, steps: int) -> int:
    """The input, the total so far, one term and the next total."""
    x = _input(g, 8)
    total, *terms = [g.Scale(x, factor) for factor in range(2, steps // 2)]
    for term in terms:
        total = g.Add(total, term)
    g.output(total)
    return 4 * 8 * _ROW


def _uneven_tree(g: GraphBuilder, rng: random.Random, steps: int) -> int:
    """Sethi and Ullman's numbers, with room for each result."""
    seed = g.parameter("x", np.float32, [1, _WIDTH])
    trees = [(_resized(g, seed, 8), 1) for _ in range(steps // 2)]
    while len(trees) > 1:
        (a, needs), (b, other) = (trees.pop(rng.randrange(len(trees))) for _ in range(2))
        trees.append((g.Add(a, b), max(3, needs + (needs == other), other)))
    g.output(trees[0][0], seed)
    return (8 * trees[0][1] + 1) * _ROW


def _side_branches(g: GraphBuilder, rng: random.Random, steps: int) -> int:
    """Each link of a chain feeds a side branch; their small results are summed at the end."""
    links = [_input(g, 64)]
    for _ in range(steps // 4):
        links.append(g.Neg(links[-1]))
    wide = [g.Abs(link) for link in links]
    total, *terms = [_resized(g, value, 1) for value in wide]
    for term in terms:
        total = g.Add(total, term)
    g.output(total)
    return (2 * 64 + 2) * _ROW


def _hills(g: GraphBuilder, rng: random.Random, steps: int) -> int:
    """Branches swell and shrink. It is best to take first those that shrink the most."""
    x = _input(g, 1)
    shapes = [(rng.randint(50, 6 * steps), rng.randint(1, 3)) for _ in range(steps // 2)]
    tall = [g.Expand(x, [hill, _WIDTH]) for hill, _ in shapes]
    ends = [g.Slice(t, [0], [valley], [0]) for t, (_, valley) in zip(tall, shapes, strict=True)]
    g.output(*ends, x)
    shapes.sort(reverse=True)
    held = accumulate(valley for _, valley in shapes)
    return (1 + max(hill + rows for (hill, _), rows in zip(shapes, held, strict=True))) * _ROW


_FAMILIES: dict[str, Family] = {
    "fold": _fold,
    "uneven tree": _uneven_tree,
    "side branches": _side_branches,
    "hills": _hills,
    "random blocks in series": _blocks_in_series,
}
