"""The table of moves, and the conditions that they put on their first operand."""

from collections.abc import Callable
from typing import TypeVar

from graphcert_tools.fuzz.draft import Draft, Move, Term

MOVES: dict[str, Move] = {}
_Play = TypeVar("_Play", bound=Callable[[Draft, Term], object])


def move(
    *conditions: Callable[[Term], bool],
    differentiable: bool = True,
    since: int = 1,
    nests: bool = False,
) -> Callable[[_Play], _Play]:
    def register(play: _Play) -> _Play:
        def accepts(x: Term) -> bool:
            return all(condition(x) for condition in conditions)

        MOVES[play.__name__] = Move(play, accepts, differentiable, since, nests)
        return play

    return register


def floating(x: Term) -> bool:
    return x.is_float


def not_double(x: Term) -> bool:
    """Few engines have float64 kernels for convolutions and the rarer activations."""
    return x.is_float and x.dtype.itemsize < 8


def exact(x: Term) -> bool:
    return x.exact


def rank(low: int, high: int = 5) -> Callable[[Term], bool]:
    return lambda x: low <= x.rank <= high
