"""Place blocks with known lifetimes in one arena, so that blocks alive together never overlap.

The problem (dynamic storage allocation) is NP-hard, but the most bytes alive at once is a lower
bound that real programs nearly always allow. Ever dearer methods are tried until one meets it.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from graphcert_ref.algorithms.arena.blocks import Arena, Block, peak_bytes
from graphcert_ref.algorithms.arena.first_fit import first_fit
from graphcert_ref.algorithms.arena.skyline import pack_under

__all__ = ["Arena", "Block", "allocate", "peak_bytes"]

_CLOSE_ENOUGH = 1.04
_MOST_BLOCKS_SEARCHED = 1500
_MOST_REPAIRS = 4
_MARGIN = 8


def allocate(blocks: Sequence[Block]) -> Arena:
    """The smallest arena found. The result depends only on `blocks`."""
    bound = peak_bytes(blocks)
    attempts = _attempts(blocks, int(bound * _CLOSE_ENOUGH))
    best = next(attempts)
    while best.size > bound * _CLOSE_ENOUGH and (arena := next(attempts, None)):
        best = arena if arena.size < best.size else best
    return best


def _attempts(blocks: Sequence[Block], goal: int) -> Iterator[Arena]:
    indices = [i for i, block in enumerate(blocks) if block.size]
    by_size = sorted(indices, key=lambda i: (-blocks[i].size, blocks[i].first))
    yield (arena := first_fit(blocks, by_size))
    if len(blocks) <= _MOST_BLOCKS_SEARCHED and (packed := pack_under(blocks, goal)):
        yield packed
    yield first_fit(blocks, sorted(by_size, key=lambda i: blocks[i].first - blocks[i].last))
    # Search only around the blocks that stick out. Taken from the bottom up, those blocks then get
    # places at least as low from first fit, which fills in the rest.
    is_tight = [False] * (max(block.last for block in blocks) + 1)
    for _ in range(_MOST_REPAIRS):
        for (size, first, last, _), offset in zip(blocks, arena.offsets, strict=True):
            if offset + size > goal:
                start, stop = max(first - _MARGIN, 0), min(last + _MARGIN, len(is_tight))
                is_tight[start:stop] = [True] * (stop - start)
        searched: dict[int, int] = {}
        for cluster in _clusters(blocks, indices, is_tight):
            if len(cluster) > _MOST_BLOCKS_SEARCHED:
                return
            if packed := pack_under([blocks[i] for i in cluster], goal):
                searched.update(zip(cluster, packed.offsets, strict=True))
        if not searched:
            return
        rest = [i for i in by_size if i not in searched]
        yield (arena := first_fit(blocks, sorted(searched, key=searched.__getitem__) + rest))


def _clusters(blocks: Sequence[Block], indices: list[int], is_tight: list[bool]) -> list[list[int]]:
    """The blocks that are alive at a tight time, in groups that never meet."""
    tight_before = [0, *accumulate(is_tight)]
    clusters: list[list[int]] = []
    end = -1
    for index in sorted(indices, key=lambda i: blocks[i].first):
        _, first, last, _ = blocks[index]
        if tight_before[last + 1] > tight_before[first]:
            if first > end:
                clusters.append([])
            clusters[-1].append(index)
            end = max(end, last)
    return clusters
