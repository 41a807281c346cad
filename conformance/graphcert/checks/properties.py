"""Checks for results that have more than one right value: random draws, ties and kinks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcert.checks.base import Evidence, Violation
from graphcert.checks.values import ValueCheck, tensor_of
from graphcert.interface import Array

# These cases hold a step or two of float32 arithmetic, and their faults are of the size of a value.
RELATIVE_ERROR = 1e-3


class _Property(ValueCheck, frozen=True):
    anchor: str


def _result(evidence: Evidence, anchor: str, like: Any = None, run: int = 0) -> Array:
    result = tensor_of(evidence.seen.runs[run], anchor).astype(np.float64)
    if like is not None and result.shape != np.shape(like):
        raise Violation(f"{anchor} of shape {np.shape(like)}", str(result.shape), "wrong shape")
    return result


def _allowance(evidence: Evidence, values: Any) -> float:
    lower_precision = 16 if evidence.backend.precision else 1
    return float(RELATIVE_ERROR * lower_precision * evidence.slack * np.abs(values).max())


def _first(wrong: Array) -> tuple[int, ...]:
    return tuple(map(int, np.argwhere(wrong)[0]))


class ZeroOrKept(_Property, frozen=True):
    """Each element is zero or that of `kept`; `mask`, if there is one, says which."""

    kept: Sequence[Any]
    mask: str | None = None

    def judge(self, evidence: Evidence) -> None:
        result = _result(evidence, self.anchor, self.kept)
        keeps = _result(evidence, self.mask, self.kept) != 0 if self.mask else result != 0
        expected = np.where(keeps, self.kept, 0)
        wrong = ~(np.abs(result - expected) <= _allowance(evidence, self.kept))
        if wrong.any():
            at = _first(wrong)
            raise Violation(f"{self.anchor}{list(at)} = {expected[at]}", str(result[at]), "draw")
        if result.size >= 50 and (keeps.all() or not keeps.any()):
            raise Violation("some elements kept and some dropped", "all alike", "no draw")


class Differs(_Property, frozen=True):
    """Two random draws are not the same: of two anchors, or else of one anchor in two runs."""

    other: str | None = None

    def judge(self, evidence: Evidence) -> None:
        first = _result(evidence, self.anchor)
        second = _result(evidence, self.other or self.anchor, first, run=0 if self.other else 1)
        if np.array_equal(first, second, equal_nan=True):
            expected = f"{self.anchor} to differ from {self.other or 'its value in the next run'}"
            raise Violation(expected, f"the same {first.size} numbers", "one draw used twice")


class Between(_Property, frozen=True):
    """Each element lies between two bounds, which may come in either order."""

    one: Sequence[Any]
    other: Sequence[Any]

    def judge(self, evidence: Evidence) -> None:
        result = _result(evidence, self.anchor, self.one)
        low, high = np.minimum(self.one, self.other), np.maximum(self.one, self.other)
        allowance = _allowance(evidence, [low, high])
        wrong = ~((low - allowance <= result) & (result <= high + allowance))
        if wrong.any():
            at = _first(wrong)
            expected = f"{self.anchor}{list(at)} from {low[at]} to {high[at]}"
            raise Violation(expected, str(result[at]), "out of bounds")


class AddsUpTo(_Property, frozen=True):
    """The elements that `groups` labels with i add up to `totals[i]`."""

    groups: Sequence[Any]
    totals: Sequence[float]

    def judge(self, evidence: Evidence) -> None:
        result = _result(evidence, self.anchor, self.groups)
        sums = np.bincount(np.ravel(self.groups), result.ravel())
        wrong = ~(np.abs(sums - self.totals) <= _allowance(evidence, self.totals))
        if wrong.any():
            (group,) = _first(wrong)
            members = np.argwhere(np.equal(self.groups, group)).tolist()
            expected = f"{self.anchor} at {members} to add up to {self.totals[group]}"
            raise Violation(expected, str(sums[group]), "wrong total")
