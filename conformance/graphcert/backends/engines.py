"""Opens an engine, and defines the command-line options that choose one."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from typing import Self

import psutil

from graphcert.backends.loading import FORMS, check_spec, load_backend
from graphcert.interface import BadInput
from graphcert.judge.observation import Engine
from graphcert.worker.driver import InProcessEngine
from graphcert.worker.host import failure
from graphcert.worker.isolated import CannotStart, IsolatedEngine

__all__ = ["CannotStart", "EngineChoice", "InProcessEngine", "add_engine_options", "open_engine"]

DEFAULT_BACKEND = "reference"
DEFAULT_TIMEOUT = 120.0


@contextmanager
def open_engine(
    spec: str,
    options: Mapping[str, str] | None = None,
    *,
    in_process: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    memory_cap: int | None = None,
) -> Iterator[Engine]:
    """Start the backend, or raise `BadInput` or `CannotStart` with the cause.

    `timeout` is in seconds for each job. `memory_cap` is in resident bytes, and defaults to half
    of the machine's.
    """
    check_spec(spec)
    if in_process:
        yield _in_process(spec, options)
        return
    if spec.startswith("exec:"):
        command, environment = _split(spec.removeprefix("exec:")), {}
    else:
        command = [sys.executable, "-P", "-u", "-m", "graphcert.worker", spec]
        environment = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    memory_cap = memory_cap or psutil.virtual_memory().total // 2
    with closing(
        IsolatedEngine(command, options or {}, timeout, memory_cap, environment)
    ) as engine:
        yield engine


def _in_process(spec: str, options: Mapping[str, str] | None) -> Engine:
    try:
        return InProcessEngine(load_backend(spec, options))
    except BadInput:
        raise
    except Exception as error:
        raise CannotStart(f"the backend cannot start: {failure(error).message}") from error


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise BadInput(f"cannot split the command {command!r}: {error}") from None


def add_engine_options(add: Callable[..., object]) -> None:
    """`add` is argparse's `add_argument` or pytest's `addoption`. See `EngineChoice.of`."""
    forms = ", ".join(FORMS.values())
    add("--backend", default=DEFAULT_BACKEND, help=f"NAME, {forms} (default: {DEFAULT_BACKEND})")
    add(
        "--backend-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="passed to the backend; may be repeated",
    )
    add("--in-process", action="store_true", help="run the backend in this process, for debuggers")
    add(
        "--deadline",
        type=float,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"the time that the backend has for one case (default: {DEFAULT_TIMEOUT:g})",
    )
    add(
        "--memory-cap",
        type=int,
        metavar="MIB",
        help="the most resident memory that the backend may use (default: half of the machine's)",
    )


@dataclass(frozen=True)
class EngineChoice:
    """The arguments of `open_engine`, as given on a command line."""

    spec: str = DEFAULT_BACKEND
    options: Mapping[str, str] = field(default_factory=dict)
    in_process: bool = False
    timeout: float = DEFAULT_TIMEOUT
    memory_cap: int | None = None

    @classmethod
    def of(cls, given: argparse.Namespace) -> Self:
        check_spec(given.backend)
        options = {}
        for pair in given.backend_option:
            key, equals, options[key] = pair.partition("=")
            if not (key and equals):
                raise BadInput(f"--backend-option takes KEY=VALUE, not {pair!r}")
        for name, limit in (("deadline", given.deadline), ("memory-cap", given.memory_cap)):
            if limit is not None and not limit > 0:
                raise BadInput(f"--{name} must be above zero, but is {limit}")
        cap = given.memory_cap and given.memory_cap << 20
        return cls(given.backend, options, given.in_process, given.deadline, cap)

    def open(self) -> AbstractContextManager[Engine]:
        return open_engine(
            self.spec,
            self.options,
            in_process=self.in_process,
            timeout=self.timeout,
            memory_cap=self.memory_cap,
        )

    def arguments(self) -> list[str]:
        """The command-line words that make this choice."""
        words = [f"--backend={self.spec}"]
        words += [f"--backend-option={key}={value}" for key, value in self.options.items()]
        if self.in_process:
            words.append("--in-process")
        if self.timeout != DEFAULT_TIMEOUT:
            words.append(f"--deadline={self.timeout:g}")
        if self.memory_cap is not None:
            words.append(f"--memory-cap={self.memory_cap >> 20}")
        return words
