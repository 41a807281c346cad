"""Spreads the fuzzing over processes, and saves each new finding."""

import atexit
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from graphcert.backends.engines import EngineChoice
from graphcert.fixtures.writing import Files, write_fixture
from graphcert.interface import GraphcertError
from graphcert_tools.fuzz.hunter import Finding, Hunter, Tally
from graphcert_tools.fuzz.recipes import Recipe
from graphcert_tools.processes import process_pool

_BATCH = 25
_LOST = "the fuzzer's own process died"


@dataclass
class Harvest:
    tally: Tally = field(default_factory=Tally)
    new: list[tuple[Finding, Files]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class _Errand:
    choice: EngineChoice
    recipes: Sequence[Recipe]
    known: Sequence[Finding]
    stop_at: float
    reduce_seconds: float


_hunters: list[Hunter] = []
"""This process's one hunter, once it has an errand."""


def _hunter(choice: EngineChoice) -> Hunter:
    if not _hunters:
        stack = ExitStack()
        atexit.register(stack.close)
        _hunters.append(Hunter(stack.enter_context(choice.open())))
    return _hunters[0]


def _run_errand(errand: _Errand) -> Harvest:
    hunter, harvest, known = _hunter(errand.choice), Harvest(), list(errand.known)
    for recipe in errand.recipes:
        if time.time() > errand.stop_at:
            break
        if fault := hunter.fault_in(recipe, harvest.tally):
            specimen, result = fault
            if (finding := hunter.known_as(specimen.case, result, known)) is None:
                finding, files = hunter.investigate(
                    specimen, result, errand.choice, errand.reduce_seconds
                )
                harvest.new.append((finding, files))
                known.append(finding)
            harvest.tally.sightings[finding.name] += 1
    return harvest


@dataclass
class Campaign:
    choice: EngineChoice
    out: Path
    jobs: int
    reduce_seconds: float
    on_progress: Callable[[Tally, Sequence[Finding]], object]
    """Called after each batch, with the totals and that batch's new findings."""
    tally: Tally = field(default_factory=Tally)
    findings: list[Finding] = field(default_factory=list)

    def run(self, recipes: Iterator[Recipe], seconds: float = math.inf) -> None:
        stop_at = time.time() + seconds
        while True:
            try:
                return self._run_on_one_pool(recipes, stop_at)
            except BrokenProcessPool:  # the oracle's onnxruntime runs in our processes
                if self.tally.unjudged[_LOST] > 4 * self.jobs * _BATCH + self.tally.judged:
                    raise GraphcertError(f"{_LOST} again and again") from None

    def _run_on_one_pool(self, recipes: Iterator[Recipe], stop_at: float) -> None:
        pending: dict[Future[Harvest], int] = {}
        with process_pool(self.jobs) as pool:
            try:
                while True:
                    while len(pending) <= self.jobs and time.time() < stop_at:
                        if not (batch := list(islice(recipes, _BATCH))):
                            break
                        known = tuple(self.findings)
                        errand = _Errand(self.choice, batch, known, stop_at, self.reduce_seconds)
                        pending[pool.submit(_run_errand, errand)] = len(batch)
                    if not pending:
                        return
                    for future in wait(pending, return_when=FIRST_COMPLETED).done:
                        self._gather(future.result())
                        del pending[future]
            except BrokenProcessPool:
                self.tally.unjudged[_LOST] += sum(pending.values())
                raise

    def _gather(self, harvest: Harvest) -> None:
        """Two processes may find one fault at once, and reduction may show that it is not new."""
        sightings, new = harvest.tally.sightings, []
        for finding, files in harvest.new:
            if twin := next((old for old in self.findings if old.is_like(finding)), None):
                count = sightings.pop(finding.name, 0)
                sightings[twin.name] += count
            else:
                write_fixture(self.out / finding.name, files)
                self.findings.append(finding)
                new.append(finding)
        self.tally.add(harvest.tally)
        self.on_progress(self.tally, new)
