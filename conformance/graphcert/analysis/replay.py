"""Replays a graph's writes byte by byte, to show that each read sees the value it names.

A value is whole from the step that makes it until a write lands on one of its bytes. Each value
that is still wanted keeps a list of such writes, and reading it is a flaw once the list has an
entry. A view inherits only the writes that land on its own bytes.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from graphcert.analysis.facts import Facts
from graphcert.analysis.regions import Region, RegionIndex
from graphcert.analysis.steps import CONTROL_FLOW, flatten, label
from graphcert.interface import Step

READS_ONLY_THE_SHAPE = frozenset({"Shape", "Size"})


class Flaw(NamedTuple):
    expected: str
    seen: str
    symptom: str


class _Write(NamedTuple):
    step: Step
    region: Region


class Replay:
    """One pass over `steps`, after which `results` must be whole."""

    def __init__(self, facts: Facts, steps: Sequence[Step], results: Collection[str]) -> None:
        self.facts, self.steps, self.results = facts, steps, results
        self.regions = facts.regions
        self.wanted = RegionIndex(self.regions)
        self.damage: dict[str, list[_Write]] = {}
        self.last_read = {name: at for at, step in enumerate(steps) for name in step.reads}
        self.last_read.update(dict.fromkeys(results, len(steps)))

    def flaws(self, at_start: Collection[str]) -> Iterator[Flaw]:
        for name in at_start:
            self._track(name)
        for at, step in enumerate(self.steps):
            yield from self._view(step) if step.kind == "view" else self._compute(step)
            for name in step.reads:
                if self.last_read[name] == at and name in self.regions and not self._is_fixed(name):
                    self.wanted.discard(name)
        for name in self.results:
            for write in self.damage.get(name, ()):
                yield Flaw(
                    f"{name!r} is whole when the graph ends",
                    f"{label(write.step)} writes over it",
                    "result overwritten",
                )

    def _is_fixed(self, name: str) -> bool:
        """Whether the next run needs the value too."""
        value = self.facts.plan.values[name]
        if value.kind not in ("weight", "constant") or value.place is None:
            return False
        return self.facts.plan.buffers[value.place.buffer].persistent

    def _track(self, name: str) -> None:
        if name in self.regions and (name in self.last_read or self._is_fixed(name)):
            self.wanted.add(name)

    def _compute(self, step: Step) -> Iterator[Flaw]:
        if step.kind in CONTROL_FLOW:
            yield from self._reads(step)
            for graph in self.facts.inner_graphs([step]):
                for inner in flatten(graph.steps):
                    for name in inner.writes if inner.kind != "view" else ():
                        yield from self._write(inner, name)
        elif step.op not in READS_ONLY_THE_SHAPE:
            yield from self._reads(step)
        for name in step.writes:
            yield from self._write(step, name)
        if step.kind == "compute" and len(step.writes) > 1:
            yield from self._clashing_results(step)
        for name in step.writes:
            self._track(name)

    def _reads(self, step: Step) -> Iterator[Flaw]:
        for name in step.reads:
            for write in self.damage.get(name, ()):
                yield Flaw(
                    f"{label(step)} reads {name!r}",
                    f"{label(write.step)} has written over it by then",
                    "read after overwrite",
                )

    def _clashing_results(self, step: Step) -> Iterator[Flaw]:
        results = RegionIndex(self.regions)
        for name in filter(self.regions.__contains__, step.writes):
            for other in results.overlapping(self.regions[name]):
                if name in self.last_read or other in self.last_read:
                    yield Flaw(
                        f"the results of {label(step)} lie apart",
                        f"{other!r} and {name!r} share bytes",
                        "results overlap",
                    )
            results.add(name)

    def _write(self, step: Step, name: str, spared: Sequence[Region] = ()) -> Iterator[Flaw]:
        if (region := self.regions.get(name)) is None:
            return
        for victim in list(self.wanted.overlapping(region)):
            if spared and self.regions[victim].lies_within(spared):
                continue
            kind = self.facts.plan.values[victim].kind
            if self._is_fixed(victim) and (kind == "constant" or not _updates(step)):
                yield Flaw(
                    "only an update writes to a weight, and nothing writes to a constant",
                    f"{label(step)} writes over the {kind} {victim!r}",
                    f"{kind} overwritten",
                )
            self.damage.setdefault(victim, []).append(_Write(step, region))
            if self.regions[victim] == region and not self._is_fixed(victim):
                self.wanted.discard(victim)  # nothing is left of it to lose

    def _view(self, step: Step) -> Iterator[Flaw]:
        sources = [self.regions[name] for name in step.reads if name in self.regions]
        inherited = [write for name in step.reads for write in self.damage.get(name, ())]
        for name in filter(self.regions.__contains__, step.writes):
            region = self.regions[name]
            if step.op == "Pad":  # it fills the border around an operand that is already there
                yield from self._write(step, name, spared=sources)
            elif sources and not region.lies_within(sources):
                yield Flaw(
                    f"the view {label(step)} names bytes that its operands fill",
                    f"{name!r} has bytes outside them",
                    "view outside its operands",
                )
            if damage := [write for write in inherited if write.region.overlaps(region)]:
                self.damage[name] = damage
            self._track(name)


def _updates(step: Step) -> bool:
    return step.role == "update" or any(inner.role == "update" for inner in step.body)
