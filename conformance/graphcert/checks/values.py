"""Checks of the numbers that a backend returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import msgspec
import numpy as np
from onnx import numpy_helper

from graphcert import oracle
from graphcert.cases.case import Answer, Case, Expected
from graphcert.cases.data import is_float
from graphcert.checks.base import Check, Evidence, Held, NothingToCheck, Violation
from graphcert.interface import Array, Request, Unsupported
from graphcert.judge.observation import Observation, RunResult
from graphcert.judge.verdict import Basis, Part
from graphcert.oracle.difference import difference, is_judged
from graphcert.oracle.rounding import unit_roundoff
from graphcert.oracle.stated import in_precision

# Between two runs of one backend where the oracle has no tolerance to offer, as with dropout.
_REORDERING_ROUNDINGS = 256


class ValueCheck(Check, frozen=True):
    part: ClassVar[Part] = "values"
    basis: ClassVar[Basis] = "measured"


class Latitude(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far the specification lets a result stray from an answer that a test states."""

    why: str
    room: float = 0.0
    """Added to the tolerance of every element."""
    open_elements: Sequence[int] = ()
    """Those that may hold anything, by their flat index."""

    def widened(self, expected: Expected) -> Expected:
        tolerance = np.full(np.shape(expected.value), self.room) + expected.tolerance
        return Expected(expected.value, np.where(self._is_open(tolerance), np.inf, tolerance))

    def _is_open(self, like: Array) -> Array:
        return np.isin(np.arange(like.size), self.open_elements).reshape(like.shape)


class RightValues(ValueCheck, frozen=True):
    """Anchors and trained weights are the oracle's, and all other weights are as they were."""

    latitude: Latitude | None = None
    """A result that is right only within this is disputed: no pass, and no failure."""

    def judge(self, evidence: Evidence) -> Held:
        try:
            return _compare_with_oracle(evidence, ())
        except Violation:
            # Only now, since stated answers seldom need the oracle, and it is slow.
            if wider := in_precision(evidence.case, evidence.backend.precision, evidence.cache):
                backend = msgspec.structs.replace(evidence.backend, precision=None)
                return self.judge(replace(evidence, case=wider, backend=backend))
            if self.latitude is None:
                raise
        _compare_with_oracle(evidence, (), self.latitude)
        raise NothingToCheck(f"disputed: {self.latitude.why}")


class RightGivenMasks(ValueCheck, frozen=True):
    """Given what each Dropout kept in the forward pass, all else is the oracle's."""

    def judge(self, evidence: Evidence) -> Held:
        case = evidence.case
        masks = []
        for run in evidence.seen.runs:
            kept = {
                node.output[0]: tensor_of(run, name, case.request.leading_shape) != 0
                for node in case.model.graph.node
                if node.op_type == "Dropout"
                for name in node.output
                if name in case.anchors
            }
            for index in np.ndindex(case.request.leading_shape):
                masks.append({name: mask[index] for name, mask in kept.items()})
        return _compare_with_oracle(evidence, masks)


class Equals(ValueCheck, frozen=True):
    """In the first run, an anchor holds exactly these numbers."""

    anchor: str
    values: Any

    def judge(self, evidence: Evidence) -> None:
        seen = tensor_of(evidence.seen.runs[0], self.anchor)
        # Cast to a wrong type such as bool, the numbers would agree with nearly anything.
        want = np.asarray(self.values, seen.dtype if is_float(seen.dtype) else None)
        seen = seen.astype(np.promote_types(seen.dtype, want.dtype))
        want = want.astype(seen.dtype)
        if want.size == seen.size or (seen.size and not want.ndim):
            want = want.reshape(seen.shape) if want.ndim else np.broadcast_to(want, seen.shape)
        _require(f"anchor {self.anchor!r}", Expected(want), seen)


class SameAs(ValueCheck, frozen=True):
    """The backend gives the same results when these fields of the request change."""

    changes: Mapping[str, Any]

    def judge(self, evidence: Evidence) -> None:
        fields = msgspec.to_builtins(evidence.case.request) | msgspec.to_builtins(self.changes)
        other = evidence.under(msgspec.convert(fields, Request))
        require_same_results(evidence, other, str(dict(self.changes)))


class Refused(Check, frozen=True):
    """The request is wrong or impossible, so compiling it raises `BadInput`."""

    basis: ClassVar[Basis] = "measured"

    mentions: str = ""

    def judge(self, evidence: Evidence) -> None:
        if (refusal := evidence.refusal) is None:
            raise Violation("a refusal", "it compiled", "not refused")
        if self.mentions not in refusal:
            raise Violation(f"a refusal that names {self.mentions!r}", refusal, "unclear refusal")


class FeedsUnchanged(ValueCheck, frozen=True):
    def judge(self, evidence: Evidence) -> None:
        if (names := evidence.seen.changed_feeds) is None:
            raise NothingToCheck("the backend's client does not watch the feeds")
        if names:
            raise Violation(
                "the caller's arrays as they were", f"it wrote to {names}", "feed changed"
            )


class ResultsSurvive(ValueCheck, frozen=True):
    def judge(self, evidence: Evidence) -> None:
        if (names := evidence.seen.changed_results) is None:
            raise NothingToCheck("the backend's client does not watch the results")
        if names:
            raise Violation("results that stay as returned", f"{names} changed", "result changed")


class RepeatAgrees(ValueCheck, frozen=True):
    def judge(self, evidence: Evidence) -> None:
        if (repeat := evidence.seen.repeat) is None:
            raise NothingToCheck("the first run was not repeated")
        _require_same(evidence, 0, evidence.seen.runs[0], repeat, "the repeat of run 1")


def require_same_results(evidence: Evidence, other: Observation, changes: str) -> None:
    """`other` is the same case, run under a request with those changes."""
    for at, (base, run) in enumerate(zip(other.runs, evidence.seen.runs, strict=True)):
        _require_same(evidence, at, base, run, f"run {at + 1} beside {changes}")


def _anchor(run: RunResult, name: str) -> Any:
    if name not in run.anchors:
        raise Violation(f"a result named {name!r}", f"only {list(run.anchors)}", "missing result")
    return run.anchors[name]


def tensor_of(run: RunResult, name: str, leading: tuple[int, ...] = ()) -> Array:
    """An anchor that must be a tensor of real numbers, whose shape starts with `leading`."""
    value = _anchor(run, name)
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OUSc":
        seen = value.dtype.name if hasattr(value, "dtype") else type(value).__name__
        raise Violation(f"{name!r} as a tensor of real numbers", seen, "wrong dtype")
    if value.shape[: len(leading)] != leading:
        expected = f"{name!r} with a shape that starts with {list(leading)}"
        raise Violation(expected, str(list(value.shape)), "wrong shape")
    return np.asarray(value)


def _require(what: str, expected: Expected, seen: Any, slack: float = 1.0, kind: str = "") -> None:
    if found := difference(expected, seen, slack):
        raise Violation(f"{what}: {found.expected}", found.seen, f"{found.symptom}{kind}")


def _leaves_range(case: Case, precision: str) -> bool:
    """Whether a feed or constant would become zero or infinite in a backend's lower precision."""
    arrays = [numpy_helper.to_array(tensor) for tensor in case.model.graph.initializer]
    arrays += [feed for run in case.runs for feed in run.feeds.values()]
    for array in (a for a in arrays if isinstance(a, np.ndarray) and is_float(a.dtype)):
        with np.errstate(over="ignore"):
            narrow = array.astype(precision)
        if np.any((narrow != array) & ((narrow == 0) | np.isinf(narrow))):
            return True
    return False


def _ask_oracle(evidence: Evidence, masks: Sequence[Mapping[str, Array]]) -> oracle.OracleResult:
    precision = evidence.backend.precision
    if precision and _leaves_range(evidence.case, precision):
        raise NothingToCheck(f"the case holds numbers outside the range of {precision}")
    try:
        result = oracle.answers(evidence.case, evidence.cache and not masks, precision, masks)
    except Unsupported as lack:
        raise NothingToCheck(str(lack)) from lack
    if result.disputed:
        raise NothingToCheck(f"disputed: {result.disputed}")
    return result


def _compare_with_oracle(
    evidence: Evidence, masks: Sequence[Mapping[str, Array]], latitude: Latitude | None = None
) -> Held:
    result, anchors = _ask_oracle(evidence, masks), evidence.case.anchors
    compared: list[Expected] = []
    for number, (answer, run) in enumerate(zip(result.answers, evidence.seen.runs, strict=True), 1):
        # A fixture also stores the outputs that are no anchors, for other runners.
        for name in filter(answer.anchors.__contains__, anchors):
            compared.append(stated := answer.anchors[name])
            expected = latitude.widened(stated) if latitude else stated
            _require(f"run {number}, {name!r}", expected, _anchor(run, name), evidence.slack)
        if evidence.case.request.optimizer is not None:
            _compare_weights(evidence, answer, run.weights or {}, f"after run {number}")
            compared += answer.weights.values()
    for name in anchors:
        if any(name not in answer.anchors for answer in result.answers):
            raise NothingToCheck(f"the case states no value for {name!r}")
    if not any(map(is_judged, compared)):
        raise NothingToCheck("no result is conditioned well enough to judge")
    return Held(result.basis)


def _compare_weights(
    evidence: Evidence, answer: Answer, seen: Mapping[str, Array], when: str
) -> None:
    for tensor in evidence.case.model.graph.initializer:
        name = tensor.name
        if name in answer.weights or name in seen:
            start = numpy_helper.to_array(tensor)
            expected = answer.weights.get(name, Expected(start))
            what = f"weight {name!r} {when}" + ("" if name in seen else ", which weights() lacks")
            _require(what, expected, seen.get(name, start), evidence.slack, " in a weight")


def _require_same(evidence: Evidence, at: int, base: RunResult, run: RunResult, what: str) -> None:
    """Equal bits settle it. Otherwise the two may differ as two right answers can."""
    pairs = [(name, value, _anchor(run, name), False) for name, value in base.anchors.items()]
    weights = run.weights or {}
    pairs += [
        (name, value, weights.get(name), True) for name, value in (base.weights or {}).items()
    ]
    unequal = [pair for pair in pairs if difference(Expected(pair[1]), pair[2])]
    if not unequal:
        return
    try:
        answer = _ask_oracle(evidence, ()).answers[at]
    except NothingToCheck:
        answer = Answer({}, {})
    for name, value, seen, is_weight in unequal:
        known = (answer.weights if is_weight else answer.anchors).get(name)
        fits = known is not None and not difference(Expected(known.value, np.inf), value)
        tolerance = known.tolerance if known and fits else _reordering_error(value)
        _require(f"{what}, {name!r}", Expected(value, tolerance), seen, 2 * evidence.slack)


def _reordering_error(value: Any) -> float:
    if not isinstance(value, np.ndarray) or not is_float(value.dtype):
        return 0.0
    largest = np.abs(value[np.isfinite(value)]).max(initial=0)
    return float(largest) * min(_REORDERING_ROUNDINGS * unit_roundoff(value.dtype), 2**-6)
