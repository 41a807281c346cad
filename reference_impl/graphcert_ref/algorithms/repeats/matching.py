"""Accept repeated runs from the most valuable down, so that they nest but never partly overlap.

Once a match is accepted, only its first instance is searched further. Whatever is found inside
holds for all instances, and a run that merely is the same part of each is not found again.
"""

from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from graphcert.interface import Array
from graphcert_ref.algorithms.repeats.steps import Wiring
from graphcert_ref.algorithms.repeats.suffixes import repeats, suffix_array

_EVERY_LENGTH_BELOW = 32
_EFFORT_PER_STEP = 1_500
_EFFORT_PER_TRY = 400
"""In array elements. Only a long run of equal ops with irregular wiring uses all the effort."""


class Match(NamedTuple):
    starts: list[int]
    length: int


def find_matches(wiring: Wiring, boundaries: Iterable[int], threshold: float) -> list[Match]:
    """Those worth more than `threshold`. No run holds both a boundary and the step before it."""
    search = _Search(wiring, boundaries, threshold)
    while search.run_round():
        pass
    return search.matches


class _Search:
    def __init__(self, wiring: Wiring, boundaries: Iterable[int], threshold: float) -> None:
        self._wiring, self._threshold = wiring, threshold
        self._symbols = np.array([step.symbol for step in wiring.steps], np.int64)
        count = len(self._symbols)
        self._effort = _EFFORT_PER_STEP * (count + 500)
        cuts = np.array(sorted({*boundaries, count}))
        # Where a run that starts at each step has to end; 0 if the step is no longer searched.
        self._limit = cuts[np.searchsorted(cuts, np.arange(count), side="right")]
        self._searched = count
        self.matches: list[Match] = []

    def run_round(self) -> bool:
        """Search until a third of the steps are gone, and say whether to index the rest afresh."""
        starts, heap = self._candidates()
        enough = self._searched * 2 // 3
        while heap and self._effort > 0:
            _, _, _, low, high, shortest, length, stride = heappop(heap)
            alive = starts[low:high]
            room = self._limit[alive] - alive
            self._effort -= len(alive) + _EFFORT_PER_TRY
            if np.count_nonzero(room >= shortest) < 2:
                continue
            fits = min(length, int(np.partition(room, -2)[-2]))
            if fits == length:
                self._accept(np.sort(alive[room >= length]), length)
                if self._searched <= enough and self._searched > 2 * _EVERY_LENGTH_BELOW:
                    return True
                stride = stride * 2 if length > _EVERY_LENGTH_BELOW else 1
                fits = max(length - max(stride // 2, 1), min(length - 1, _EVERY_LENGTH_BELOW))
            worth = self._wiring.worth(int(alive[0]), fits)
            if fits >= shortest and worth > self._threshold:
                heappush(
                    heap, (-worth, low - high, int(alive[0]), low, high, shortest, fits, stride)
                )
        return False

    def _candidates(self) -> tuple[Array, list[tuple[float, int, int, int, int, int, int, int]]]:
        live = np.flatnonzero(self._limit)
        ends = np.flatnonzero(self._limit[live] == live + 1) + 1
        order, common = suffix_array(np.insert(self._symbols[live], ends, -ends))
        starts = np.insert(live, ends, 0)[order]
        listed = starts.tolist()
        heap = [
            (-worth, low - high, listed[low], low, high, shortest, longest, 1)
            for low, high, shortest, longest in repeats(listed, common)
            if (worth := self._wiring.worth(listed[low], longest)) > self._threshold
        ]
        heapify(heap)
        return starts, heap

    def _accept(self, starts: Array, length: int) -> None:
        """Accept each group of these equal runs that are wired alike."""
        if starts[-1] - starts[0] < length:
            return
        if len(starts) * length > 4 * len(self._symbols) + 4096:
            starts = np.array(_apart(starts.tolist(), length))
        self._effort -= len(starts) * length
        groups: dict[bytes, list[int]] = {}
        for signature, start in zip(
            self._wiring.signatures(starts, length), starts.tolist(), strict=True
        ):
            groups.setdefault(signature, []).append(start)
        for group in sorted(groups.values(), key=len, reverse=True):
            instances = _apart([s for s in group if self._limit[s] >= s + length], length)
            if len(instances) > 1:
                self.matches.append(Match(instances, length))
                for start in instances:
                    self._cut(start)
                    self._limit[start : start + length] = 0
                    self._searched -= length
                first = instances[0]
                self._limit[first : first + length] = first + length
                self._searched += length

    def _cut(self, at: int) -> None:
        """End every run that would reach `at` from before it."""
        limit, stop, width = self._limit, at, 16
        while stop and limit[stop - 1] > at:
            part = limit[max(stop - width, 0) : stop]
            np.minimum(part, at, out=part)
            stop, width = stop - len(part), width * 2


def _apart(starts: list[int], length: int) -> list[int]:
    chosen: list[int] = []
    for start in starts:
        if not chosen or start >= chosen[-1] + length:
            chosen.append(start)
    return chosen
