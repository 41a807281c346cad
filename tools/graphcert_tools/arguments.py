"""Command-line arguments that several commands have."""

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


def _named_size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not (name and number.isdecimal() and len(number) < 18):
        raise argparse.ArgumentTypeError(f"takes NAME=N, as in batch=2, not {text!r}")
    return name, int(number)


def add_size_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        type=_named_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="a symbolic size; may be repeated. Those left out get small defaults",
    )
