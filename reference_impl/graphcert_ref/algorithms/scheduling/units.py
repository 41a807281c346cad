"""Turn bins, priorities and ties into structure, so that only memory is left to optimise.

Bins and priorities become *ranks*, which run in increasing order. Runs and ties become *units*,
whose steps run back to back.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from graphcert_ref.algorithms.order import Cycle, Edges, reach, topological, transpose
from graphcert_ref.algorithms.scheduling.problem import Problem

_MOST_ANCESTORS_COUNTED = 64


class Units(NamedTuple):
    """Units are numbered in a legal order."""

    steps: list[list[int]]
    predecessors: Edges
    ranks: list[int]


def units_of(problem: Problem) -> Units:
    """Raises `Cycle`, over steps, if the hard constraints contradict each other."""
    count = len(problem.predecessors)
    bins = list(problem.bins or [0] * count)
    order = topological(problem.predecessors)
    if problem.bins:
        for step, before in enumerate(problem.predecessors):
            for earlier in before:
                if bins[earlier] > bins[step]:
                    raise Cycle([earlier, step])
        order.sort(key=bins.__getitem__)
    units = Units([[step] for step in range(count)], problem.predecessors, bins)
    if problem.runs:
        run_of = {step: run for run in problem.runs for step in run}
        groups = [run_of.get(step, [step]) for step in order]
        units = _regroup(units, [g for g, step in zip(groups, order, strict=True) if g[0] == step])
        units = _regroup(units, [[unit] for unit in topological(units.predecessors)])
    elif order != list(range(count)):
        units = _regroup(units, [[step] for step in order])
    if problem.priorities:
        units = _rank(units, problem.priorities)
    return _glue(units, problem.ties) if problem.ties else units


def _regroup(units: Units, groups: Sequence[Sequence[int]]) -> Units:
    group_of = [0] * len(units.steps)
    for index, group in enumerate(groups):
        for unit in group:
            group_of[unit] = index
    return Units(
        [[step for unit in group for step in units.steps[unit]] for group in groups],
        [
            sorted({group_of[p] for unit in group for p in units.predecessors[unit]} - {index})
            for index, group in enumerate(groups)
        ],
        [units.ranks[group[0]] for group in groups],
    )


def _rank(units: Units, priorities: Mapping[int, float]) -> Units:
    """Split each bin into ranks: a step takes all that it waits for to its end of the bin."""
    wanted = {
        unit: max(given, key=abs)
        for unit, steps in enumerate(units.steps)
        if (given := [priorities[step] for step in steps if priorities.get(step)])
    }
    wave: dict[int, int] = {}
    for sign, edges in ((1, units.predecessors), (-1, transpose(units.predecessors))):
        chosen = [unit for unit in list(wanted)[::sign] if wanted[unit] * sign > 0]
        chosen.sort(key=lambda unit: -abs(wanted[unit]))
        levels = [list(level) for _, level in groupby(chosen, wanted.__getitem__)]
        for number, members in enumerate(_waves(levels, edges, units.ranks, set(wave))):
            wave.update(dict.fromkeys(members, sign * (number - 2 * len(edges))))
    keys = [(rank, wave.get(unit, 0)) for unit, rank in enumerate(units.ranks)]
    dense = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    units = units._replace(ranks=[dense[key] for key in keys])
    return _regroup(units, [[unit] for unit in sorted(range(len(keys)), key=keys.__getitem__)])


def _waves(
    levels: list[list[int]], edges: Edges, bins: list[int], taken: set[int]
) -> list[set[int]]:
    """Among equal priorities, those that wait for the fewest others go first."""

    def needed(unit: int, limit: int | None = None) -> set[int]:
        return reach(
            [unit], edges.__getitem__, lambda n: n not in taken and bins[n] == bins[unit], limit
        )

    waves = []
    for level in levels:
        free: set[int] = set()
        for unit in level:
            if unit not in taken and len(needed(unit, 1)) == 1:
                free.add(unit)
                taken.add(unit)
        waves.append(free)
        limit = _MOST_ANCESTORS_COUNTED
        for unit in sorted(level, key=lambda unit: min(len(needed(unit, limit)), limit)):
            if unit not in taken:
                waves.append(needed(unit))
                taken |= waves[-1]
    return waves


def _glue(units: Units, ties: Sequence[tuple[int, int]]) -> Units:
    """Join each tied pair, with whatever must run between them, into one unit."""
    unit_of = {step: unit for unit, steps in enumerate(units.steps) for step in steps}
    pairs = {(unit_of[first], unit_of[second]) for first, second in ties}
    gluing = _Gluing(units)
    for first, second in sorted(pairs, key=lambda pair: (-pair[0], pair[1])):
        if units.ranks[first] == units.ranks[second]:
            gluing.join(first, second)
    return _regroup(units, gluing.groups())


class _Gluing:
    """Groups of units in a legal order. A group is named after its last unit."""

    def __init__(self, units: Units) -> None:
        count = len(units.steps)
        self._group_of = list(range(count))
        self._last_first = [[unit] for unit in range(count)]
        self._leaving = transpose(units.predecessors)
        self._slots = list(range(count))
        self._slot_of = list(range(count))

    def groups(self) -> list[list[int]]:
        return [self._last_first[group][::-1] for group in self._slots if self._last_first[group]]

    def join(self, first: int, second: int) -> None:
        first, second = self._group_of[first], self._group_of[second]
        if first == second:
            return
        slot_of = self._slot_of
        low, high = slot_of[first], slot_of[second]
        later = reach([first], self._next_groups, lambda group: slot_of[group] < high)
        between = {second}
        for group in sorted(later, key=slot_of.__getitem__, reverse=True):
            if not between.isdisjoint(self._next_groups(group)):
                between.add(group)
                self._absorb(second, group)
        if pushed := later - between:
            window = sorted(self._slots[low : high + 1], key=pushed.__contains__)
            self._slots[low : high + 1] = window
            for slot, group in enumerate(window, low):
                slot_of[group] = slot

    def _next_groups(self, group: int) -> list[int]:
        return [self._group_of[unit] for unit in self._leaving[group]]

    def _absorb(self, group: int, earlier: int) -> None:
        for unit in self._last_first[earlier]:
            self._group_of[unit] = group
        self._last_first[group] += self._last_first[earlier]
        self._leaving[group] += [u for u in self._leaving[earlier] if self._group_of[u] != group]
        self._last_first[earlier] = []
