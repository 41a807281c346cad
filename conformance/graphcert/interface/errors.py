"""The errors that cross the backend interface."""

from collections.abc import Iterable
from difflib import get_close_matches


class GraphcertError(Exception):
    """An error whose message is complete without a traceback."""


class Unsupported(GraphcertError):
    """The model and request are valid, but this backend does not offer what they need."""


class BadInput(GraphcertError, ValueError):
    """A model, request, feed or file is wrong, or asks for the impossible."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> BadInput:
    """The error for a name that does not exist, with the nearest that do."""
    names = sorted(known)
    message = f"unknown {kind} {name!r}"
    if nearest := get_close_matches(name, names, n=1):
        message += f"; did you mean {nearest[0]!r}?"
    if 0 < len(names) <= 20:
        message += f" (known: {', '.join(names)})"
    return BadInput(message)
