"""Search the orders of a short stretch of a schedule.

What is live depends only on *which* units have run, so a state is a set of them: a bit mask.
"""

from collections.abc import Iterator, Sequence

from graphcert_ref.algorithms.scheduling.memory import Memory

_BEAM_WIDTH = 12


class Window:
    """The units at positions `start` to `stop`. Bytes are relative to the level at `start`."""

    def __init__(
        self, memory: Memory, order: Sequence[int], position: Sequence[int], start: int, stop: int
    ) -> None:
        self._memory = memory
        self._units = units = order[start:stop]
        self._known_rises: dict[object, tuple[int, int]] = {}
        # Two more bits stand for all that ran before the window, and all that runs after it.
        self._start = before = 1 << len(units)
        after = before << 1
        self._end = after - 1

        def mask(members: Sequence[int]) -> int:
            bits = 0
            for member in members:
                at = position[member]
                bits |= before if at < start else after if at >= stop else 1 << at - start
            return bits

        self._users = {
            a: mask(memory.users[a]) | before * memory.from_start[a] | after * memory.to_end[a]
            for a in {a for unit in units for a in memory.touches[unit]}
        }
        # Looking at a widely shared allocation takes as long as several states.
        self.states_searched = sum(len(memory.users[a]) for a in self._users) // 64
        ranks = memory.ranks
        self._candidates = [
            (
                1 << at,
                mask(memory.predecessors[unit])
                | sum(1 << k for k in range(at) if ranks[units[k]] < ranks[unit]),
                [(self._users[a], memory.sizes[a]) for a in memory.touches[unit]],
                unit,
            )
            for at, unit in enumerate(units)
        ]

    def _moves(self, state: int) -> Iterator[tuple[int, int, int, int, int]]:
        """For each ready unit: growth, highest rise, summed rise, next state and the unit."""
        missing = ~state
        for bit, needs, touches, unit in self._candidates:
            if state & bit or needs & missing:
                continue
            opened = closed = 0
            for users, size in touches:
                if not users & state:
                    opened += size
                if users & missing == bit:
                    closed += size
            private = self._memory.private[unit]
            if len(private) == 1:
                yield opened - closed, opened + private[0], opened + private[0], state | bit, unit
            else:
                yield opened - closed, *self._rises(unit, state, bit), state | bit, unit

    def _rises(self, unit: int, state: int, bit: int) -> tuple[int, int]:
        """The highest and the sum. A unit may have thousands of steps, so these are remembered."""
        touches, users = self._memory.touches[unit], self._users
        opened = frozenset(a for a in touches if not users[a] & state)
        closed = frozenset(a for a in touches if users[a] & ~state == bit)
        if (key := (unit, opened, closed)) not in self._known_rises:
            rises = self._memory.rises(unit, opened.__contains__, closed.__contains__)
            self._known_rises[key] = max(rises), sum(rises)
        return self._known_rises[key]

    def lower_peak(self, effort: int) -> list[int] | None:
        """The order with the least peak that `effort` states can find, if it is a new one."""
        best = None
        dead_ends: set[int] = set()  # one that fails under a ceiling fails under any lower one
        ceiling = self._peak(self._units) - 1
        while order := self._fit(ceiling, dead_ends, effort):
            best, ceiling = order, self._peak(order) - 1
        return best

    def _peak(self, order: Sequence[int]) -> int:
        state, level, peak = self._start, 0, 0
        for unit in order:
            growth, rise, _, state, _ = next(m for m in self._moves(state) if m[-1] == unit)
            peak, level = max(peak, level + rise), level + growth
        return peak

    def _fit(self, ceiling: int, dead_ends: set[int], effort: int) -> list[int] | None:
        """Depth-first search for an order that never rises above `ceiling`."""

        def extend(state: int, level: int) -> list[int] | None:
            if state == self._end:
                return []
            if state in dead_ends or self.states_searched > effort:
                return None
            self.states_searched += 1
            moves = []
            for move in self._moves(state):
                if level + move[1] <= ceiling:
                    if move[0] <= 0:  # it frees memory and fits, so nothing else need be tried
                        moves = [move]
                        break
                    moves.append(move)
            for growth, _, _, following, unit in sorted(moves):
                if (rest := extend(following, level + growth)) is not None:
                    return [unit, *rest]
            dead_ends.add(state)
            return None

        return extend(self._start, 0) if ceiling >= 0 else None

    def least_liveness(self, ceiling: int) -> list[int] | None:
        """Beam search for the least summed liveness under `ceiling`; exact on narrow graphs."""
        beam: dict[int, tuple[int, int, tuple[int, ...]]] = {self._start: (0, 0, ())}
        for _ in self._units:
            reached: dict[int, tuple[int, int, tuple[int, ...]]] = {}
            for state, (total, level, path) in beam.items():
                for growth, rise, rises, following, unit in self._moves(state):
                    if level + rise <= ceiling:
                        steps = len(self._memory.private[unit])
                        cost = total + level * steps + rises
                        if following not in reached or cost < reached[following][0]:
                            reached[following] = (cost, level + growth, (*path, unit))
            beam = dict(sorted(reached.items(), key=lambda item: item[1])[:_BEAM_WIDTH])
        return list(beam[self._end][2]) if beam else None
