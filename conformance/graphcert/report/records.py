"""The lines of a report. See docs/reports.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from graphcert.interface import Description, Plan
from graphcert.judge.verdict import CaseResult

REPORT_VERSION = 1

_NAMED_GLOBS = 8


class Shard(msgspec.Struct, frozen=True):
    """Part `index` of `count`, counting from 1."""

    index: int
    count: int


class Selection(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which cases were asked for. With nothing set, the whole suite."""

    globs: Sequence[str] = ()
    smoke: bool = False
    fixtures: str | None = None
    keyword: str = ""

    def __str__(self) -> str:
        words = [f"the cases in {self.fixtures}"] if self.fixtures else []
        words += ["the smoke subset"] * self.smoke + list(self.globs[:_NAMED_GLOBS])
        if (more := len(self.globs) - _NAMED_GLOBS) > 0:
            words[-1] += f" and {more} more"
        words += [f"-k {self.keyword}"] if self.keyword else []
        return ", ".join(words) or "the whole suite"


class Node(msgspec.Struct, frozen=True, array_like=True):
    op: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: str


class Sketch(msgspec.Struct, frozen=True):
    """Enough of a model's main graph to draw it."""

    nodes: Sequence[Node]
    inputs: Mapping[str, str]
    constants: Mapping[str, str]
    anchors: Sequence[str]
    omitted_nodes: int = 0


class Detail(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a reader needs to understand one case without running it."""

    summary: str
    rerun: str
    request: str
    graph: Sketch
    plan: Plan | None = None


class _Line(msgspec.Struct, frozen=True, tag_field="type"):
    pass


class Started(_Line, frozen=True, tag="graphcert-report"):
    version: int
    time: str
    backend: str
    """The text of `--backend`."""
    options: Mapping[str, str]
    kit: str
    suite: str
    """A digest of the cases, the rules, and the code that judges by them."""
    machine: Mapping[str, str]
    selection: Selection
    shard: Shard | None = None

    @property
    def scope(self) -> str:
        part = f", shard {self.shard.index}/{self.shard.count}" if self.shard else ""
        return f"{self.selection}{part}"


class Described(_Line, frozen=True, tag="backend"):
    description: Description


class Excuse(msgspec.Struct, frozen=True):
    """What the vendor's expectations say of a case."""

    outcomes: Sequence[str]
    reason: str


class Judged(_Line, frozen=True, omit_defaults=True, tag="case"):
    result: CaseResult
    traits: Sequence[str] = ()
    """What the case is made of. Failures are grouped by the traits that they share."""
    expected: Excuse | None = None
    slack: float = 1.0
    slack_reason: str = ""
    detail: Detail | None = None

    @property
    def id(self) -> str:
        return self.result.id

    @property
    def area(self) -> str:
        return self.id.partition("/")[0]


class Finished(_Line, frozen=True, tag="end"):
    planned: int
    """How many cases the run set out to judge."""


Line = Started | Described | Judged | Finished


@dataclass(frozen=True)
class Report:
    started: Started
    description: Description | None
    cases: Mapping[str, Judged]
    """In the order of their ids."""
    missing: str = ""
    """Why it is incomplete. Empty if it is complete."""

    @cached_property
    def label(self) -> str:
        name = self.description.label if self.description else self.started.backend
        return " ".join([name, *map("=".join, self.started.options.items())])
