"""Find a low peak with a few linear-time guesses, then search around the peak that is left."""

from collections.abc import Iterator
from typing import NamedTuple

from graphcert_ref.algorithms.order import positions
from graphcert_ref.algorithms.scheduling.memory import Memory
from graphcert_ref.algorithms.scheduling.problem import Problem
from graphcert_ref.algorithms.scheduling.sweep import sweep
from graphcert_ref.algorithms.scheduling.trees import tree_order
from graphcert_ref.algorithms.scheduling.units import units_of
from graphcert_ref.algorithms.scheduling.window import Window

_WINDOW = 32
"""Graphs of up to this many units are searched whole."""
_STATES_FOR_WHOLE_GRAPH = 6_000
_STATES_PER_WINDOW = 150


def schedule(problem: Problem) -> list[int]:
    """The steps in the best order found. Raises `Cycle` if there is no legal order."""
    units = units_of(problem)
    order = list(range(len(units.steps)))
    forced = all(
        unit - 1 in units.predecessors[unit] or units.ranks[unit - 1] < units.ranks[unit]
        for unit in order[1:]
    )
    if not forced:
        order = _minimise(Memory.of(units, problem.allocations), order)
    return [step for unit in order for step in units.steps[unit]]


class _Scored(NamedTuple):
    """Sorts from the best order to the worst."""

    peak: int
    liveness: int
    order: list[int]
    highest: int
    """A unit that runs at the peak."""

    @classmethod
    def of(cls, memory: Memory, order: list[int]) -> "_Scored":
        heights, liveness = memory.heights(order)
        peak = max(heights)
        return cls(peak, liveness, order, order[heights.index(peak)])

    def is_proven_least(self, memory: Memory) -> bool:
        return self.peak <= memory.least_height(self.highest)


def _minimise(memory: Memory, order: list[int]) -> list[int]:
    given = _Scored.of(memory, order)
    if len(order) <= _WINDOW:
        return _search_whole(memory, given)
    best = given
    for guess in _guesses(memory, given):
        best = min(best, guess)
        if best.is_proven_least(memory):
            return best.order
    return _lower_hills(memory, best.order)


def _guesses(memory: Memory, given: _Scored) -> Iterator[_Scored]:
    backwards = memory.reversed()

    def tighten(guess: _Scored) -> _Scored:
        late = sweep(backwards, guess.order[::-1], guess.peak)[::-1]
        return _Scored.of(memory, sweep(memory, late, guess.peak))

    yield tighten(given)
    yield tighten(_Scored.of(memory, tree_order(memory)))
    yield tighten(_Scored.of(memory, sweep(memory, given.order, given.peak, greedy=True)))


def _search_whole(memory: Memory, given: _Scored) -> list[int]:
    window = Window(memory, given.order, given.order, 0, len(given.order))
    best = given
    if not best.is_proven_least(memory):
        if lower := window.lower_peak(_STATES_FOR_WHOLE_GRAPH):
            best = _Scored.of(memory, lower)
        if window.states_searched > _STATES_FOR_WHOLE_GRAPH:
            best = min(best, *_guesses(memory, given))
    shorter = window.least_liveness(best.peak - memory.initial_bytes)
    return min(best, _Scored.of(memory, shorter or sweep(memory, best.order, best.peak))).order


def _lower_hills(memory: Memory, order: list[int]) -> list[int]:
    """Reorder the neighbourhood of each highest step, until one of them will not come down."""
    effort = 4 * len(order) + 500
    while effort > 0:
        heights, _ = memory.heights(order)
        effort -= len(order) // 2
        peak, position, stop = max(heights), positions(order), 0
        for at, height in enumerate(heights):
            if height < peak or at < stop:
                continue
            start = max(0, at - _WINDOW // 2)
            stop = min(len(order), start + _WINDOW)
            window = Window(memory, order, position, start, stop)
            lower = window.lower_peak(_STATES_PER_WINDOW)
            effort -= window.states_searched
            if lower is None or effort <= 0:
                return order
            order[start:stop] = lower
            for slot, unit in enumerate(lower, start):
                position[unit] = slot
    return order
