"""What is asked of a backend for one case, and what was seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from onnx import ModelProto

from graphcert.cases.case import Run
from graphcert.interface import Array, Description, Executed, GraphcertError, Plan, Request


class BackendError(GraphcertError):
    """The backend raised an error of its own, or sent a reply that makes no sense."""


class Crash(BackendError):
    """The backend's process died."""


class Timeout(BackendError):
    """The backend missed its deadline."""


@dataclass(frozen=True)
class Job:
    """A case as fitted to one backend."""

    model: ModelProto
    request: Request
    runs: Sequence[Run]
    measure_memory: bool = False


@dataclass(frozen=True)
class RunResult:
    anchors: Mapping[str, Any]
    """As they were when `run` returned."""
    weights: Mapping[str, Array] | None = None
    """After the run, if the request has an optimizer."""
    trace: Sequence[Executed] | None = None


@dataclass(frozen=True)
class Observation:
    runs: Sequence[RunResult]
    plan: Plan | None = None
    changed_feeds: Sequence[str] | None = ()
    """Feeds that a run wrote to. None, here and in the next field, if nobody watched."""
    changed_results: Sequence[str] | None = ()
    """Results that a later run changed, or that changed when the caller wrote to another."""
    repeat: RunResult | None = None
    """The first run again, from the first state, after writing over every result handed out."""
    measured_peak: int | None = None
    """How far the process's memory rose during a run, in bytes, if that was asked for."""


class Engine(Protocol):
    """A backend as the judge reaches it, in this process or another."""

    @property
    def description(self) -> Description: ...

    def observe(self, job: Job) -> Observation:
        """Raises `Unsupported`, `BadInput` (the backend refused) or a `BackendError`."""
        ...
