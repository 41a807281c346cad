"""Looks for one case that a mutant fails and its sound twin passes."""

import tomllib
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from graphcert.backends.engines import InProcessEngine
from graphcert.backends.loading import load_backend
from graphcert.cases.case import Case
from graphcert.cases.registry import Entry, areas, entries
from graphcert.interface import Capability, Unsupported
from graphcert.judge.fitting import fit
from graphcert.judge.runner import Judge
from graphcert.judge.verdict import Outcome, Verdict
from graphcert.worker.aliasing import arrays_in
from graphcert_tools.mutants.catalogue import LIKELY_AREAS, BrokenMutant, Mutant

KILLERS = Path(__file__).with_name("killers.toml")
"""The case to try first for each mutant. It saves a search, and decides nothing."""
_KEPT_CASE_BYTES = 1 << 18
_CHANCES_TO_PASS = 30


@dataclass(frozen=True)
class Kill:
    case: str
    fault: Verdict
    is_core: bool
    """A backend with a policy of its own would fail too."""


@dataclass(frozen=True)
class Scope:
    """The cases to try. With no glob, that is all but ONNX's own."""

    globs: tuple[str, ...] = ()
    smoke: bool = False

    def ids(self) -> list[str]:
        globs = self.globs or [area for area in areas() if area != "onnx"]
        return [entry.id for entry in entries(globs, self.smoke)]


class Trial:
    """A mutant and its sound twin, in this process."""

    def __init__(self, mutant: Mutant, cache: bool = True) -> None:
        def judge(sound: bool = False, without: Iterable[Capability] = ()) -> Judge:
            choice = mutant.choice(sound)
            engine = InProcessEngine(load_backend(choice.spec, choice.options))
            left = engine.description.capabilities.difference(without)
            engine.description = msgspec.structs.replace(engine.description, capabilities=left)
            return Judge(engine, cache)

        self._mutant, self.faulty, self.sound = mutant, judge(), judge(sound=True)
        self._by_core_rules = judge(without=[Capability.REFERENCE_POLICY])

    def is_worth_running(self, case: Case) -> bool:
        try:
            return self._mutant.shows_on(fit(case, self.faulty.engine.description).model)
        except Unsupported:
            return False

    def kill_by(self, case: Case) -> Kill | None:
        if not self.is_worth_running(case) or not (faults := self.faulty.judge(case).faults):
            return None
        if self.sound.judge(case).outcome is not Outcome.PASS:
            return None
        core = self._by_core_rules.judge(case).faults
        return Kill(case.id, (core or faults)[0], bool(core))

    def require_signs_of_life(self, cases: Iterable[Case]) -> None:
        outcomes = (self.faulty.judge(case).outcome for case in cases)
        if Outcome.PASS not in outcomes:
            raise BrokenMutant(f"{self._mutant.name} passes none of the cases that were tried")


def hunt(mutant: Mutant, scope: Scope) -> Kill | None:
    """The first core kill. After an exact one, the search ends with the likely areas."""
    trial, exact = Trial(mutant), None
    likely, others = _in_order(mutant, scope)
    for ids in (likely, others):
        for case in map(built, ids):
            if (kill := trial.kill_by(case)) and kill.fault.outcome is not Outcome.FAIL:
                trial.require_signs_of_life(map(built, _spread(Scope())[:_CHANCES_TO_PASS]))
            if kill and (kill.is_core or kill.case == known_killers().get(mutant.name)):
                return kill
            exact = exact or kill
        if exact:
            break
    return exact


def _in_order(mutant: Mutant, scope: Scope) -> tuple[Iterator[str], Iterator[str]]:
    ids, known = _spread(scope), known_killers().get(mutant.name)
    stems = tuple(f"{area}/" for area in LIKELY_AREAS[mutant.part])

    def likely() -> Iterator[str]:
        yield from (case_id for case_id in ids if case_id == known)
        yield from (case_id for case_id in ids if case_id != known and case_id.startswith(stems))

    return likely(), (i for i in ids if i != known and not i.startswith(stems))


@cache
def _spread(scope: Scope) -> Sequence[str]:
    """The smoke cases, then one of each family in turn, since neighbours tend to miss alike."""
    smoke, taken = set(Scope(scope.globs, smoke=True).ids()), Counter[str]()
    turns = {}
    for case_id in sorted(scope.ids(), key=lambda case_id: zlib.crc32(case_id.encode())):
        family = case_id.rpartition("/")[0]
        taken[family] += 1
        turns[case_id] = 0 if case_id in smoke else taken[family]
    return sorted(turns, key=turns.__getitem__)


@cache
def known_killers() -> dict[str, str]:
    return tomllib.loads(KILLERS.read_text(encoding="utf-8"))


_cases: dict[str, Case] = {}


def built(case_id: str) -> Case:
    if case_id in _cases:
        return _cases[case_id]
    case = _builders(case_id.partition("/")[0])[case_id].build()
    fed = sum(array.nbytes for run in case.runs for array in arrays_in(run.feeds))
    if fed + case.model.ByteSize() <= _KEPT_CASE_BYTES:
        _cases[case_id] = case
    return case


@cache
def _builders(area: str) -> dict[str, Entry]:
    return {entry.id: entry for entry in entries([area])}
