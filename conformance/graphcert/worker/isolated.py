"""A backend in a long-lived process of its own, so that a crash or hang is one case's outcome."""

import os
import secrets
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from graphcert.interface import BadInput, Description, GraphcertError
from graphcert.judge.observation import BackendError, Crash, Job, Observation, Timeout
from graphcert.worker import wire
from graphcert.worker.driver import Driver, expect
from graphcert.worker.messages import (
    PORT_VARIABLE,
    PROTOCOL_VERSION,
    TOKEN_VARIABLE,
    Command,
    Hello,
    Ready,
    Reply,
)
from graphcert.worker.process import Child

START_SECONDS = 120.0
_EXIT_SECONDS = 5.0
_POLL_SECONDS = 0.1
_T = TypeVar("_T")


class CannotStart(GraphcertError):
    """The backend did not get as far as describing itself, so no case can be judged."""


class _Link:
    """One life of a worker. While it waits, it watches the deadline and the worker's memory."""

    def __init__(self, child: Child, memory_cap: int) -> None:
        self.child = child
        self._memory_cap = memory_cap
        self._socket: socket.socket | None = None
        self._received = bytearray()
        self._replies = wire.Reader(Reply, self._read)
        self._next_look = self._deadline = self._allowed = 0.0

    def allow(self, seconds: float) -> None:
        now = time.monotonic()
        self._allowed, self._deadline, self._next_look = seconds, now + seconds, now + _POLL_SECONDS

    def accept(self, listener: socket.socket, token: str) -> None:
        listener.settimeout(_POLL_SECONDS)
        self._socket = self._patiently(listener.accept)[0]
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.settimeout(_POLL_SECONDS)
        if not secrets.compare_digest(self._read(len(token)), token.encode()):
            raise wire.Malformed(f"its first bytes are not the value of {TOKEN_VARIABLE}")

    def send(self, command: Command) -> Reply:
        assert self._socket is not None
        unsent = memoryview(wire.encode(command))
        while unsent:
            unsent = unsent[self._patiently(self._socket.send, unsent) :]
        reply: Reply = self._replies.next()
        if self._received:
            raise wire.Malformed("malformed message: more bytes follow the reply")
        return reply

    def close(self, patience: float) -> None:
        self.child.stop(self._hang_up, patience)

    def _hang_up(self) -> None:
        if self._socket is not None:
            self._socket.close()

    def _read(self, size: int) -> bytes:
        assert self._socket is not None
        while len(self._received) < size:
            if not (chunk := self._patiently(self._socket.recv, 1 << 16)):
                raise self._lost()
            self._received += chunk
        data = bytes(memoryview(self._received)[:size])
        del self._received[:size]
        return data

    def _patiently(self, act: Callable[..., _T], *arguments: object) -> _T:
        while True:
            try:
                result = act(*arguments)
            except TimeoutError:
                if self.child.ending():
                    raise self._lost() from None
                self._enforce_limits()
            except OSError:
                raise self._lost() from None
            else:
                if time.monotonic() > self._next_look:
                    self._enforce_limits()
                return result

    def _enforce_limits(self) -> None:
        now = time.monotonic()
        self._next_look = now + _POLL_SECONDS
        if now > self._deadline:
            raise Timeout(f"the backend gave no answer within {self._allowed:g} s")
        if self.child.resident_bytes() > self._memory_cap:
            raise Crash(f"the backend went over its memory cap of {self._memory_cap >> 20} MiB")

    def _lost(self) -> Crash:
        return Crash(f"the backend {self.child.ending(wait=2) or 'closed its connection'}")


class IsolatedEngine:
    """Starts `command` at once, and again whenever it has had to be stopped."""

    def __init__(
        self,
        command: Sequence[str],
        options: Mapping[str, str],
        timeout: float,
        memory_cap: int,
        environment: Mapping[str, str],
    ) -> None:
        self._command, self._options, self._environment = command, options, environment
        self._timeout, self._memory_cap = timeout, memory_cap
        self._link: _Link | None = None
        self._start()

    def observe(self, job: Job) -> Observation:
        link = self._fit_link()
        link.child.forget_output()
        link.allow(self._timeout)
        try:
            return Driver(job, self.description, link.send).observe()
        except (Crash, Timeout, wire.Malformed) as error:
            raise type(error)(self._stop(error)) from None
        except KeyboardInterrupt:
            self.close(patience=0)  # a reply may still be on its way
            raise

    def close(self, patience: float = _EXIT_SECONDS) -> None:
        """A sound worker ends when we hang up, and may then remove its temporary files."""
        link, self._link = self._link, None
        if link is not None:
            link.close(patience)

    def _fit_link(self) -> _Link:
        """No case answers for a death between cases, or for what earlier ones have leaked."""
        if (link := self._link) is not None:
            leaked = link.child.resident_bytes(descendants=False) - self._bytes_at_start
            if not link.child.ending() and leaked < (self._memory_cap - self._bytes_at_start) / 2:
                return link
            self.close()
        return self._start()

    def _start(self) -> _Link:
        token = secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = {PORT_VARIABLE: str(listener.getsockname()[1]), TOKEN_VARIABLE: token}
            try:
                child = Child(self._command, {**os.environ, **self._environment, **address})
            except OSError as error:
                raise CannotStart(f"the backend cannot start: {error}") from None
            self._link = link = _Link(child, self._memory_cap)
            link.allow(max(START_SECONDS, self._timeout))
            try:
                link.accept(listener, token)
                ready = expect(Ready, link.send(Hello(PROTOCOL_VERSION, self._options)))
                if ready.protocol != PROTOCOL_VERSION:
                    raise BackendError(
                        f"it speaks version {ready.protocol} of the protocol, "
                        f"and this kit speaks version {PROTOCOL_VERSION}"
                    )
            except BadInput as error:
                self.close()
                raise CannotStart(str(error)) from None
            except GraphcertError as error:
                raise CannotStart(f"the backend cannot start: {self._stop(error)}") from None
            except BaseException:
                self.close(patience=0)
                raise
        self.description: Description = ready.backend
        self._bytes_at_start: int = child.resident_bytes(descendants=False)
        return link

    def _stop(self, error: GraphcertError) -> str:
        """End the worker, and return the error's message with the worker's last words."""
        assert self._link is not None
        child = self._link.child
        self.close(patience=0)
        tail = child.output_tail()
        return f"{error}\nits last output:\n{tail}" if tail else str(error)
