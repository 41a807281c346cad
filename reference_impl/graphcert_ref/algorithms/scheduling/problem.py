"""What the scheduler is told. Steps are numbered from zero, and equal choices keep that order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphcert_ref.algorithms.order import Edges


class Allocation(NamedTuple):
    """Memory that is live from the first of its steps to run until the last, both included."""

    size: int
    steps: Sequence[int]
    from_start: bool = False
    to_end: bool = False


@dataclass(frozen=True)
class Problem:
    predecessors: Edges
    allocations: Sequence[Allocation] = ()
    bins: Sequence[int] | None = None
    """Every step of one bin runs before every step of a higher one."""
    runs: Sequence[Sequence[int]] = ()
    """Steps that run back to back, as listed. Nothing else may have to come between them."""
    priorities: Mapping[int, float] = field(default_factory=dict)
    """Above zero, as early as is legal; below, as late. Higher ones choose first."""
    ties: Sequence[tuple[int, int]] = ()
    """Pairs, already ordered by `predecessors`, to keep as close as is legal."""
