"""Orders of a directed acyclic graph whose nodes are the numbers from zero."""

from collections.abc import Callable, Iterable, Sequence
from heapq import heapify, heappop, heappush

Edges = Sequence[Sequence[int]]
"""For each node, its neighbours in one direction."""


class Cycle(ValueError):
    """The constraints cannot all hold. Each of `nodes` must run before the next, in a ring."""

    def __init__(self, nodes: Sequence[int]) -> None:
        super().__init__(f"cycle through {list(nodes)}")
        self.nodes = nodes


def transpose(edges: Edges) -> list[list[int]]:
    """The same graph with every edge turned round."""
    turned: list[list[int]] = [[] for _ in edges]
    for node, neighbours in enumerate(edges):
        for neighbour in neighbours:
            turned[neighbour].append(node)
    return turned


def positions(order: Sequence[int]) -> list[int]:
    """The inverse of a permutation."""
    return sorted(range(len(order)), key=order.__getitem__)


def topological(predecessors: Edges) -> list[int]:
    """The legal order that always takes the lowest-numbered ready node."""
    if all(p < node for node, before in enumerate(predecessors) for p in before):
        return list(range(len(predecessors)))
    successors = transpose(predecessors)
    waiting = [len(before) for before in predecessors]
    ready = [node for node, count in enumerate(waiting) if not count]
    heapify(ready)
    order = []
    while ready:
        order.append(node := heappop(ready))
        for later in successors[node]:
            waiting[later] -= 1
            if not waiting[later]:
                heappush(ready, later)
    if len(order) == len(waiting):
        return order
    node = next(node for node, count in enumerate(waiting) if count)
    walked: dict[int, int] = {}
    while node not in walked:
        walked[node] = len(walked)
        node = next(p for p in predecessors[node] if waiting[p])
    raise Cycle(list(walked)[walked[node] :][::-1])


def reach(
    starts: Iterable[int],
    neighbours: Callable[[int], Iterable[int]],
    admit: Callable[[int], bool],
    limit: int | None = None,
) -> set[int]:
    """`starts` and the admitted nodes that they lead to; or more than `limit` of them."""
    found = set(starts)
    stack = list(found)
    while stack and (limit is None or len(found) <= limit):
        for node in neighbours(stack.pop()):
            if node not in found and admit(node):
                found.add(node)
                stack.append(node)
    return found


class GrowingOrder:
    """A legal order that is mended as edges arrive (Pearce and Kelly's algorithm).

    An edge that agrees with the order costs nothing. Any other costs a search of the nodes that
    lie between its ends. Removing an edge leaves the order legal.
    """

    def __init__(self, predecessors: Edges) -> None:
        self.position = positions(topological(predecessors))
        self._before = [list(nodes) for nodes in predecessors]
        self._after = transpose(predecessors)

    def add(self, first: int, second: int) -> bool:
        """Require `first` before `second`, unless that would close a cycle."""
        position = self.position
        low, high = position[second], position[first]
        if low <= high:
            pushed = reach([second], self._after.__getitem__, lambda n: position[n] <= high)
            if first in pushed:
                return False
            pulled = reach([first], self._before.__getitem__, lambda n: position[n] > low)
            moved = sorted(pulled, key=position.__getitem__)
            moved += sorted(pushed, key=position.__getitem__)
            for node, slot in zip(moved, sorted(position[n] for n in moved), strict=True):
                position[node] = slot
        self._after[first].append(second)
        self._before[second].append(first)
        return True

    def undo(self, first: int, second: int) -> None:
        """Remove the edge that was added last."""
        self._after[first].pop()
        self._before[second].pop()
