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


def named_size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not (name and number.isdecimal() and len(number) < 18):
        raise argparse.ArgumentTypeError(f"takes NAME=N, as in batch=2, not {text!r}")
    return name, int(number)
