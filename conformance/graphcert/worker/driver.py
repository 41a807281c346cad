"""Turns a job into commands, and their replies into an observation."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from graphcert.cases.case import Run
from graphcert.interface import Backend, BadInput, Capability, Description, Plan, Unsupported
from graphcert.interface.plan import PLAN_VERSION
from graphcert.judge.observation import BackendError, Job, Observation, RunResult
from graphcert.worker import messages
from graphcert.worker.host import Host
from graphcert.worker.messages import Command, Done, Failed, Planned, Ran, Reply, Values
from graphcert.worker.wire import Malformed

_ERRORS = {"unsupported": Unsupported, "bad_input": BadInput, "error": BackendError}
SHOWS_A_PLAN = frozenset(shown for shown in Capability if shown.startswith("plan."))
_R = TypeVar("_R", bound=Reply)


def expect(kind: type[_R], reply: Reply) -> _R:
    """The reply, if it is of this kind. A failure is raised as the error that it stands for."""
    if isinstance(reply, Failed):
        raise _ERRORS[reply.kind](reply.message)
    if not isinstance(reply, kind):
        wanted, seen = kind.__struct_config__.tag, reply.__struct_config__.tag
        raise Malformed(f"malformed message: the reply should be {wanted!r}, but is {seen!r}")
    return reply


def _named_in(reports: Sequence[Sequence[str] | None]) -> list[str] | None:
    """All the names. None if there are none, but some run went unwatched."""
    names = sorted({name for report in reports for name in report or ()})
    return names if names or None not in reports else None


class Driver:
    """Takes one job through a backend. `send` delivers a command and returns the reply."""

    def __init__(self, job: Job, backend: Description, send: Callable[[Command], Reply]) -> None:
        self._job, self._can, self._send = job, backend.capabilities, send
        self._trains = job.request.optimizer is not None

    def observe(self) -> Observation:
        job = self._job
        self._compile()
        if not job.runs:
            return Observation([], self._plan())
        saved = self._save_state()
        replies = [self._run(run) for run in job.runs]
        plan = self._plan()
        replies.append(self._repeat(saved))
        *runs, repeat = [
            RunResult(ran.anchors.by_name, ran.weights.by_name if self._trains else None, ran.trace)
            for ran in replies
        ]
        return Observation(
            runs,
            plan,
            changed_feeds=_named_in([ran.changed_feeds for ran in replies]),
            changed_results=_named_in([ran.changed_results for ran in replies]),
            repeat=repeat,
            measured_peak=replies[-1].peak,
        )

    def _compile(self) -> None:
        expect(Done, self._send(messages.Compile(self._job.model, self._job.request)))

    def _run(self, run: Run, repeat: bool = False) -> Ran:
        command = messages.RunOnce(
            Values(run.feeds),
            run.optimizer,
            overwrite_results=repeat,
            want_weights=self._trains,
            want_trace=not repeat and Capability.TRACE in self._can,
            # By the repeat, lazy imports and just-in-time compilers have done their work.
            want_peak=repeat and self._job.measure_memory,
        )
        return expect(Ran, self._send(command))

    def _save_state(self) -> bool:
        if Capability.STATE not in self._can:
            return False
        try:
            expect(Done, self._send(messages.SaveState()))
        except Unsupported:
            return False
        return True

    def _repeat(self, saved: bool) -> Ran:
        first = self._job.runs[0]
        if saved:
            expect(Done, self._send(messages.LoadState()))
            if first.optimizer is None and any(run.optimizer for run in self._job.runs):
                first = Run(first.feeds, self._job.request.optimizer)
        elif self._trains:
            self._compile()
        return self._run(first, repeat=True)

    def _plan(self) -> Plan | None:
        if not self._can & SHOWS_A_PLAN:
            return None
        try:
            plan = expect(Planned, self._send(messages.ShowPlan())).plan
        except Unsupported:
            return None
        if plan.version != PLAN_VERSION:
            raise BackendError(f"the plan has version {plan.version}, not {PLAN_VERSION}")
        if not plan.graphs:
            raise BackendError("the plan has no main graph")
        return plan


class InProcessEngine:
    """A backend in this process: no deadline, no memory cap, and no shelter from a crash."""

    def __init__(self, backend: Backend) -> None:
        self.description = backend.describe()
        self._backend = backend

    def observe(self, job: Job) -> Observation:
        return Driver(job, self.description, Host(self._backend).answer).observe()
