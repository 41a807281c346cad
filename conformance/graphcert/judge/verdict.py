"""The outcomes of checks and cases."""

import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Literal

import msgspec

Part = Literal["values", "structure"]
Basis = Literal["declared", "measured"]


class Outcome(StrEnum):
    """In rising order of precedence."""

    UNSUPPORTED = "unsupported"
    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"
    TIMEOUT = "timeout"
    CRASH = "crash"

    @property
    def is_fault(self) -> bool:
        return self not in (Outcome.PASS, Outcome.UNSUPPORTED)


class Verdict(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one check found."""

    check: str
    rule: str
    part: Part
    outcome: Outcome
    message: str = ""
    """For a failure, what was expected and what was seen; for unsupported, the reason."""
    symptom: str = ""
    """The kind of failure, free of names and numbers, so that like failures compare equal."""
    basis: Basis = "measured"
    score: float | None = None
    """Peak memory over the least possible. It is reported, and never fails a core rule."""


class CaseResult(msgspec.Struct, frozen=True):
    """Values and structure are scored apart, so that an unsupported part is never a pass."""

    id: str
    verdicts: Sequence[Verdict]

    @property
    def outcome(self) -> Outcome:
        """The worst fault; or else a pass, if any part passed."""
        parts = (self.outcome_of("values"), self.outcome_of("structure"))
        return _highest(part for part in parts if part is not None)

    @property
    def faults(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.outcome.is_fault]

    def outcome_of(self, part: Part) -> Outcome | None:
        """None if the case has no such check. A part passes only if all its checks were made."""
        outcomes = {verdict.outcome for verdict in self.verdicts if verdict.part == part}
        if outcomes == {Outcome.PASS, Outcome.UNSUPPORTED}:
            return Outcome.UNSUPPORTED
        return _highest(outcomes) if outcomes else None


def _highest(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=list(Outcome).index, default=Outcome.UNSUPPORTED)


def symptom_of(message: str) -> str:
    """An error's first line, less the names and numbers that differ from case to case."""
    line = message.strip().partition("\n")[0][:2000]
    line = re.sub(r"\([^()]*::[^()]*\)|\b(\w+::)+(?=\w+::)", "", line)  # C++ signatures are long
    line = re.sub(r"'[^']*'|\"[^\"]*\"", "_", line)
    line = re.sub(r"\S*_\d\S*|\S*/\S+|-?\d[\w.]*", "_", line)
    return re.sub(r"_(?:[, ]+_)+", "_", line).replace("[]", "[_]")[:200]
