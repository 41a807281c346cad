"""Give each block in turn the lowest addresses that are free for its whole life."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from graphcert_ref.algorithms.arena.blocks import Arena, Block


def first_fit(blocks: Sequence[Block], order: Sequence[int]) -> Arena:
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
        above: list[int] = []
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
