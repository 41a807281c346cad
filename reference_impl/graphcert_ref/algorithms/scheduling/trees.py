"""An order that is optimal when each result has one reader, and a good guess otherwise.

This is Liu's algorithm (1987). A subtree's memory profile is cut into hills and valleys, and
siblings interleave their pieces so that those which fall furthest from their hill go first.
"""

from itertools import chain
from typing import NamedTuple

from graphcert_ref.algorithms.scheduling.memory import Memory


class _Piece(NamedTuple):
    """A stretch of the order, as the ends of a linked list. Bytes are relative to its start."""

    hill: int
    valley: int
    first: int
    last: int


def tree_order(memory: Memory) -> list[int]:
    """Treat each unit as feeding only its first reader, and shared memory as free."""
    count = len(memory.predecessors)
    following = [-1] * count
    subtrees: list[list[list[_Piece]]] = [[] for _ in range(count + 1)]
    for unit in range(count):
        pieces = _interleave(subtrees[unit], following)
        subtrees[unit] = []
        _append(pieces, _piece_of(memory, unit), following)
        subtrees[min(memory.successors[unit], default=count)].append(pieces)
    wanted = []
    for piece in _interleave(subtrees[count], following):
        wanted.append(piece.first)
        while wanted[-1] != piece.last:
            wanted.append(following[wanted[-1]])
    return _make_legal(memory, sorted(wanted, key=memory.ranks.__getitem__))


def _piece_of(memory: Memory, unit: int) -> _Piece:
    opened = closed = 0
    for allocation in memory.touches[unit]:
        users = memory.users[allocation]
        if len(users) + memory.from_start[allocation] + memory.to_end[allocation] == 2:
            if not memory.from_start[allocation] and unit == min(users):
                opened += memory.sizes[allocation]
            else:
                closed += memory.sizes[allocation]
    return _Piece(opened + max(memory.private[unit]), opened - closed, unit, unit)


def _interleave(siblings: list[list[_Piece]], following: list[int]) -> list[_Piece]:
    if len(siblings) == 1:
        return siblings[0]
    pieces: list[_Piece] = []
    for piece in sorted(chain.from_iterable(siblings), key=lambda p: p.valley - p.hill):
        _append(pieces, piece, following)
    return pieces


def _append(pieces: list[_Piece], piece: _Piece, following: list[int]) -> None:
    """Keep hills falling and valleys rising, by joining the pieces that break either rule."""
    while pieces and (piece.valley <= 0 or pieces[-1].valley + piece.hill >= pieces[-1].hill):
        hill, valley, first, last = pieces.pop()
        following[last] = piece.first
        piece = _Piece(max(hill, valley + piece.hill), valley + piece.valley, first, piece.last)
    pieces.append(piece)


def _make_legal(memory: Memory, wanted: list[int]) -> list[int]:
    """Run whatever a unit still waits for just before it."""
    seen = [False] * len(wanted)
    order = []
    for target in wanted:
        if seen[target]:
            continue
        seen[target] = True
        stack = [(target, iter(memory.predecessors[target]))]
        while stack:
            for earlier in stack[-1][1]:
                if not seen[earlier]:
                    seen[earlier] = True
                    stack.append((earlier, iter(memory.predecessors[earlier])))
                    break
            else:
                order.append(stack.pop()[0])
    return order
