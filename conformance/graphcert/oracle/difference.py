"""Compares a result with what is expected, and says where and how far it is off."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcert.cases.case import Expected
from graphcert.interface import Array


@dataclass(frozen=True)
class Difference:
    symptom: str
    expected: str
    seen: str


def difference(expected: Expected, seen: Any, slack: float = 1.0) -> Difference | None:
    """None if they agree. Kind, type and shape are compared before any number."""
    want = expected.value
    if _kind(want) != _kind(seen):
        return Difference("wrong kind of value", _kind(want), _kind(seen))
    if want is None:
        return None
    if isinstance(want, list):
        return _of_sequence(expected, seen, slack)
    want, seen = np.asarray(want), np.asarray(seen)
    if _type(want) != _type(seen):
        return Difference("wrong dtype", f"dtype {_type(want)}", f"dtype {_type(seen)}")
    if want.shape != seen.shape:
        return Difference("wrong shape", f"shape {list(want.shape)}", f"shape {list(seen.shape)}")
    if _type(want) == "string":
        want, seen = want.astype(str), seen.astype(str)
    if want.tobytes() == seen.tobytes():
        return None
    with np.errstate(all="ignore"):
        return _of_elements(want, seen, np.asarray(expected.tolerance) * slack)


def is_judged(expected: Expected) -> bool:
    """False if every element is too ill-conditioned to judge."""
    if isinstance(expected.value, list):
        return not expected.value or any(map(is_judged, items_of(expected)))
    return not np.size(expected.value) or bool(np.isfinite(np.asarray(expected.tolerance)).any())


def items_of(sequence: Expected) -> list[Expected]:
    """Each with its own tolerance."""
    tolerance = sequence.tolerance
    each = tolerance if isinstance(tolerance, Sequence) else [tolerance] * len(sequence.value)
    return list(map(Expected, sequence.value, each))


def _kind(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"a sequence of {len(value)}"
    return "no value" if value is None else "a tensor"


def _type(array: Array) -> str:
    return "string" if array.dtype.kind in "OSUT" else array.dtype.name


def _of_sequence(expected: Expected, seen: Any, slack: float) -> Difference | None:
    for at, (want, item) in enumerate(zip(items_of(expected), seen, strict=True)):
        if found := difference(want, item, slack):
            return Difference(found.symptom, f"item {at}: {found.expected}", found.seen)
    return None


def _of_elements(want: Array, seen: Array, tolerance: Array) -> Difference | None:
    tolerance = np.broadcast_to(tolerance, want.shape)
    wrong = np.asarray((want != seen) & (tolerance != np.inf))
    gap: Array = np.zeros(want.shape)
    if _type(want) != "string":
        wide = np.complex128 if want.dtype.kind == "c" else np.float64
        a, b = want.astype(wide), seen.astype(wide)
        gap = np.asarray(np.abs(a - b))
        wrong &= ~((gap <= tolerance) & (tolerance > 0)) & ~(np.isnan(a) & np.isnan(b))
    if not wrong.any():
        return None
    excess = np.where(wrong, np.nan_to_num(gap / tolerance, nan=np.inf), -1)
    worst = np.unravel_index(excess.argmax(), want.shape)
    where = f" at {[int(i) for i in worst]}" if want.ndim else ""
    room = f" ± {tolerance[worst]:.2g}" if tolerance[worst] else ""
    share = f"{wrong.sum()} of {want.size} elements are wrong"
    # Large integers that differ can be equal as floats.
    off = abs(int(want[worst]) - int(seen[worst])) if want.dtype.kind in "iu" else gap[worst]
    distance = f", off by {off:.3g}" if off > 0 else ""
    return Difference(
        "wrong values", f"{want[worst]!s}{room}{where}", f"{seen[worst]!s}{distance}; {share}"
    )
