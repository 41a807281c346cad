"""The pytest plugin: one item for each case."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from graphcert.backends.engines import EngineChoice, add_engine_options
from graphcert.cases.registry import entries


def pytest_addoption(parser):
    add = parser.getgroup("graphcert").addoption
    add_engine_options(add)
    add("--case", action="append", default=[], metavar="GLOB")
    add("--smoke", action="store_true")


@pytest.hookimpl(tryfirst=True)
def pytest_collect_directory(path, parent):
    if path.name == "graphcert" and (path / "gate.py").is_file():
        return Suite.from_parent(parent, path=path)
    return None


class Suite(pytest.Directory):
    judge = None

    def collect(self):
        for entry in entries(self.config.option.case, self.config.option.smoke):
            item = CaseItem.from_parent(
                self, name=entry.id, nodeid=f"{entry.id.split('/')[0]}::{entry.id}"
            )
            item.entry = entry
            yield item


class CaseItem(pytest.Item):
    def runtest(self):
        from graphcert.judge.explain import explain
        from graphcert.judge.runner import Judge

        if self.parent.judge is None:
            stack = ExitStack()
            self.config.add_cleanup(stack.close)
            try:
                self.parent.judge = Judge(
                    stack.enter_context(EngineChoice.of(self.config.option).open())
                )
            except Exception as error:
                pytest.exit(str(error), 2)
        result = self.parent.judge.judge(self.entry.build())
        if result.outcome.is_fault:
            pytest.fail(explain(result), pytrace=False)
        if result.outcome == "unsupported":
            pytest.skip(result.verdicts[0].message if result.verdicts else "")

    def reportinfo(self):
        return self.path, 0, self.name
