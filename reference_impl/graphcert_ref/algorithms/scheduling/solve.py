"""Find a low peak with a few linear-time guesses, then search around the peak that is left."""

from collections.abc import Iterator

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


def _minimise(memory: Memory, order: list[int]) -> list[int]:
    bound = memory.lower_bound()
    if len(order) <= _WINDOW:
        return _search_whole(memory, order, bound)
    best, cost = order, memory.cost(order)
    for guess, guess_cost in _guesses(memory, order):
        if guess_cost < cost:
            best, cost = guess, guess_cost
        if cost[0] <= bound:
            return best
    return _lower_hills(memory, best)


def _guesses(memory: Memory, order: list[int]) -> Iterator[tuple[list[int], tuple[int, int]]]:
    backwards = memory.reversed()

    def tighten(guess: list[int]) -> tuple[list[int], tuple[int, int]]:
        ceiling = memory.cost(guess)[0]
        guess = sweep(memory, sweep(backwards, guess[::-1], ceiling)[::-1], ceiling)
        return guess, memory.cost(guess)

    yield tighten(order)
    yield tighten(tree_order(memory))
    yield tighten(sweep(memory, order, memory.cost(order)[0], greedy=True))


def _search_whole(memory: Memory, order: list[int], bound: int) -> list[int]:
    window = Window(memory, order, order, 0, len(order))
    cost = memory.cost(order)
    if cost[0] > bound:
        order = window.lower_peak(_STATES_FOR_WHOLE_GRAPH) or order
        if window.states_searched > _STATES_FOR_WHOLE_GRAPH:
            guesses = [guess for guess, _ in _guesses(memory, sorted(order))]
            order = min([order, *guesses], key=memory.cost)
        cost = memory.cost(order)
    shorter = window.least_liveness(cost[0] - memory.initial_bytes)
    if shorter is None:
        shorter = sweep(memory, order, cost[0])
    return shorter if memory.cost(shorter) < cost else order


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
