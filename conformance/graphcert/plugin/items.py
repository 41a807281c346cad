"""One pytest item for each case, and what happens when it runs."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from graphcert.cases.registry import Entry
from graphcert.interface import GraphcertError
from graphcert.judge.explain import explain
from graphcert.judge.verdict import Outcome
from graphcert.plugin.settings import Settings
from graphcert.report import describe
from graphcert.report.records import Described, Excuse, Judged
from graphcert.report.stream import encode

if TYPE_CHECKING:
    from graphcert.judge.runner import Judge

# These attributes of a test report carry our data from xdist's workers to the recorder.
LINES_ATTRIBUTE = "graphcert_lines"
FATAL_ATTRIBUTE = "graphcert_fatal"
_PICTURED_AREA = "founding"


class Suite(pytest.Directory):
    """Stands in for the package's folder, which holds no test files."""

    def __init__(self, runner: "CaseRunner", **arguments: Any) -> None:
        super().__init__(**arguments)
        self.runner = runner

    def collect(self) -> Iterator[pytest.Item]:
        try:
            entries = self.runner.settings.selected()
        except (GraphcertError, OSError) as error:
            raise self.CollectError(f"graphcert: {error}") from None
        for entry in entries:
            nodeid = f"{entry.id.partition('/')[0]}::{entry.id}"
            yield CaseItem.from_parent(
                self, name=entry.id, nodeid=nodeid, entry=entry, runner=self.runner
            )


class CaseItem(pytest.Item):
    def __init__(self, entry: Entry, runner: "CaseRunner", **arguments: Any) -> None:
        super().__init__(**arguments)
        self.entry, self._runner = entry, runner

    def runtest(self) -> None:
        self._runner.run(self.entry)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.config.rootpath / self.name.partition("/")[0], None, self.name


@dataclass(frozen=True)
class _Ran:
    case: Judged
    summary: str
    lines: list[bytes]


class CaseRunner:
    """Judges cases in one process. The backend starts with the first of them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._open = ExitStack()
        self._judge: Judge | None = None
        self._latest: _Ran | None = None
        self._fatal = ""

    def close(self) -> None:
        self._open.close()

    def run(self, entry: Entry) -> None:
        """An error that gets past the judge is no verdict: the backend or input is unusable."""
        self._latest = None
        if not self._fatal:
            try:
                self._latest = self._run(entry)
            except GraphcertError as error:
                self._fatal = f"{entry.id}: {error}" if self._judge else str(error)

    def _run(self, entry: Entry) -> _Ran:
        lines = []
        if self._judge is None:
            engine = self._open.enter_context(self.settings.engine.open())
            # The oracle's imports are slow, and neither collection nor a controller needs them.
            self._judge = import_module("graphcert.judge.runner").Judge(engine)
            lines.append(encode(Described(engine.description)))
        engine, expectations = self._judge.engine, self.settings.expectations
        case = entry.build()
        loosened, expected = expectations.loosened(entry.id), expectations.expected(entry.id)
        result = self._judge.judge(case, loosened.slack if loosened else 1.0)
        detail = None
        if self.settings.report and (result.faults or case.area == _PICTURED_AREA):
            ran_to_the_end = result.outcome in (Outcome.PASS, Outcome.FAIL)
            plan = describe.plan_of(case, engine) if ran_to_the_end else None
            rerun = self.settings.rerun_command(entry.id, bool(loosened))
            detail = describe.detail_of(case, rerun, plan)
        judged = Judged(
            result,
            describe.traits_of(case, engine),
            Excuse(expected.outcomes, expected.reason) if expected else None,
            *((loosened.slack, loosened.reason) if loosened else (1.0, "")),
            detail,
        )
        return _Ran(judged, case.summary, [*lines, encode(judged)])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """A case needs no set-up or tear-down, and reporting those costs as much as the case."""
        config = item.config
        if not isinstance(item, CaseItem) or item.own_markers or config.getoption("usepdb", False):
            return None
        capture = config.pluginmanager.get_plugin("capturemanager")
        config.hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        with capture.item_capture("call", item) if capture else nullcontext():
            call = pytest.CallInfo.from_call(item.runtest, "call", reraise=KeyboardInterrupt)
        report = config.hook.pytest_runtest_makereport(item=item, call=call)
        config.hook.pytest_runtest_logreport(report=report)
        config.hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Sets the outcome directly, since raising an exception would cost more than the case."""
        report = yield
        if isinstance(item, CaseItem) and report.when == "call" and report.passed:
            if self._latest is None:
                setattr(report, FATAL_ATTRIBUTE, self._fatal)
                report.outcome, report.longrepr = "failed", self._fatal
            else:
                setattr(report, LINES_ATTRIBUTE, self._latest.lines)
                self._decide(report, self._latest)
        return report

    def _decide(self, report: pytest.TestReport, ran: _Ran) -> None:
        case = ran.case
        outcome, expected = case.result.outcome, case.expected
        if self.settings.updating:
            surprising = False
        elif expected is None:
            surprising = self.settings.expectations.needs_listing(outcome)
        else:
            surprising = outcome not in expected.outcomes
        if surprising:
            report.outcome, report.longrepr = "failed", self._failure_text(ran)
        elif outcome is not Outcome.PASS:
            reason = "; ".join(explain(case.result).splitlines()[1:])
            report.outcome, report.longrepr = "skipped", (case.area, 0, f"unsupported: {reason}")
            if outcome.is_fault:
                report.wasxfail = expected.reason if expected else "added to the expectations"
                report.longrepr = self._failure_text(ran)

    def _failure_text(self, ran: _Ran) -> str:
        case = ran.case
        lines = [explain(case.result)]
        path = self.settings.expectations_path
        if (expected := case.expected) and case.result.outcome not in expected.outcomes:
            lines.append(f"{path} expects {' or '.join(expected.outcomes)}: {expected.reason}")
            lines.append("If the change is meant, run with --update-expectations.")
        elif not case.result.faults:
            lines.append(f"{path} lists what is unsupported, and this case is not in it.")
        elif ran.summary:
            lines.append(f"about: {ran.summary}")
        lines.append(f"rerun: {self.settings.rerun_command(case.id, case.slack != 1)}")
        return "\n".join(lines)
