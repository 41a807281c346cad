"""Every repeated substring, from a suffix array."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphcert.interface import Array


class Repeat(NamedTuple):
    """The suffixes `low` to `high` of the array agree on their first `longest` symbols. Lengths
    below `shortest` belong to a wider range."""

    low: int
    high: int
    shortest: int
    longest: int


def suffix_array(text: Array) -> tuple[Array, list[int]]:
    """The suffixes in order, and each one's common prefix with the next.

    The last symbol must be unique. Ranks are refined by prefix doubling.
    """
    count = len(text)
    levels = [np.unique(text, return_inverse=True)[1]]
    while levels[-1].max() < count - 1:
        rank, width = levels[-1], 1 << len(levels) - 1
        pairs = rank * count
        pairs[:-width] += rank[width:]
        levels.append(np.unique(pairs, return_inverse=True)[1])
    order = np.argsort(levels.pop())
    common = np.zeros(count - 1, np.int64)
    for level, rank in reversed(list(enumerate(levels))):
        common += (rank[order[:-1] + common] == rank[order[1:] + common]) << level
    return order, common.tolist()


def repeats(starts: list[int], common: list[int]) -> Iterator[Repeat]:
    """The inner nodes of the suffix tree, each cut to a length that fits twice without overlap."""
    stack = [[0, 0, 0, 0]]  # depth, first suffix, earliest start, latest start
    for at, depth in enumerate([*common, 0]):
        low, earliest, latest = at, starts[at], starts[at]
        while stack[-1][0] > depth:
            length, low, first, last = stack.pop()
            earliest, latest = min(earliest, first), max(latest, last)
            shortest, longest = max(depth, stack[-1][0]) + 1, min(length, latest - earliest)
            if shortest <= longest:
                yield Repeat(low, at + 1, shortest, longest)
        top = stack[-1]
        if top[0] < depth:
            stack.append([depth, low, earliest, latest])
        else:
            top[2], top[3] = min(top[2], earliest), max(top[3], latest)
