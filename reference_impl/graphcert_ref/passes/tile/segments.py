"""Chooses the stretches of the schedule to tile, and into how many tiles."""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import combinations
from math import inf
from typing import NamedTuple

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Graph, Layout, Node, Value
from graphcert_ref.passes.recompute.costs import OPERATIONS_PER_BYTE, as_view
from graphcert_ref.passes.tile.axes import Cut, batch_of, cuts_of

_MOST_BOUNDARIES = 40
_MOST_TILES = 16
_OPERATIONS_PER_NODE = 3e5
"""What starting one more kernel costs."""


class Segment(NamedTuple):
    start: int
    stop: int
    tiles: int
    peak: float
    cost: float
    """What tiling adds: partial sums to add up, and weights to read again for every tile."""


class Tiling(NamedTuple):
    segments: tuple[Segment, ...] = ()
    peak: float = 0.0
    cost: float = 0.0

    def then(self, segment: Segment) -> "Tiling":
        tiled = (segment,) * (segment.tiles > 1)
        return Tiling(self.segments + tiled, max(self.peak, segment.peak), self.cost + segment.cost)


class Options:
    """Estimates for the graph in its present order. They allow for views, and for overwrites."""

    def __init__(self, graph: Graph) -> None:
        self.cuts = cuts = cuts_of(graph)
        self._length = len(graph.nodes)
        self._first, self._last, self._size, *flags = _lifetimes(graph, cuts)
        self._sliced, self._summed, self._reuses = (row.astype(bool) for row in flags)
        self._barriers = _barriers(graph, cuts)
        self._overhead = np.cumsum([0, *(_overhead(node, cuts.get(node)) for node in graph.nodes)])
        batch = batch_of(graph)
        self._counts = [n for n in range(2, _MOST_TILES + 1) if batch % n == 0]
        self._segments = [
            segment
            for ends in combinations(self._boundaries(), 2)
            for segment in self._between(*ends)
        ]

    def cheapest(self, target: float) -> Tiling | None:
        """The cheapest whose estimated peak is at most `target`."""
        best = {0: Tiling()}
        for segment in self._segments:
            if segment.peak <= target and segment.start in best:
                longer = best[segment.start].then(segment)
                if longer.cost < best.get(segment.stop, Tiling(cost=inf)).cost:
                    best[segment.stop] = longer
        return best.get(self._length)

    def lowest_peak(self) -> float:
        peaks = sorted({segment.peak for segment in self._segments})
        return peaks[bisect_left(peaks, True, key=lambda peak: self.cheapest(peak) is not None)]

    def _boundaries(self) -> list[int]:
        """The points of the schedule that fewest bytes cross, spread over its length."""
        crossing = _profile(self._first + 1, self._last, self._size, self._length + 1)
        parts = np.array_split(np.arange(1, self._length), _MOST_BOUNDARIES)
        inner = [int(part[crossing[part].argmin()]) for part in parts if len(part)]
        return [0, *inner, self._length]

    def _between(self, start: int, stop: int) -> list[Segment]:
        first, last, length = self._first, self._last, stop - start
        present = (first < stop) & (last >= start)

        def highest(chosen: Array, sizes: Array) -> float:
            # A result that overwrites its operand is first counted one step later.
            begins = np.maximum(first + self._reuses, start)[chosen] - start
            ends = np.minimum(last[chosen], stop - 1) - start
            return float(_profile(begins, ends, sizes[chosen], length).max())

        found = [Segment(start, stop, 1, highest(present, self._size), 0.0)]
        overhead = float(self._overhead[stop] - self._overhead[start])
        if overhead and self._barriers[start:stop].max() < start:
            made = present & (first >= start)
            # All tiles need what crosses an end, and the sums that they add to.
            held = present & (~made | (last >= stop) | self._summed)
            largest_sum = self._size[made & self._summed].max(initial=0)
            for tiles in self._counts:
                sizes = np.where(self._sliced, self._size / tiles, self._size)
                passing = highest(made & ~held, sizes) + largest_sum
                peak = float(self._size[held].sum() + passing)
                found.append(Segment(start, stop, tiles, peak, overhead * (tiles - 1)))
        return found


def _profile(first: Array, last: Array, sizes: Array, length: int) -> Array:
    changes = np.bincount(first, sizes, length + 2) - np.bincount(last + 1, sizes, length + 2)
    return changes.cumsum()[:length]


def _lifetimes(graph: Graph, cuts: Mapping[Node, Cut]) -> Array:
    """Each buffer's first and last step, size, and whether it is sliced, summed or reused."""
    rows: dict[Value, list[int]] = {
        value: [-1, -1, value.nbytes, 0, 0, 0] for value in graph.inputs
    }
    owners, layouts = dict(rows), dict[Value, Layout]()
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    for step, node in enumerate(graph.nodes):
        for value in node.inputs:
            if value in owners:
                owners[value][1] = step
        if layout := as_view(node, layouts):
            layouts[node.output] = layout
            if node.inputs[0] in owners:
                owners[node.output] = owners[node.inputs[0]]
        elif not node.op.updates():
            spent = (node.inputs[at] for at in node.op.overwritable(node))
            reuses = any(value in rows and last_reader[value] is node for value in spent)
            for at, value in enumerate(node.outputs):
                sliced = node in cuts and cuts[node].results[at] is not None
                flags = [sliced, node in cuts and not sliced, reuses and at == 0]
                owners[value] = rows[value] = [step, step, value.nbytes, *flags]
    for value in filter(owners.__contains__, graph.outputs):
        owners[value][1] = len(graph.nodes)
    return np.array(list(rows.values()), np.int64).reshape(-1, 6).T


def _barriers(graph: Graph, cuts: Mapping[Node, Cut]) -> Array:
    """For each cut node, the latest cut node of which it needs all tiles; else -1."""
    latest_cut: dict[Node, int] = {}
    needs_whole: dict[Node, int] = {}
    for step, node in enumerate(graph.nodes):
        earlier = list(node.predecessors())
        needs = [needs_whole[p] if p in cuts else latest_cut[p] for p in earlier]
        needs += [latest_cut[x.producer] for x in node.inputs if x.producer and is_summed(x, cuts)]
        needs_whole[node] = max(needs, default=-1)
        latest_cut[node] = step if node in cuts else max([-1, *(latest_cut[p] for p in earlier)])
    return np.array([needs_whole[node] if node in cuts else -1 for node in graph.nodes])


def is_summed(value: Value, cuts: Mapping[Node, Cut]) -> bool:
    node = value.producer
    cut = node and cuts.get(node)
    return bool(node and cut and cut.results[node.outputs.index(value)] is None)


def _overhead(node: Node, cut: Cut | None) -> float:
    if cut is None:
        return 0.0
    whole = sum(x.nbytes for x, axis in zip(node.inputs, cut.operands, strict=True) if axis is None)
    summed = sum(
        y.nbytes for y, axis in zip(node.outputs, cut.results, strict=True) if axis is None
    )
    return _OPERATIONS_PER_NODE + OPERATIONS_PER_BYTE * (whole + 3 * summed)
