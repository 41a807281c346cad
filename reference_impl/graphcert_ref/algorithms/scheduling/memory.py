"""The memory side of a scheduling problem, over units.

An allocation is live from its first touch to its last, which reads the same backwards in time.
So a `Memory` can be reversed, and whatever pulls frees early also pushes allocations late.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

from graphcert_ref.algorithms.order import Edges, positions, reach, transpose
from graphcert_ref.algorithms.scheduling.problem import Allocation
from graphcert_ref.algorithms.scheduling.units import Units


@dataclass(frozen=True)
class Memory:
    """Only allocations that outlive a unit are listed. The others are in `private`."""

    predecessors: Edges
    successors: Edges
    ranks: Sequence[int]
    sizes: Sequence[int]
    users: Edges
    from_start: Sequence[bool]
    to_end: Sequence[bool]
    touches: Edges
    private: Sequence[Sequence[int]]
    """For each step of each unit, the bytes that no other unit touches."""
    spans: Sequence[dict[int, tuple[int, int]]]
    """For each unit of several steps, the first and last of them to touch each allocation."""

    @classmethod
    def of(cls, units: Units, allocations: Sequence[Allocation]) -> Self:
        unit_of = [0] * sum(map(len, units.steps))
        index_of = unit_of.copy()
        for unit, steps in enumerate(units.steps):
            for index, step in enumerate(steps):
                unit_of[step], index_of[step] = unit, index
        private = [[0] * len(steps) for steps in units.steps]
        spans: list[dict[int, tuple[int, int]]] = [{} for _ in units.steps]
        shared: list[Allocation] = []
        for size, touching, from_start, to_end in allocations:
            span_in: dict[int, tuple[int, int]] = {}
            for step in touching if size else ():
                unit, index = unit_of[step], index_of[step]
                first, last = span_in.get(unit, (index, index))
                span_in[unit] = (first if first < index else index, last if last > index else index)
            if len(span_in) == 1 and not from_start and not to_end:
                [(unit, (first, last))] = span_in.items()
                for index in range(first, last + 1):
                    private[unit][index] += size
            elif span_in:
                for unit, span in span_in.items():
                    spans[unit][len(shared)] = span
                shared.append(Allocation(size, list(span_in), from_start, to_end))
        return cls(
            predecessors=units.predecessors,
            successors=transpose(units.predecessors),
            ranks=units.ranks,
            sizes=[allocation.size for allocation in shared],
            users=[allocation.steps for allocation in shared],
            from_start=[allocation.from_start for allocation in shared],
            to_end=[allocation.to_end for allocation in shared],
            touches=[list(span) for span in spans],
            private=private,
            spans=spans,
        )

    def reversed(self) -> Self:
        """The same problem with time running backwards."""
        return replace(
            self,
            predecessors=self.successors,
            successors=self.predecessors,
            ranks=[-rank for rank in self.ranks],
            from_start=self.to_end,
            to_end=self.from_start,
            private=[steps[::-1] for steps in self.private],
            spans=[
                {a: (end - last, end - first) for a, (first, last) in spans.items()}
                if (end := len(steps) - 1)
                else spans
                for spans, steps in zip(self.spans, self.private, strict=True)
            ],
        )

    @property
    def initial_bytes(self) -> int:
        return sum(size for size, live in zip(self.sizes, self.from_start, strict=True) if live)

    def rises(
        self, unit: int, opens: Callable[[int], bool], closes: Callable[[int], bool]
    ) -> list[int]:
        """How far each step of the unit is above the level before it.

        `opens` and `closes` say whether this is an allocation's first touch, and its last.
        """
        private = self.private[unit]
        change = [0] * (len(private) + 1)
        for allocation, (first, last) in self.spans[unit].items():
            if opens(allocation):
                change[first] += self.sizes[allocation]
            if closes(allocation):
                change[last + 1] -= self.sizes[allocation]
        return [level + own for level, own in zip(accumulate(change), private, strict=False)]

    def least_height(self, unit: int) -> int:
        """The bytes that are live during the unit in every order. So no peak is lower."""
        rank = self.ranks[unit]

        def bound_to(edges: Edges, sign: int) -> set[int]:
            found = reach([unit], edges.__getitem__, lambda other: self.ranks[other] == rank)
            found.update(u for u, other in enumerate(self.ranks) if (other - rank) * sign > 0)
            return found - {unit}

        earlier, later = bound_to(self.predecessors, -1), bound_to(self.successors, 1)
        begun = [
            s or not earlier.isdisjoint(u) for s, u in zip(self.from_start, self.users, strict=True)
        ]
        lasts = [e or not later.isdisjoint(u) for e, u in zip(self.to_end, self.users, strict=True)]
        touched = self.spans[unit]
        level = sum(s for a, s in enumerate(self.sizes) if begun[a] and (lasts[a] or a in touched))
        return level + max(self.rises(unit, lambda a: not begun[a], lambda a: not lasts[a]))

    def heights(self, order: Sequence[int]) -> tuple[list[int], int]:
        """The most bytes live during each unit of `order`, and the sum over all steps."""
        position_of = positions(order).__getitem__
        count = len(order)
        change = [0] * (count + 2)
        firsts, lasts = [], []
        for size, users, from_start, to_end in zip(
            self.sizes, self.users, self.from_start, self.to_end, strict=True
        ):
            firsts.append(first := -1 if from_start else min(map(position_of, users)))
            lasts.append(last := count if to_end else max(map(position_of, users)))
            change[0 if from_start else first] += size
            change[last + 1] -= size
        heights, total = [], 0
        for (at, unit), level in zip(enumerate(order), accumulate(change), strict=False):
            if len(self.private[unit]) == 1:
                heights.append(height := level + self.private[unit][0])
                total += height
                continue
            opened = {a for a in self.touches[unit] if firsts[a] == at}
            closed = {a for a in self.touches[unit] if lasts[a] == at}
            level -= sum(self.sizes[a] for a in opened)
            rises = self.rises(unit, opened.__contains__, closed.__contains__)
            heights.append(level + max(rises))
            total += level * len(rises) + sum(rises)
        return heights, total
