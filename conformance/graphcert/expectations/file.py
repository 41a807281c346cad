"""Reads expectations, and says what they expect of a case."""

import math
import tomllib
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from graphcert.cases.registry import matcher
from graphcert.interface import BadInput
from graphcert.interface.errors import unknown_name, with_suggestion
from graphcert.judge.verdict import Outcome

EXPECTATIONS_VERSION = 1
MAX_BYTES = 16 << 20


class _Entry(msgspec.Struct, forbid_unknown_fields=True, dict=True):
    cases: str | list[str]
    reason: Annotated[str, msgspec.Meta(min_length=1)]

    @property
    def globs(self) -> list[str]:
        return [self.cases] if isinstance(self.cases, str) else self.cases

    @cached_property
    def matches(self) -> Callable[[str], object]:
        return matcher(self.globs)


class Expect(_Entry):
    outcome: str | list[str] = Outcome.FAIL
    """Several, for a case that is not deterministic."""

    def __post_init__(self) -> None:
        for name in set(self.outcomes) - set(Outcome):
            raise unknown_name("outcome", name, map(str, Outcome))

    @property
    def outcomes(self) -> list[str]:
        return [str(self.outcome)] if isinstance(self.outcome, str) else self.outcome


class Loosen(_Entry, kw_only=True):
    slack: float
    """Multiplies every tolerance."""

    def __post_init__(self) -> None:
        if not 1 <= self.slack < math.inf:
            raise BadInput(f"slack must be finite and at least 1, but is {self.slack}")


_E = TypeVar("_E", bound=_Entry)


class Expectations(msgspec.Struct, forbid_unknown_fields=True):
    """Where several entries match a case, the last one counts."""

    version: int = EXPECTATIONS_VERSION
    list_unsupported: bool = False
    """Unsupported cases must be listed too, so that a lost feature fails the run."""
    expect: list[Expect] = []
    loosen: list[Loosen] = []

    def expected(self, case_id: str) -> Expect | None:
        return _last_match(self.expect, case_id)

    def loosened(self, case_id: str) -> Loosen | None:
        return _last_match(self.loosen, case_id)

    def needs_listing(self, outcome: Outcome) -> bool:
        return outcome.is_fault or (self.list_unsupported and outcome is Outcome.UNSUPPORTED)

    def unmatched(self, case_ids: Collection[str]) -> list[str]:
        """The globs that match none of these cases."""
        globs = [glob for entry in (*self.expect, *self.loosen) for glob in entry.globs]
        return [g for g in globs if g not in case_ids and not any(map(matcher([g]), case_ids))]


def _last_match(entries: Sequence[_E], case_id: str) -> _E | None:
    return next((entry for entry in reversed(entries) if entry.matches(case_id)), None)


def read_text(path: Path) -> str:
    if not path.is_file():
        raise BadInput(f"{path} is not a file; --update-expectations writes a new one")
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text: {error}") from None


def parse(text: str, source: object = "expectations") -> Expectations:
    try:
        content = tomllib.loads(text)
        if (version := content.get("version", EXPECTATIONS_VERSION)) != EXPECTATIONS_VERSION:
            raise BadInput(f"it has version {version!r}, but this kit reads {EXPECTATIONS_VERSION}")
        return msgspec.convert(content, Expectations)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{source}: {with_suggestion(error, Expectations)}") from None
