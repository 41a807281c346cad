"""The least peak memory of any order of a graph's nodes, found by exact search."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from math import prod

import onnx
from onnx import helper

MAX_STATES = 500_000


class SearchTooLarge(Exception):
    """The graph has too many partial orders for an exact search."""


@dataclass(frozen=True)
class Task:
    name: str
    reads: frozenset[str]
    writes: frozenset[str]


@dataclass(frozen=True)
class Problem:
    """Tasks to put in order, listed in one legal order, with nothing done in place.

    A value is live from its writer (the start, if it has none) to its last reader, both included,
    or to the end if it is `kept`. Values with no entry in `sizes` cost nothing.
    """

    tasks: Sequence[Task]
    sizes: Mapping[str, int]
    kept: frozenset[str]

    @classmethod
    def of_model(cls, model: onnx.ModelProto, anchors: Iterable[str]) -> "Problem":
        """For a model with static shapes and no subgraphs. Initializers cost nothing."""
        graph = onnx.shape_inference.infer_shapes(model).graph
        sizes = {}
        for info in (*graph.input, *graph.value_info, *graph.output):
            tensor = info.type.tensor_type
            width = helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
            sizes[info.name] = width * prod(dim.dim_value for dim in tensor.shape.dim)
        for initializer in graph.initializer:
            sizes.pop(initializer.name, None)
        tasks = [
            Task(n.name, frozenset(n.input) - {""}, frozenset(n.output) - {""}) for n in graph.node
        ]
        return cls(tasks, sizes, frozenset(anchors))

    def grouped(self, ranks: Mapping[str, int]) -> "Problem":
        """One task for each rank, in order. A value that is read only inside one costs nothing."""
        groups: dict[int, list[Task]] = {}
        read_at: dict[str, set[int]] = {}
        for task in self.tasks:
            groups.setdefault(ranks[task.name], []).append(task)
            for name in task.reads:
                read_at.setdefault(name, set()).add(ranks[task.name])
        tasks = []
        for rank, group in sorted(groups.items()):
            reads = frozenset(name for task in group for name in task.reads)
            writes = frozenset(name for task in group for name in task.writes)
            inner = {name for name in writes - self.kept if read_at.get(name) == {rank}}
            tasks.append(Task(group[0].name, reads - writes, writes - inner))
        return replace(self, tasks=tasks)

    def size(self, names: Iterable[str]) -> int:
        return sum(self.sizes.get(name, 0) for name in names)

    @property
    def bytes_at_start(self) -> int:
        needed = self.kept.union(*(task.reads for task in self.tasks))
        return self.size(needed.difference(*(task.writes for task in self.tasks)))

    def peak(self, order: Sequence[Task]) -> int:
        last_use = {name: task for task in order for name in task.reads | task.writes}
        live = peak = self.bytes_at_start
        for task in order:
            live += self.size(task.writes)
            peak = max(peak, live)
            live -= self.size(
                n for n in (task.reads | task.writes) - self.kept if last_use[n] is task
            )
        return peak


def least_peak(problem: Problem) -> int:
    """Best-first search over the sets of finished tasks, since what is live depends on no more."""
    moves = _moves(problem)
    everything = (1 << len(moves)) - 1
    start = problem.bytes_at_start
    frontier, best = [(start, 0, 0, start)], {0: start}
    while True:
        peak, depth, done, live = heappop(frontier)
        if done == everything:
            return peak
        if peak > best[done]:
            continue
        options = []
        for bit, needs, made, releases in moves:
            if done & bit or needs & ~done:
                continue
            after = done | bit
            freed = sum(size for users, size in releases if not users & ~after)
            option = (max(peak, live + made), depth - 1, after, live + made - freed)
            # A task that frees what it makes and sets no new peak can only gain by going first.
            if freed >= made and option[0] == peak:
                options = [option]
                break
            options.append(option)
        for option in options:
            if option[2] not in best or option[0] < best[option[2]]:
                best[option[2]] = option[0]
                heappush(frontier, option)
        if len(best) > MAX_STATES:
            raise SearchTooLarge(f"over {MAX_STATES:,} partial orders of {len(moves)} steps")


def _moves(problem: Problem) -> list[tuple[int, int, int, list[tuple[int, int]]]]:
    """For each task: its bit, the tasks it needs, the bytes it makes, and what it may release."""
    writer: dict[str, int] = {}
    users: dict[str, int] = {}
    for index, task in enumerate(problem.tasks):
        writer.update(dict.fromkeys(task.writes, 1 << index))
        for name in task.reads | task.writes:
            users[name] = users.get(name, 0) | 1 << index
    return [
        (
            1 << index,
            sum({writer.get(name, 0) for name in task.reads}),
            problem.size(task.writes),
            [(users[n], problem.size([n])) for n in (task.reads | task.writes) - problem.kept],
        )
        for index, task in enumerate(problem.tasks)
    ]
