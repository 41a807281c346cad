"""The plugin's options, and the cases that they select."""

import argparse
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Self

from graphcert.backends.engines import EngineChoice, add_engine_options
from graphcert.cases import registry
from graphcert.cases.registry import Entry, matcher
from graphcert.expectations.file import Expectations, parse, read_text
from graphcert.interface import BadInput
from graphcert.interface.errors import unknown_name
from graphcert.report.records import Selection, Shard

_SHARD_BLOCK = 16


def add_options(add: Callable[..., object], fixtures_option: str = "--fixtures") -> None:
    add_engine_options(add)
    add(
        "--case",
        action="append",
        default=[],
        metavar="GLOB",
        help="run only these cases: an id, a glob, an area or a family; may be repeated",
    )
    add("--smoke", action="store_true", help="run only the small, quick subset")
    add(fixtures_option, dest="fixtures", metavar="DIR", help="run the cases in this folder")
    add("--shard", metavar="I/N", help="run only part I of N, counting from 1")
    add("--expectations", metavar="FILE", help="a TOML file of known departures from passing")
    add("--update-expectations", action="store_true", help="rewrite that file to match this run")
    add("--report", metavar="FILE", help="write a report in JSON Lines as the run goes")


@dataclass(frozen=True)
class Settings:
    engine: EngineChoice
    selection: Selection
    shard: Shard | None
    report: Path | None
    expectations_path: Path | None
    expectations_text: str
    expectations: Expectations
    updating: bool

    @classmethod
    def of(cls, given: argparse.Namespace, expectations_text: str | None = None) -> Self:
        """A remote worker is sent the text of the expectations, since it may lack the file."""
        path = Path(given.expectations) if given.expectations else None
        if given.update_expectations and path is None:
            raise BadInput("--update-expectations needs --expectations FILE")
        if given.smoke and given.fixtures:
            raise BadInput("--smoke is a subset of the built-in cases, so --fixtures excludes it")
        if expectations_text is None:
            expectations_text = _expectations_text(path, given.update_expectations)
        return cls(
            EngineChoice.of(given),
            Selection(given.case, given.smoke, given.fixtures, getattr(given, "keyword", "")),
            _shard(given.shard) if given.shard else None,
            Path(given.report) if given.report else None,
            path,
            expectations_text,
            parse(expectations_text, path),
            given.update_expectations,
        )

    def entries(self, globs: Sequence[str] = (), smoke: bool = False) -> list[Entry]:
        """The built-in cases, or those of `--fixtures`, that match any glob."""
        if self.selection.fixtures is None:
            return registry.entries(globs, smoke)
        stored = import_module("graphcert.fixtures").entries(Path(self.selection.fixtures))
        wanted = matcher(globs or ["*"])
        return [entry for entry in stored if wanted(entry.id)]

    def selected(self) -> list[Entry]:
        globs = self.selection.globs
        found = self.entries(globs, self.selection.smoke)
        ids = [entry.id for entry in found]
        for glob in globs:
            if not any(map(matcher([glob]), ids)) and not self.entries([glob]):
                known = [entry.id.split("/") for entry in self.entries()]
                names = {"/".join(parts[: glob.rstrip("/*").count("/") + 1]) for parts in known}
                raise unknown_name("case", glob, names)
        if not found:
            raise BadInput(f"no case is selected by {self.selection}")
        if (shard := self.shard) is None:
            return found
        # Neighbours share expected values, so shards take turns at short blocks of them.
        block = max(1, min(_SHARD_BLOCK, len(found) // (4 * shard.count)))
        return [e for at, e in enumerate(found) if at // block % shard.count == shard.index - 1]

    def arguments(self) -> list[str]:
        """The words that give pytest these settings."""
        shard = self.shard and f"{self.shard.index}/{self.shard.count}"
        values = [("case", glob) for glob in self.selection.globs] + [
            (option, str(value))
            for option, value in (
                ("fixtures-dir", self.selection.fixtures),
                ("shard", shard),
                ("report", self.report),
                ("expectations", self.expectations_path),
            )
            if value
        ]
        flags = ["--smoke"] * self.selection.smoke + ["--update-expectations"] * self.updating
        return [*self.engine.arguments(), *(f"--{o}={value}" for o, value in values), *flags]

    def rerun_command(self, case_id: str, loosened: bool) -> str:
        words = ["pytest", "--pyargs", "graphcert", *self.engine.arguments()]
        if self.selection.fixtures:
            words.append(f"--fixtures-dir={self.selection.fixtures}")
        if loosened:
            words.append(f"--expectations={self.expectations_path}")
        return shlex.join([*words, f"--case={case_id}"])


def _expectations_text(path: Path | None, updating: bool) -> str:
    if path is None or (updating and not path.exists()):
        return ""
    return read_text(path)


def _shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadInput(f"--shard takes I/N with I from 1 to N, as in 1/4, not {text!r}")
    return Shard(int(match[1]), int(match[2]))
