"""The errors that cross the backend interface."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

import msgspec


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


def with_suggestion(error: Exception, kind: Any) -> str:
    """msgspec's complaint about a `kind`, with the nearest name if one is misspelt."""
    found = re.search(r"unknown field `(.*?)`|Invalid (?:enum )?value '(.*?)'", str(error))
    if found is None:
        return str(error)
    names = set(_names_in(msgspec.json.schema(kind)))
    nearest = get_close_matches(found[1] or found[2] or "", names, n=1)
    return f"{error}; did you mean {nearest[0]!r}?" if nearest else str(error)


def _names_in(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from map(str, [*schema.get("properties", ()), *schema.get("enum", ())])
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _names_in(part)
