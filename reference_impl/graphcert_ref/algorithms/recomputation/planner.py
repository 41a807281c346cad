"""Trade the cost of reruns against the peak.

The greedy step takes the change that removes the most *excess* (bytes above a target, summed over
time) for its cost. A few tasks are simply tried in every combination.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from math import inf
from typing import NamedTuple

import numpy as np

from graphcert.interface import Array
from graphcert_ref.algorithms.recomputation.timeline import Change, Timeline

_MOST_TRIED_EXHAUSTIVELY = 8
_TARGET_STEPS = (0.85, 0.97, 0.6)
"""Each target is one of these times the present peak; the next is tried when one leads nowhere."""
_MOST_PASSES = 4
_MOST_EXCHANGES = 12


class Choice(NamedTuple):
    peak: float
    cost: float
    reruns: frozenset[int]


class Planner:
    """Chooses among the `optional` tasks. The `forced` ones are always dropped, the rest never."""

    def __init__(
        self, timeline: Timeline, optional: Iterable[int], forced: Collection[int] = ()
    ) -> None:
        self._timeline, self._forced = timeline, set(forced)
        self._optional = set(optional) - timeline.always_kept - self._forced

    def frontier(self) -> list[Choice]:
        """From the cheapest choice to the lowest peak found: each costs more, and peaks lower."""
        timeline = self._start_from(())
        found = [self._choice()]
        if len(self._optional) <= _MOST_TRIED_EXHAUSTIVELY:
            tasks = sorted(self._optional)
            for count in range(1, 1 << len(tasks)):  # a Gray code: one toggle each time
                if change := timeline.try_toggling([tasks[(count & -count).bit_length() - 1]]):
                    timeline.apply(change)
                    found.append(self._choice())
            return _pareto(found)
        failures = 0
        while failures < len(_TARGET_STEPS):
            lowest = found[-1].peak
            for _ in self._reduce(lowest * _TARGET_STEPS[failures]):
                if timeline.profile.max() < found[-1].peak * 0.99:
                    found.append(self._choice())
            if timeline.profile.max() < found[-1].peak:
                found.append(self._choice())
            failures = 0 if found[-1].peak < lowest * 0.995 else failures + 1
        return _pareto(found)

    def cheapen(self, choice: Choice, target: float) -> Choice:
        """The cheapest choice found with a peak of at most `target`, which `choice` meets."""
        for start in (choice.reruns, ()):
            self._start_from(start)
            choice = self._repair(choice, target)
        tasks = self._timeline.tasks
        dearest = sorted(choice.reruns - self._forced, key=lambda task: (-tasks[task].cost, task))
        for task in dearest[:_MOST_EXCHANGES]:
            if task in choice.reruns:
                self._optional.remove(task)
                self._start_from(choice.reruns - {task})
                choice = self._repair(choice, target)
                self._optional.add(task)
        return choice

    def lowest_within(self, allowance: float) -> Choice:
        """A low peak for reruns that cost at most `allowance` more than the forced ones."""
        timeline = self._start_from(())
        nothing = self._choice()
        for _ in self._reduce(nothing.peak / 4, timeline.cost + allowance, passes=2):
            pass
        self._relax(timeline.profile.max())
        return min(nothing, self._choice(), key=lambda choice: choice[:2])

    def _start_from(self, reruns: Iterable[int]) -> Timeline:
        """Tasks whose results nobody needs count as dropped, so a new rerun reaches back through
        them to what is stored anyway."""
        timeline = self._timeline
        timeline.reset(self._forced.union(reruns))
        timeline.dropped.update([task for task in self._optional if not timeline.is_needed(task)])
        return timeline

    def _choice(self) -> Choice:
        timeline = self._timeline
        return Choice(float(timeline.profile.max()), timeline.cost, timeline.reruns())

    def _repair(self, best: Choice, target: float) -> Choice:
        for _ in self._reduce(target):
            pass
        self._relax(target)
        found = self._choice()
        return found if found.peak <= target and found.cost < best.cost else best

    def _moves(self, task: int) -> Iterator[Sequence[int]]:
        """Toggle the task. Or shift a checkpoint: drop the task, and keep what it reads."""
        timeline = self._timeline
        if timeline.is_needed(task):
            yield [task]
            producers = {timeline.producer[tensor] for tensor in timeline.tasks[task].reads}
            earlier = producers & timeline.dropped & self._optional
            if earlier and task not in timeline.dropped:
                yield [task, *earlier]

    def _reduce(
        self, target: float, most_cost: float = inf, passes: int = _MOST_PASSES
    ) -> Iterator[None]:
        """Yields after each change. Scores are refreshed only when they reach the top."""
        timeline = self._timeline

        def best_change(task: int) -> tuple[float, Change | None]:
            best: tuple[float, Change | None] = (0.0, None)
            for move in self._moves(task):
                change = timeline.try_toggling(move)
                if change and timeline.cost + change.cost <= most_cost:
                    score = (excess - _excess(change.profile, target)) / max(change.cost, 1e-9)
                    best = (score, change) if score > best[0] else best
            return best

        for _ in range(passes):
            if not (excess := _excess(timeline.profile, target)):
                return
            heap = [(-score, task) for task in self._optional if (score := best_change(task)[0])]
            if not heap:
                return
            heapify(heap)
            while heap and excess:
                score, change = best_change(task := heappop(heap)[1])
                if change is None:
                    continue
                if heap and score < -heap[0][0] * 0.9:
                    heappush(heap, (-score, task))
                    continue
                timeline.apply(change)
                excess = _excess(timeline.profile, target)
                yield

    def _relax(self, target: float) -> None:
        """Keep again whatever fits under `target`, the dearest first."""
        timeline = self._timeline
        reruns = timeline.reruns() & self._optional
        savings = [(c.cost, task) for task in reruns if (c := timeline.try_toggling([task]))]
        for _, task in sorted(savings):
            change = timeline.try_toggling([task])
            if change and change.cost < 0 and change.profile.max() <= target:
                timeline.apply(change)


def _excess(profile: Array, target: float) -> float:
    return float(np.maximum(profile - target, 0).sum())


def _pareto(choices: list[Choice]) -> list[Choice]:
    kept: list[Choice] = []
    for choice in sorted(choices, key=lambda c: (round(c.cost, 6), c.peak, len(c.reruns))):
        if not kept or choice.peak < kept[-1].peak:
            kept.append(choice)
    return kept
