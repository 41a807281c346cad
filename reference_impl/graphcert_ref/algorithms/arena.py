"""Place blocks with known lifetimes in one arena, so that blocks alive together never overlap.

The problem (dynamic storage allocation) is NP-hard, but the most bytes alive at once is a lower
bound that real programs nearly always allow. First fit is tried in several orders, and then with
the blocks that stuck out moved to the front, until that bound is met or the effort runs out.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

_CLOSE_ENOUGH = 1.02
_MOST_REPAIRS = 60
_REPAIR_EFFORT = 20_000
"""Blocks placed over all repair rounds."""


class Block(NamedTuple):
    """Alive from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int
    alignment: int = 1


class Arena(NamedTuple):
    offsets: list[int]
    size: int


def peak_bytes(blocks: Sequence[Block]) -> int:
    """The most bytes alive at once."""
    change = [0] * (max((block.last for block in blocks), default=0) + 2)
    for size, first, last, _ in blocks:
        change[first] += size
        change[last + 1] -= size
    return max(accumulate(change))


def allocate(blocks: Sequence[Block]) -> Arena:
    """The smallest arena found. The result depends only on `blocks`."""
    bound = peak_bytes(blocks)
    attempts = _attempts(blocks, bound)
    best = next(attempts)
    while best.size > bound * _CLOSE_ENOUGH and (arena := next(attempts, None)):
        best = arena if arena.size < best.size else best
    return best


def _attempts(blocks: Sequence[Block], bound: int) -> Iterator[Arena]:
    indices = [i for i, block in enumerate(blocks) if block.size]
    by_size = sorted(indices, key=lambda i: (-blocks[i].size, blocks[i].first))
    yield (arena := _first_fit(blocks, by_size))
    yield _first_fit(blocks, sorted(by_size, key=lambda i: blocks[i].first - blocks[i].last))
    yield _first_fit(blocks, sorted(by_size, key=lambda i: -blocks[i].last))
    order = by_size
    for _ in range(min(_MOST_REPAIRS, _REPAIR_EFFORT // len(blocks))):
        rank = {i: k for k, i in enumerate(order)}
        for i in order:
            if arena.offsets[i] + blocks[i].size > bound:
                rank[i] = rank[i] // 2 - 1
        order = sorted(order, key=rank.__getitem__)
        yield (arena := _first_fit(blocks, order))


def _first_fit(blocks: Sequence[Block], order: Sequence[int]) -> Arena:
    offsets = [0] * len(blocks)
    taken = _Occupancy(sorted({blocks[i].first for i in order}))
    for i in order:
        offsets[i] = taken.claim(blocks[i])
    return Arena(offsets, max((offsets[i] + blocks[i].size for i in order), default=0))


class _Occupancy:
    """Which addresses are taken when: a segment tree over time, holding merged address ranges.

    Merging keeps the lists short however many blocks are alive together.
    """

    def __init__(self, starts: list[int]) -> None:
        # Two blocks meet only if one is alive when the other starts, so other times do not matter.
        self._starts = starts
        self._leaves = 1 << len(starts).bit_length()
        self._throughout: dict[int, list[int]] = {}
        self._sometime: dict[int, list[int]] = {}

    def claim(self, block: Block) -> int:
        """Take the lowest addresses that are free for the block's whole life."""
        inside, above = self._cover(block)
        sometime, throughout = self._sometime, self._throughout
        lists = [sometime[node] for node in inside if node in sometime]
        lists += [throughout[node] for node in above if node in throughout]
        offset, settled = 0, False
        while not settled:
            settled = True
            for edges in lists:
                k = bisect_right(edges, offset)
                while k & 1 or (k < len(edges) and edges[k] < offset + block.size):
                    offset = edges[k | 1] + -edges[k | 1] % block.alignment
                    k = bisect_right(edges, offset, k)
                    settled = False
        end = offset + block.size
        for node in inside:
            _add_range(throughout.setdefault(node, []), offset, end)
            _add_range(sometime.setdefault(node, []), offset, end)
        for node in above:
            _add_range(sometime.setdefault(node, []), offset, end)
        return offset

    def _cover(self, block: Block) -> tuple[list[int], list[int]]:
        """The nodes that make up the block's life, and their ancestors."""
        low = bisect_left(self._starts, block.first) + self._leaves
        high = bisect_right(self._starts, block.last) + self._leaves
        left, right = low >> 1, (high - 1) >> 1
        above = []
        while left != right:
            above += (left, right)
            left, right = left >> 1, right >> 1
        while left:
            above.append(left)
            left >>= 1
        inside = []
        while low < high:
            if low & 1:
                inside.append(low)
            if high & 1:
                inside.append(high - 1)
            low, high = (low + 1) >> 1, high >> 1
        return inside, above


def _add_range(edges: list[int], start: int, end: int) -> None:
    """Add [start, end) to disjoint ranges, kept as the sorted list of their starts and ends."""
    low, high = bisect_left(edges, start), bisect_right(edges, end)
    edges[low:high] = (start, end)[low & 1 : 2 - (high & 1)]
