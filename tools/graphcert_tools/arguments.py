"""Types for command-line arguments."""

import argparse
from collections.abc import Callable
from typing import TypeVar

_N = TypeVar("_N", int, float)


def positive(kind: type[_N]) -> Callable[[str], _N]:
    def number(text: str) -> _N:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError(f"must be above zero, but is {text}")
        return value

    return number
