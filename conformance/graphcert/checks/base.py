"""What every check is made of."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import ClassVar

import msgspec

from graphcert.cases.case import Case
from graphcert.interface import Capability, Description, Executed, Plan, Request
from graphcert.judge.observation import BackendError, Observation
from graphcert.judge.verdict import Basis, Part


class Violation(Exception):
    """The rule is broken. `symptom` is the kind of breach, with no names or numbers in it."""

    def __init__(self, expected: str, seen: str, symptom: str = "") -> None:
        super().__init__(f"expected: {expected}\nseen:     {seen}")
        self.symptom = symptom


class NothingToCheck(Exception):
    """What the check looks for is not there to see, so it is unsupported, and not a pass."""


@dataclass(frozen=True)
class Held:
    """What a check that passed has to report."""

    note: str = ""
    score: float | None = None


@dataclass(frozen=True)
class Evidence:
    case: Case
    backend: Description
    seen: Observation
    under: Callable[[Request], Observation]
    """Compiles and runs the case afresh under another request, to compare with."""
    slack: float = 1.0
    """The factor by which the vendor has loosened tolerances."""
    cache: bool = True
    """Whether expected values are worth keeping on disk."""
    refusal: str | None = None
    """The backend's message, if it refused the request."""

    @property
    def plan(self) -> Plan:
        if self.seen.plan is None:
            raise NothingToCheck("the backend showed no plan for this case")
        return self.seen.plan

    @property
    def trace(self) -> Sequence[Executed]:
        """That of the first run."""
        if not self.seen.runs:
            raise BackendError("a case that never runs has no trace")
        if (trace := self.seen.runs[0].trace) is None:
            raise NothingToCheck("the backend showed no trace for this case")
        return trace


class _Switched(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    needs: tuple[Capability, ...] = ()
    """The switches and hints that must have reached the backend."""


class Check(_Switched, frozen=True, tag=True, tag_field="check"):
    """One question about a compiled case. Its fields are plain data, so it can be stored.

    It is asked only of a backend that declares all of `shows` and `needs`. One that cites an exact
    rule is left out altogether, unless the backend follows the reference policy.
    """

    part: ClassVar[Part] = "structure"
    basis: ClassVar[Basis] = "declared"
    shows: ClassVar[tuple[Capability, ...]] = ()
    """What the backend must show. With HOST_MEMORY, the run's peak is measured."""

    rule: str

    def basis_in(self, evidence: Evidence) -> Basis:
        return self.basis

    def judge(self, evidence: Evidence) -> Held | None:
        """Return if the rule holds; else raise `Violation` or `NothingToCheck`."""
        raise NotImplementedError


@cache
def check_types() -> tuple[type[Check], ...]:
    """Every kind of check, for reading stored cases."""
    package = import_module("graphcert.checks")
    found: dict[type[Check], None] = {}
    for info in pkgutil.iter_modules(package.__path__, "graphcert.checks."):
        for member in vars(import_module(info.name)).values():
            if isinstance(member, type) and issubclass(member, Check):
                found[member] = None
    return tuple(kind for kind in found if kind.judge is not Check.judge)
