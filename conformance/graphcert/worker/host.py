"""Carries out commands on a `Backend`, in the process that it lives in."""

import traceback
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec
from onnx import ModelProto

from graphcert.interface import Array, Backend, BadInput, Plan, Program, Unsupported
from graphcert.worker import messages
from graphcert.worker.aliasing import Watch, arrays_in, snapshot
from graphcert.worker.memory import measure_peak
from graphcert.worker.messages import Done, Failed, Planned, Ran, Reply, Values

MAX_MESSAGE_CHARACTERS = 4000
_T = TypeVar("_T")


class Host:
    """Holds one program at a time. The backend only ever sees copies of what it is given."""

    _program: Program

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._state: Mapping[str, Array] = {}
        self._results = Watch()
        self._model = ModelProto()

    def answer(self, command: messages.Command) -> Reply:
        try:
            return self._carry_out(command)
        except (Exception, SystemExit) as error:
            return failure(error)

    def _carry_out(self, command: messages.Command) -> Reply:
        match command:
            case messages.Compile(model, request):
                vars(self).pop("_program", None)  # free its memory before the next one takes any
                self._state, self._results, self._model = {}, Watch(), model
                copy = ModelProto()
                copy.CopyFrom(model)
                self._program = self._backend.compile(copy, request)
                if not hasattr(self._program, "run"):
                    raise _wrong_type("compile", self._program, "a Program")
            case messages.RunOnce():
                return self._run(command)
            case messages.ShowPlan():
                if not isinstance(plan := self._program.plan(), Plan):
                    raise _wrong_type("plan", plan, "a Plan")
                return Planned(plan)
            case messages.SaveState():
                self._state = self._program.state()
            case messages.LoadState():
                self._program.load_state(self._state)
        return Done()

    def _run(self, command: messages.RunOnce) -> Ran:
        program = self._program
        changed_results = self._results.overwrite() if command.overwrite_results else []
        if command.optimizer is not None:
            program.set_optimizer(command.optimizer)
        feeds = snapshot(command.feeds.by_name)
        fed = Watch()
        fed.add(feeds)
        run = partial(program.run, dict(feeds))
        if command.want_peak:
            given = sum(array.nbytes for array in arrays_in(feeds)) + self._model.ByteSize()
            results, peak = measure_peak(run, given)
        else:
            results, peak = run(), None
        if not isinstance(results, Mapping):
            raise _wrong_type("run", results, "a dict from anchor names to arrays")
        ran = Ran(
            Values(snapshot(results)),
            changed_feeds=fed.changed(),
            changed_results=changed_results + self._results.changed(),
            peak=peak,
        )
        self._results.add(results)
        trace = _if_shown(program.trace) if command.want_trace else None
        weights = snapshot(program.weights()) if command.want_weights else {}
        return msgspec.structs.replace(
            ran, weights=Values(weights), trace=None if trace is None else list(trace)
        )


def _if_shown(show: Callable[[], _T]) -> _T | None:
    try:
        return show()
    except Unsupported:
        return None


def _wrong_type(method: str, value: Any, wanted: str) -> TypeError:
    return TypeError(f"`{method}` must return {wanted}, but returned a {type(value).__name__}")


def failure(error: BaseException) -> Failed:
    """An error of the backend's own comes with its root cause first, and that one's last frames."""
    if isinstance(error, Unsupported):
        return Failed("unsupported", _text(error))
    if isinstance(error, BadInput):
        return Failed("bad_input", _text(error))
    chain = [error]
    while (cause := chain[0].__cause__) is not None and cause not in chain:
        chain.insert(0, cause)
    while chain[1:] and _explains_nothing(chain[0]):
        del chain[0]
    lines = [f"{type(chain[0]).__name__}: {_text(chain[0])}"]
    frames = [f for f in traceback.extract_tb(chain[0].__traceback__) if f.filename != __file__]
    plain = [(f.filename, f.lineno or 0, f.name, f.line) for f in frames[-4:]]  # with no carets
    lines += [frame.rstrip() for frame in traceback.format_list(plain)]
    if len(chain) > 1:
        lines.append(f"which led to {type(error).__name__}: {_text(error)}")
    return Failed("error", "\n".join(lines))


def _explains_nothing(cause: BaseException) -> bool:
    """A bare StopIteration, say, or the stand-in that a process pool makes for a traceback."""
    return not _text(cause) or type(cause).__name__.endswith("RemoteTraceback")


def _text(error: BaseException) -> str:
    return str(error).strip()[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
