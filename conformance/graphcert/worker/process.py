"""A child process that keeps its latest output, and that cannot outlive its parent."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import psutil

_KEPT_BYTES = 4000
_KEPT_LINES = 20


class Child:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._output = b""
        self._guard = _start_guard()
        try:
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=self._guard.pid if self._guard else None,
            )
        except BaseException:
            self._kill_group()
            raise
        self._handle = psutil.Process(self._process.pid)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stream:
            while chunk := stream.read(1 << 16):
                self._output = (self._output + chunk)[-_KEPT_BYTES:]

    def forget_output(self) -> None:
        self._output = b""

    def output_tail(self) -> str:
        return "\n".join(self._output.decode(errors="replace").strip().splitlines()[-_KEPT_LINES:])

    def ending(self, wait: float = 0) -> str | None:
        """How it ended, in words. None if it still runs."""
        try:
            code = self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return None
        if code >= 0:
            return f"exited with status {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"

    def resident_bytes(self, descendants: bool = True) -> int:
        total = 0
        for process in self._family() if descendants else [self._handle]:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def stop(self, ask: Callable[[], object], patience: float) -> None:
        """Ask it to end. After `patience` seconds at most, kill it and all that it started."""
        family = self._family()  # some may have left the group
        ask()
        self.ending(wait=patience)
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        self._kill_group()
        self._process.wait()
        self._listener.join(1)

    def _family(self) -> list[psutil.Process]:
        try:
            return [self._handle, *self._handle.children(recursive=True)]
        except psutil.Error:
            return []

    def _kill_group(self) -> None:
        if self._guard is not None and self._guard.returncode is None:
            with suppress(OSError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()


def _start_guard() -> "subprocess.Popen[bytes] | None":
    """Leads the child's process group, and kills it when our end of a pipe closes.

    The system closes that pipe however we end, so this works even after `kill -9`. It also keeps
    the group's id from being reused while we may still signal it.
    """
    if sys.platform == "win32":
        return None
    return subprocess.Popen(
        ["/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
