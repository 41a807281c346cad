"""Linear-time list scheduling.

Running a ready step that frees at least what it allocates can raise no later step, so it is
always safe if the step itself fits under the peak. The same holds for a short chain of steps.
"""

from collections.abc import Sequence
from heapq import heappop, heappush

from graphcert_ref.algorithms.order import positions
from graphcert_ref.algorithms.scheduling.memory import Memory

_LONGEST_CHAIN = 6
_WIDE = 64
"""A unit that touches more allocations than this is tried early only once."""


def sweep(memory: Memory, order: Sequence[int], ceiling: int, *, greedy: bool = False) -> list[int]:
    """Follow a legal order, but free memory as early as `ceiling` allows.

    If `greedy`, take whatever adds least instead, and follow `order` only among equals.
    """
    return _Sweep(memory, order, ceiling).finish(greedy)


class _Sweep:
    def __init__(self, memory: Memory, order: Sequence[int], ceiling: int) -> None:
        self.memory, self.order, self.ceiling = memory, order, ceiling
        self.position = positions(order)
        self.level = memory.initial_bytes
        self.done = [False] * len(order)
        self.result: list[int] = []
        self.waiting = [len(before) for before in memory.predecessors]
        self.opened = list(memory.from_start)
        # An allocation that lasts to the end has one more user, which never runs.
        self.users_left = [len(u) + end for u, end in zip(memory.users, memory.to_end, strict=True)]
        self.growth = [0] * len(order)
        for size, users, opened, left in zip(
            memory.sizes, memory.users, self.opened, self.users_left, strict=True
        ):
            for unit in users:
                self.growth[unit] += size * ((not opened) - (left == 1))
        self.tried: set[int] = set()
        self.ready: list[tuple[int, int, int, int]] = []
        self.passed_over: list[tuple[int, int, int, int]] = []
        for unit in order:
            self._offer(unit)

    def finish(self, greedy: bool) -> list[int]:
        ready, done, ranks = self.ready, self.done, self.memory.ranks
        for expected in self.order:
            while not done[expected]:
                while ready and ready[0][0] <= ranks[expected]:
                    unit = (entry := heappop(ready))[-1]
                    if done[unit]:
                        continue
                    if unit == expected and entry[1] <= 0:
                        self._run(unit)
                        break
                    if chain := self._freeing_chain(unit):
                        for link in chain:
                            self._run(link)
                        break
                    if greedy:
                        heappush(self.passed_over, entry)
                else:
                    self._run(self._least_growing() if greedy else expected)
        return self.result

    def _least_growing(self) -> int:
        while self.done[unit := heappop(self.passed_over)[-1]]:
            pass
        return unit

    def _offer(self, unit: int) -> None:
        if not self.waiting[unit] and not self.done[unit]:
            entry = (self.memory.ranks[unit], self.growth[unit], self.position[unit], unit)
            heappush(self.ready, entry)

    def _freeing_chain(self, unit: int) -> list[int]:
        """The unit and those that only it holds up, if together they leave no more live."""
        memory, opened, users_left = self.memory, self.opened, self.users_left
        sizes = memory.sizes
        touched: dict[int, int] = {}
        chain: list[int] = []
        level = self.level
        while len(chain) < _LONGEST_CHAIN:
            if len(memory.touches[unit]) > _WIDE:
                if unit in self.tried or self.growth[unit] > 0:
                    break
                self.tried.add(unit)
            before = level
            rise = memory.private[unit][0]
            if len(memory.private[unit]) > 1:
                rise = self._rise(unit, touched)
            for allocation in memory.touches[unit]:
                touched[allocation] = count = touched.get(allocation, 0) + 1
                if count == 1 and not opened[allocation]:
                    level += sizes[allocation]
                    rise += sizes[allocation] * (len(memory.private[unit]) == 1)
                if count == users_left[allocation]:
                    level -= sizes[allocation]
            if before + rise > self.ceiling:
                break
            chain.append(unit)
            if level <= self.level:
                return chain
            for later in memory.successors[unit][:_LONGEST_CHAIN]:
                if self.waiting[later] == 1 and memory.ranks[later] == memory.ranks[unit]:
                    unit = later
                    break
            else:
                break
        return []

    def _rise(self, unit: int, touched: dict[int, int]) -> int:
        return max(
            self.memory.rises(
                unit,
                lambda a: not self.opened[a] and a not in touched,
                lambda a: self.users_left[a] == touched.get(a, 0) + 1,
            )
        )

    def _run(self, unit: int) -> None:
        memory, growth, done = self.memory, self.growth, self.done
        done[unit] = True
        self.result.append(unit)
        self.level += growth[unit]
        for allocation in memory.touches[unit]:
            self.users_left[allocation] -= 1
            cheaper = (not self.opened[allocation]) + (
                self.users_left[allocation] == 1 and not memory.to_end[allocation]
            )
            if cheaper:
                self.opened[allocation] = True
                for user in memory.users[allocation]:
                    if not done[user]:
                        growth[user] -= cheaper * memory.sizes[allocation]
                        self._offer(user)
        for later in memory.successors[unit]:
            self.waiting[later] -= 1
            self._offer(later)
