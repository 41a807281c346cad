"""A case: a model, a request, feeds for some runs, and checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from onnx import ModelProto

from graphcert.interface import Array, Optimizer, Request

if TYPE_CHECKING:
    from graphcert.checks.base import Check


@dataclass(frozen=True)
class Expected:
    """The right value of one result: an array, a list (sequence) or None (empty optional)."""

    value: Any
    tolerance: Array | float | Sequence[Array | float] = 0.0
    """The absolute error allowed: in all, per element, or per item of a sequence.

    Infinity marks an element that rounding could change at will. It is not judged.
    """


@dataclass(frozen=True)
class Answer:
    """All that is expected of one run."""

    anchors: Mapping[str, Expected]
    weights: Mapping[str, Expected]


@dataclass(frozen=True)
class Run:
    feeds: Mapping[str, Any]
    optimizer: Optimizer | None = None
    """New optimizer values, set before this run."""
    answer: Answer | None = None
    """Stated by the ONNX specification or by a stored fixture. None: ask the oracle."""


@dataclass(frozen=True)
class Case:
    id: str
    model: ModelProto
    request: Request
    runs: Sequence[Run]
    checks: Sequence["Check"]
    summary: str = ""
    settled: str = ""
    """Why the ONNX specification sides with float64 here, where onnxruntime differs."""

    @property
    def area(self) -> str:
        return self.id.partition("/")[0]

    @property
    def anchors(self) -> list[str]:
        if self.request.anchors is None:
            return [output.name for output in self.model.graph.output]
        return list(self.request.anchors)

    @property
    def stated_answers(self) -> list[Answer] | None:
        """One for each run. None unless every run has one."""
        stated = [run.answer for run in self.runs if run.answer is not None]
        return stated if len(stated) == len(self.runs) else None

    def with_answers(self, answers: Sequence[Answer | None]) -> Self:
        runs = [replace(run, answer=one) for run, one in zip(self.runs, answers, strict=True)]
        return replace(self, runs=runs)

    def without_answers(self) -> Self:
        return self.with_answers([None] * len(self.runs))
