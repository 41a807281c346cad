"""Measures the fuzzer on many mutants in one pass over its graphs.

A seed gives every mutant of one base the same graphs. So the fuzzer runs once, on the sound base,
and that run is what is timed. A mutant is judged only on the graphs where it behaves differently.
"""

import sys
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

from graphcert.interface import GraphcertError
from graphcert.judge.observation import Engine, Job, Observation
from graphcert.oracle.cache import digest
from graphcert_tools.fuzz.hunter import Hunter, Tally
from graphcert_tools.fuzz.recipes import recipe_stream
from graphcert_tools.mutants.catalogue import Line, Mutant
from graphcert_tools.mutants.hunt import Kill, Trial


class _Recording:
    def __init__(self, engine: Engine) -> None:
        self.description, self._engine = engine.description, engine
        self.seen: list[tuple[Job, Observation]] = []

    def observe(self, job: Job) -> Observation:
        self.seen.append((job, self._engine.observe(job)))
        return self.seen[-1][1]


def fuzz(mutants: Sequence[Mutant], seconds: float, seed: int) -> dict[str, Kill]:
    """The kills that `seconds` of CPU time would make. The mutants must have the same base."""
    alive = {mutant: Trial(mutant, cache=False) for mutant in mutants}
    sound, kills = alive[mutants[0]].sound.engine, {}
    recording = _Recording(sound)
    hunter, recipes = Hunter(recording), recipe_stream(sound.description, seed)
    while alive:
        recording.seen.clear()
        start = time.process_time()
        hunter.fault_in(recipe := next(recipes), Tally())
        if (seconds := seconds - (time.process_time() - start)) < 0:
            break
        watched = {line for mutant in alive for line in mutant.changed_lines()}
        reached = _lines_reached(sound, [job for job, _ in recording.seen], watched)
        for mutant, trial in list(alive.items()):
            if (lines := mutant.changed_lines()) and reached.isdisjoint(lines):
                continue
            engine = trial.faulty.engine
            if any(
                mutant.shows_on(job.model) and _differs(engine, job, seen)
                for job, seen in recording.seen
            ):
                fault = Hunter(engine).fault_in(recipe, Tally())
                if fault and (kill := trial.kill_by(fault[0].case)):
                    kills[mutant.name] = kill
                    del alive[mutant]
    return kills


def _differs(engine: Engine, job: Job, seen: Observation) -> bool:
    try:
        return digest(engine.observe(job)) != digest(seen)
    except GraphcertError:
        return True


def _lines_reached(engine: Engine, jobs: Sequence[Job], watched: Collection[Line]) -> set[Line]:
    functions, reached = {function for function, _ in watched}, set[Line]()

    def on_line(frame: FrameType, *_: Any) -> Any:
        reached.add((frame.f_code.co_qualname, frame.f_lineno))
        return on_line

    earlier = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_qualname in functions else None)
    try:
        for job in jobs if watched else ():
            with suppress(GraphcertError):
                engine.observe(job)
    finally:
        sys.settrace(earlier)
    return reached
