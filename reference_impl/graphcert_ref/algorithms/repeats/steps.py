"""The sequence in which repeats are sought."""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from graphcert.interface import Array


class Step(NamedTuple):
    """Steps with equal symbols are equivalent. Tensors are numbered from zero."""

    symbol: int
    value: float
    reads: Sequence[int] = ()
    writes: Sequence[int] = ()


class Wiring:
    """What each run is worth, and how it is wired, in a form that does not depend on its start."""

    def __init__(self, steps: Sequence[Step], results: Collection[int]) -> None:
        self.steps = steps
        self._worth_before = [0.0, *accumulate(step.value for step in steps)]
        # A slot is one operand or result of one step.
        slots = [tensor for step in steps for tensor in (*step.reads, *step.writes)]
        self._first_slot = np.cumsum([0, *(len(s.reads) + len(s.writes) for s in steps)])
        never = 2 * len(slots)
        last_slot: dict[int, int] = {}
        back = []
        for slot, tensor in enumerate(slots):
            back.append(slot - last_slot.get(tensor, -never))
            last_slot[tensor] = slot
        last_slot.update(dict.fromkeys(results, never))
        self._back = np.array(back, np.int64)
        self._needed_until = np.array(
            [
                slot
                for step in steps
                for slot in (*[-1] * len(step.reads), *map(last_slot.__getitem__, step.writes))
            ],
            np.int64,
        )
        self.last_use = {t: at for at, s in enumerate(steps) for t in (*s.reads, *s.writes)}
        self.last_use.update(dict.fromkeys(results, len(steps)))

    def worth(self, start: int, length: int) -> float:
        """Rounded, so that ten steps of 0.1 do not exceed 1."""
        return round(self._worth_before[start + length] - self._worth_before[start], 4)

    def signatures(self, starts: Array, length: int) -> list[bytes]:
        """For runs of equivalent steps: equal if they have the same inner edges, share outside
        operands in the same way, and hand out the same results."""
        first = self._first_slot[starts][:, None]
        width = self._first_slot[starts[0] + length] - first[0, 0]
        within = np.arange(width)
        slots = first + within
        back = self._back[slots]
        code = back * (back <= within) - (self._needed_until[slots] >= first + width)
        return [row.tobytes() for row in code]
