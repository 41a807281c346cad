"""What the allocator is told, and what it answers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple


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
