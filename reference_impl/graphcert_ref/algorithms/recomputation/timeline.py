"""Live bytes over a fixed order of tasks, as forward tasks are dropped and kept again.

A dropped task is rerun at most once: just before the first backward task that needs its results,
directly or through other reruns. Results that only pass from one such rerun to the next are not
counted.
"""

from collections.abc import Collection, Iterable, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from graphcert.interface import Array

_MOST_SAMPLES = 1024
_MOST_READERS = 64
_MOST_RERUNS_MOVED = 256
"""With these limits, trying a change takes constant time."""

Spans = tuple[int, int, int, int]
"""The first and last time at which a tensor is live, then those of its recomputed twin."""


class Task(NamedTuple):
    """Tensors are numbered from zero. One that no task writes is there from the start."""

    cost: float
    reads: Sequence[int]
    writes: Sequence[int]
    backward: bool = False
    extra_bytes: int = 0
    """Its scratch, less what it saves by overwriting an operand."""


class Change(NamedTuple):
    """What toggling some tasks would do."""

    toggled: Sequence[int]
    cost: float
    profile: Array
    rerun_at: dict[int, int]
    spans: dict[int, Spans]


class Timeline:
    """`profile` holds the live bytes at evenly spaced tasks, and `cost` that of all reruns."""

    def __init__(
        self, tasks: Sequence[Task], sizes: Sequence[int], results: Collection[int] = ()
    ) -> None:
        self.tasks, self._sizes = tasks, sizes
        self.never = never = len(tasks)
        self.producer = [-1] * len(sizes)
        self._forward_readers: list[list[int]] = [[] for _ in sizes]
        self._last_forward = [0] * len(sizes)
        self._first_backward = [never] * len(sizes)
        self._last_backward = [-1] * len(sizes)
        for at, task in enumerate(tasks):
            for tensor in task.writes:
                self.producer[tensor] = self._last_forward[tensor] = at
            for tensor in task.reads:
                if task.backward:
                    self._first_backward[tensor] = min(self._first_backward[tensor], at)
                    self._last_backward[tensor] = at
                else:
                    self._forward_readers[tensor].append(at)
                    self._last_forward[tensor] = at
        popular = [t for t, r in enumerate(self._forward_readers) if len(r) > _MOST_READERS]
        for tensor in (*results, *popular):
            self._last_forward[tensor] = never - 1
        for tensor in popular:
            self._forward_readers[tensor] = []
        self.always_kept = {self.producer[tensor] for tensor in popular}
        self._stride = -(-never // _MOST_SAMPLES) or 1
        self.reset(())

    def reset(self, dropped: Iterable[int]) -> None:
        self.dropped = set(dropped)
        self.rerun_at = [self.never] * self.never
        for task in sorted(self.dropped, reverse=True):
            self.rerun_at[task] = self._first_need(task)
        self.cost = sum(self.tasks[task].cost for task in self.reruns())
        self._spans = [self._spans_of(tensor) for tensor in range(len(self._sizes))]
        steps = self._no_steps()
        for size, spans in zip(self._sizes, self._spans, strict=True):
            self._add(steps, spans, size)
        self.profile = steps.cumsum()
        extras = [task.extra_bytes for task in self.tasks[:: self._stride]]
        self.profile[: len(extras)] += extras

    def reruns(self) -> frozenset[int]:
        return frozenset(task for task in self.dropped if self.rerun_at[task] < self.never)

    def is_needed(self, task: int) -> bool:
        """Whether the backward pass or a rerun reads its results."""
        return self._first_need(task) < self.never

    def try_toggling(self, toggled: Sequence[int]) -> Change | None:
        """None if it would move too many reruns. Nothing changes until `apply`."""
        self.dropped.symmetric_difference_update(toggled)
        before: dict[int, int] = {}
        pending = sorted(-task for task in toggled)
        while pending and len(before) <= _MOST_RERUNS_MOVED:
            task = -heappop(pending)
            time = self._first_need(task) if task in self.dropped else self.never
            if time != self.rerun_at[task]:
                before[task], self.rerun_at[task] = self.rerun_at[task], time
                for tensor in self.tasks[task].reads:
                    if self.producer[tensor] in self.dropped:
                        heappush(pending, -self.producer[tensor])
        change = None if pending else self._describe(toggled, before)
        for task, time in before.items():
            self.rerun_at[task] = time
        self.dropped.symmetric_difference_update(toggled)
        return change

    def apply(self, change: Change) -> None:
        self.dropped.symmetric_difference_update(change.toggled)
        self.cost, self.profile = self.cost + change.cost, change.profile
        for task, time in change.rerun_at.items():
            self.rerun_at[task] = time
        for tensor, spans in change.spans.items():
            self._spans[tensor] = spans

    def _describe(self, toggled: Sequence[int], before: dict[int, int]) -> Change:
        tasks, never = self.tasks, self.never
        rerun_at = {task: self.rerun_at[task] for task in before}
        cost = sum(tasks[t].cost * ((rerun_at[t] < never) - (before[t] < never)) for t in before)
        touched = {t for task in before for t in (*tasks[task].reads, *tasks[task].writes)}
        spans = {tensor: self._spans_of(tensor) for tensor in touched}
        steps = self._no_steps()
        for tensor, new in spans.items():
            if new != self._spans[tensor]:
                self._add(steps, new, self._sizes[tensor])
                self._add(steps, self._spans[tensor], -self._sizes[tensor])
        return Change(toggled, cost, self.profile + steps.cumsum(), rerun_at, spans)

    def _first_need(self, task: int) -> int:
        time = self.never
        for tensor in self.tasks[task].writes:
            readers = map(self.rerun_at.__getitem__, self._forward_readers[tensor])
            time = min(time, self._first_backward[tensor], *readers)
        return time

    def _spans_of(self, tensor: int) -> Spans:
        task, last = self.producer[tensor], self._last_backward[tensor]
        for reader in self._forward_readers[tensor]:
            if last < self.rerun_at[reader] < self.never:
                last = self.rerun_at[reader]
        if task not in self.dropped:
            return max(task, 0), max(self._last_forward[tensor], last), 0, -1
        if last > self.rerun_at[task] or self._last_backward[tensor] >= 0:
            return task, self._last_forward[tensor], self.rerun_at[task], last
        return task, self._last_forward[tensor], 0, -1

    def _no_steps(self) -> Array:
        return np.zeros(self.never // self._stride + 2)

    def _add(self, steps: Array, spans: Spans, size: int) -> None:
        stride = self._stride
        steps[-(-spans[0] // stride)] += size
        steps[spans[1] // stride + 1] -= size
        if spans[3] >= 0:
            steps[-(-spans[2] // stride)] += size
            steps[spans[3] // stride + 1] -= size
