"""A backtracking search that fills the arena from the bottom up.

At each time there is a *floor*, below which nothing more goes. The lowest floor gets a block that
lies flat on it, or else is raised. A branch ends once some floor has too much left to carry.
"""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from graphcert_ref.algorithms.arena.blocks import Arena, Block

_RESTARTS = 12
_MOVES_PER_BLOCK = 4
_SPARE_MOVES = 60
_MOST_MOVES = 20_000


def pack_under(blocks: Sequence[Block], capacity: int) -> Arena | None:
    """None if it is not found. Early mistakes are hard to undo, so the search often starts anew."""
    moves = _MOVES_PER_BLOCK * len(blocks) + _SPARE_MOVES
    rng = random.Random(0)
    for attempt in range(min(_RESTARTS, _MOST_MOVES // moves)):
        weight = [
            (last - first + 1) * size ** (attempt % 3 / 2) * (rng.random() if attempt > 2 else 1)
            for size, first, last, _ in blocks
        ]
        order = sorted(range(len(blocks)), key=weight.__getitem__, reverse=True)
        if arena := _Skyline(blocks, order, capacity).search(moves):
            return arena
    return None


class _Skyline:
    def __init__(self, blocks: Sequence[Block], order: list[int], capacity: int) -> None:
        self._blocks, self._capacity = blocks, capacity
        times = sorted({block.first for block in blocks if block.size})
        self._spans = [(bisect_left(times, b.first), bisect_right(times, b.last)) for b in blocks]
        self._alive: list[list[int]] = [[] for _ in times]
        self._offsets = dict.fromkeys((i for i in order if not blocks[i].size), 0)
        for index in order:
            for time in range(*self._spans[index]) if blocks[index].size else ():
                self._alive[time].append(index)
        self._floor = [0] * len(times)
        self._left = [sum(blocks[i].size for i in alive) for alive in self._alive]

    def search(self, moves: int) -> Arena | None:
        stack = [self._moves()]
        while stack and moves:
            if not next(stack[-1], False):
                stack.pop()
            elif len(self._offsets) < len(self._blocks):
                stack.append(self._moves())
                moves -= 1
            else:
                offsets = [self._offsets[index] for index in range(len(self._blocks))]
                return Arena(offsets, max(self._floor))
        return None

    def _moves(self) -> Iterator[bool]:
        """Make each move at the lowest, fullest floor in turn, and undo it when resumed."""
        floor, left, blocks = self._floor, self._left, self._blocks
        level, _, time = min((floor[t], -load, t) for t, load in enumerate(left) if load)
        higher = []
        for index in self._alive[time]:
            if index not in self._offsets:
                start, stop = self._spans[index]
                if (rests_on := max(floor[start:stop])) > level:
                    higher.append(rests_on)
                else:
                    yield from self._place(index, level + -level % blocks[index].alignment)
        if higher and min(higher) + left[time] <= self._capacity:
            floor[time] = min(higher)
            yield True
            floor[time] = level

    def _place(self, index: int, offset: int) -> Iterator[bool]:
        floor, left = self._floor, self._left
        start, stop = self._spans[index]
        size = self._blocks[index].size
        floors, loads = floor[start:stop], left[start:stop]
        if offset + max(loads) <= self._capacity:
            self._offsets[index] = offset
            floor[start:stop] = [offset + size] * (stop - start)
            left[start:stop] = [load - size for load in loads]
            yield True
            floor[start:stop], left[start:stop] = floors, loads
            del self._offsets[index]
