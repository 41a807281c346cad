"""The built wheel, installed outside the checkout; and the kit without Linux."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from troubled_backends import ENVIRONMENT, ROOT

CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*words, cwd, env=CLEAN):
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The paths of a new environment. It borrows the dependencies, so nothing is downloaded."""
    home = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home, cwd=ROOT)
    venv.create(home / "env", symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": home / "env", "platbase": home / "env"})
    scripts, site = Path(paths["scripts"]), Path(paths["purelib"])
    pip = [sys.executable, "-m", "pip", "--python", home / "env", "install"]
    run(*pip, "--no-deps", "--no-index", *home.glob("*.whl"), cwd=home)
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return scripts, site


def test_the_main_job_runs_and_writes_nothing_into_the_install(installed, tmp_path):
    scripts, site = installed

    def files():
        return {path for path in site.parents[2].rglob("*") if "__pycache__" not in path.parts}

    before = files()
    where = run(scripts / "python", "-c", "import graphcert_ref as r; print(r)", cwd=tmp_path)
    assert site.parents[2].name in Path(where).parts
    cases = ["--case=founding/f[36]*", "--case=lowered/*adamw*", "--case=rewrites/bias-gelu/fed"]
    words = ["--pyargs", "graphcert", "--backend=reference", *cases]
    said = run(scripts / "python", "-m", "pytest", *words, cwd=tmp_path)
    assert " passed" in said and "skipped" not in said
    run(scripts / "graphcert", "test", "--case=founding/f3*", "--out=results", cwd=tmp_path)
    written = {path.name for path in (tmp_path / "results").iterdir()}
    assert written == {"report.jsonl", "report.html", "summary.md", "junit.xml"}
    assert files() == before


def test_the_wheel_holds_every_file_of_the_packages(installed):
    for package in (
        "conformance/graphcert",
        "reference_impl/graphcert_ref",
        "tools/graphcert_tools",
    ):
        for path in (ROOT / package).rglob("[!.]*"):
            if path.is_file() and "__pycache__" not in path.parts:
                assert (installed[1] / path.relative_to((ROOT / package).parent)).is_file()


def test_another_projects_backend_option_is_left_alone(installed, tmp_path):
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--backend')"
    )
    (tmp_path / "test_theirs.py").write_text(
        "import sys\ndef test_it(request):\n"
        "    assert request.config.option.backend == 'theirs'\n"
        "    assert 'graphcert.gate' in sys.modules and 'onnx' not in sys.modules"
    )
    assert "1 passed" in run(
        installed[0] / "python", "-m", "pytest", "--backend=theirs", cwd=tmp_path
    )


WITHOUT_LINUX = """
import ctypes, importlib, os, pathlib, pkgutil, signal, sys, types
import hypothesis, onnxruntime, psutil, pytest, scipy.special, threadpoolctl  # these have ports

sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for name in ("fork", "killpg", "setsid", "sched_getaffinity", "sysconf", "mkfifo"):
    vars(os).pop(name, None)
ctypes.CDLL.__init__ = None

def import_all(package):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if module.name.rpartition(".")[2] not in ("adapters", "jit", "bench", "__main__"):
            inner = importlib.import_module(module.name)
            if module.ispkg:
                import_all(inner)

for name in ("graphcert", "graphcert_ref", "graphcert_tools"):
    import_all(importlib.import_module(name))

from graphcert.worker import memory, process
from graphcert_tools.cli import main

memory._PROCESS = pathlib.Path("absent")
process.sys = types.SimpleNamespace(platform="win32")
process.signal = None
assert main(["test", "--case=founding/f3*", "--out=results"]) == 0
assert main(["test", "--case=inplace/measured", "--in-process"]) == 0
assert main(["report", "results", "results"]) == 0
"""


def test_nothing_needs_linux_or_a_utf_8_locale(tmp_path):
    narrow = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    said = run(sys.executable, "-c", WITHOUT_LINUX, cwd=tmp_path, env=ENVIRONMENT | narrow)
    assert "2 cases: 2 pass" in said
