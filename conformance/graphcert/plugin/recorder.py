"""Gathers every case's result in the controlling process: the report, the table, the exit code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import pytest

from graphcert.cases import registry
from graphcert.expectations.file import read_text
from graphcert.interface import GraphcertError
from graphcert.interface.files import refuse_foreign, write_atomically
from graphcert.plugin.items import FATAL_ATTRIBUTE, LINES_ATTRIBUTE
from graphcert.plugin.settings import Settings
from graphcert.report import stream, terminal
from graphcert.report.records import Described, Finished, Line, Report


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._decoder = msgspec.json.Decoder(Line)
        self._lines: list[Line] = []
        self._report: Path | None = None
        self._writer: stream.Writer | None = None
        self._described = self._bad_selection = False
        self._closing_words: list[str] = []
        self._title = ""
        if settings.report:
            refuse_foreign(settings.report, stream.REPORT_MARK)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["graphcert_expectations"] = self._settings.expectations_text

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        if config.option.dist != "load":
            return None
        return import_module("graphcert.plugin.scheduling").FamilyScheduling(config, log)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        settings, engine = self._settings, self._settings.engine
        self._started = stream.start(
            engine.spec, engine.options, settings.selection, settings.shard
        )
        self._report = None if session.config.option.collectonly else settings.report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._bad_selection |= report.failed and str(report.longrepr).startswith("graphcert: ")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if fatal := vars(report).get(FATAL_ATTRIBUTE):
            pytest.exit(f"graphcert: {fatal}", returncode=2)
        for text in vars(report).pop(LINES_ATTRIBUTE, ()):
            line = self._decoder.decode(text)
            if isinstance(line, Described):
                if self._described:  # each xdist worker sends one
                    continue
                self._described = True
            self._record(line, text)

    def _record(self, line: Line, text: bytes) -> None:
        """The file opens with the first line, so bad input does not cost the last run's report."""
        path, self._report = self._report, None  # after an error, nothing more is written
        if path is not None:
            with _stopping_on_error():
                self._writer = self._writer or stream.Writer(path, self._started)
                self._writer.write(text)
        self._report = path
        self._lines.append(line)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        settings = self._settings
        if self._bad_selection:
            session.exitstatus = 2
        elif settings.shard and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = 0  # there are more shards than cases
        if self._lines or session.exitstatus == 0:
            end = Finished(session.testscollected)
            self._record(end, stream.encode(end))
        if self._writer is not None:
            self._writer.close()
        report = stream.assemble(self._started, self._lines)
        if report.cases:
            self._title = f"graphcert: {report.label} on {report.started.scope}"
            with _stopping_on_error():
                self._closing_words = [*terminal.summary(report), *self._tend_expectations(report)]

    def _tend_expectations(self, report: Report) -> Iterator[str]:
        settings, path = self._settings, self._settings.expectations_path
        if path is None:
            return
        if settings.updating:
            update = import_module("graphcert.expectations.update")  # tomlkit is slow to import
            old = read_text(path) if path.exists() else ""  # it may have been edited meanwhile
            # A run of fixtures knows nothing against the entries for built-in cases.
            all_ids = {entry.id for entry in (*settings.entries(), *registry.entries())}
            new = update.updated(old or update.NEW_FILE, report.cases, all_ids)
            if new != old:
                write_atomically(path, new.encode())
            yield f"\n{path} is {'unchanged' if new == old else 'updated'}."
        elif stale := self._stale_globs(report):
            yield from terminal.listing(f"Stale in {path}, matching no case", stale, len(stale))

    def _stale_globs(self, report: Report) -> Sequence[str]:
        expectations = self._settings.expectations
        if not (unmatched := expectations.unmatched(report.cases)):
            return []
        others = [*self._settings.entries(unmatched), *registry.entries(unmatched)]
        return expectations.unmatched({*report.cases, *(entry.id for entry in others)})

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._closing_words:
            terminalreporter.write_sep("=", self._title)
            terminalreporter.write_line("\n".join(self._closing_words))


@contextmanager
def _stopping_on_error() -> Iterator[None]:
    try:
        yield
    except (GraphcertError, OSError) as error:
        pytest.exit(f"graphcert: {error}", returncode=2)
