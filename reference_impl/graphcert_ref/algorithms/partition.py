"""Cut a sequence into parts of nearly equal cost."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate


def balanced_cuts(costs: Sequence[int], allowed: Sequence[int], parts: int) -> list[int]:
    """The positions, of those `allowed` (increasing), that start each part after the first.

    The dearest part is as cheap as can be. There are fewer parts only if the positions run out.
    """
    before = [0, *accumulate(costs)]
    marks = [before[position] for position in allowed]
    count = min(parts - 1, len(allowed))

    def cuts_under(limit: int) -> list[int] | None:
        cuts: list[int] = []
        start, taken = 0, -1
        for left in range(count, 0, -1):
            furthest = min(bisect_right(marks, start + limit) - 1, len(marks) - left)
            if furthest <= taken:
                return None
            start, taken = marks[furthest], furthest
            cuts.append(allowed[furthest])
        return cuts if before[-1] - start <= limit else None

    least = bisect_left(range(before[-1]), True, key=lambda limit: cuts_under(limit) is not None)
    return cuts_under(least) or []
