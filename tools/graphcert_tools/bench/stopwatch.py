"""Measures each entry once, in a process to itself, and prints its row."""

import os
import subprocess
import sys
import tempfile
from math import isnan

import msgspec

from graphcert.interface import GraphcertError
from graphcert_tools.bench import contenders
from graphcert_tools.bench.contenders import MIB, Entry, Figures

_ROW = "{:19}{:41}{:>10}{:>10}{:>10}{:>10}{:>10}"
_HEADINGS = ("workload", "contender", "compile s", "first s", "step ms", "peak MiB", "plan MiB")


class Stopwatch:
    def __init__(self) -> None:
        self.figures: dict[Entry, Figures] = {}

    def __call__(self, entry: Entry) -> Figures:
        if entry not in self.figures:
            if not self.figures:
                print(_ROW.format(*_HEADINGS))
            self.figures[entry] = found = measured(entry)
            # The other compilers do their work in the first step.
            built = found.build_seconds if entry.contender in ("graphcert", "onnxruntime") else None
            times = (built, found.first_seconds, found.step_seconds * 1000)
            cells = map(_cell, (*times, found.peak_bytes / MIB, found.planned_bytes / MIB))
            print(_ROW.format(entry.workload, str(entry), *cells), flush=True)
        return self.figures[entry]


def measured(entry: Entry) -> Figures:
    command = [sys.executable, "-m", contenders.__name__, msgspec.json.encode(entry).decode()]
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("TMPDIR", "TORCHINDUCTOR_CACHE_DIR") * entry.cold, empty)
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | caches)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise GraphcertError(f"{entry} failed on {entry.workload}: {cause}")
    return Figures(*map(float, done.stdout.splitlines()[-1].split()))


def _cell(number: float | None) -> str:
    if number is None or isnan(number):
        return ""
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"
