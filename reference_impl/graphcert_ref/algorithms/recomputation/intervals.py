"""Checkpoints at a spacing of about the square root of the length."""

from collections.abc import Sequence
from itertools import accumulate
from math import isqrt


def shrinking_intervals(sizes: Sequence[int], last_readers: Sequence[int]) -> set[int]:
    """The steps to keep: in each interval, all that are live where the fewest bytes are.

    Later intervals are shorter, because more checkpoints are held while they are rerun. A step's
    results are live at the step itself, and for as long as one of their readers is still to come.
    """
    count = len(sizes)
    ends = [max(step + 1, last) for step, last in enumerate(last_readers)]
    change = [0] * (count + 1)
    for step, (size, end) in enumerate(zip(sizes, ends, strict=True)):
        change[step] += size
        change[end] -= size
    live = list(accumulate(change))
    is_cut = [False] * count
    start, length = 0, 3 * (isqrt(2 * count) - 1) // 4
    while start < count:
        stop = start + length if 0 < length <= count - start else start + 1
        is_cut[min(range(start, stop), key=live.__getitem__)] = True
        start, length = stop, length - 1
    cuts_before = [0, *accumulate(is_cut)]
    return {step for step, end in enumerate(ends) if cuts_before[end] > cuts_before[step]}
