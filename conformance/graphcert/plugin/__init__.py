"""The pytest plugin. It does nothing to a run that does not collect the `graphcert` package."""

import io
import os
import sys
from pathlib import Path

import pytest

from graphcert.interface import BadInput
from graphcert.plugin.items import CaseRunner, Suite
from graphcert.plugin.recorder import Recorder
from graphcert.plugin.settings import Settings, add_options

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_RUNNER = pytest.StashKey[CaseRunner]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("graphcert").addoption, "--fixtures-dir")  # see the gate


def pytest_configure(config: pytest.Config) -> None:
    sent = getattr(config, "workerinput", None)  # only an xdist worker has this
    try:
        settings = Settings.of(config.option, sent and sent["graphcert_expectations"])
        if sent is None:
            config.pluginmanager.register(Recorder(settings))
    except (BadInput, OSError) as error:
        pytest.exit(f"graphcert: {error}", returncode=2)
    # Windows gives a pipe a narrow encoding, and for one arrow pytest would escape a whole table.
    if isinstance(sys.__stdout__, io.TextIOWrapper):
        sys.__stdout__.reconfigure(errors="backslashreplace")
    config.stash[_RUNNER] = runner = CaseRunner(settings)
    config.pluginmanager.register(runner)
    config.add_cleanup(runner.close)
    if config.args_source is config.ArgsSource.INVOCATION_DIR:  # pytest missed our `testpaths`
        package = config.invocation_params.dir / "conformance" / "graphcert"
        config.args = [str(package)] if package.is_dir() else config.args
    if workers := getattr(config.option, "numprocesses", None):
        for variable in _THREAD_VARIABLES:  # inherited by the workers and their backends
            os.environ.setdefault(variable, str(max(1, (os.cpu_count() or 1) // workers)))


@pytest.hookimpl(tryfirst=True)
def pytest_collect_directory(path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if path.name == "graphcert" and (path / "gate.py").is_file():
        return Suite.from_parent(parent, path=path, runner=parent.config.stash[_RUNNER])
    return None
