"""The guide's code runs as printed, and the doctor blames the right party."""

import re
import shlex

import pytest
from troubled_backends import ROOT, SPEC, python

from graphcert.backends.engines import InProcessEngine
from graphcert.cases.registry import entries
from graphcert.judge.runner import Judge
from graphcert_tools.cli import main

GUIDE = (ROOT / "docs/vendors.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.M | re.S)


def test_the_guides_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_backend.py").write_text("\n\n".join(blocks("python")))
    for line in "".join(blocks("sh")).splitlines():
        if (words := shlex.split(line)[1:])[0] == "doctor":
            assert main(words) == 0
            continue
        done = python("graphcert_tools", *words, cwd=tmp_path)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    written = {path.name for path in (tmp_path / "results").iterdir()}
    assert written == {"report.jsonl", "report.html", "summary.md", "junit.xml"}
    assert (tmp_path / "known.toml").is_file()


def test_the_guides_plan_earns_structural_passes():
    names = {}
    exec("\n\n".join(blocks("python")), names)
    judge = Judge(InProcessEngine(names["PlannedBackend"]()))
    results = [judge.judge(entry.build()) for entry in entries(["founding"])]
    assert not any(result.faults for result in results)
    assert any(
        v.rule.startswith("INP") and v.outcome == "pass" for r in results for v in r.verdicts
    )


@pytest.mark.parametrize(
    ("spec", "trouble", "blamed", "words"),
    [
        (SPEC, "swapped", "adapter is miswired", "match them by name"),
        (SPEC, "stale", "adapter is miswired", "bind feeds on every run"),
        (SPEC, "widened", "adapter is miswired", "has type float64"),
        (SPEC, "list", "adapter is miswired", "must return a dict"),
        (SPEC, "one_buffer", "adapter is miswired", "return copies"),
        (
            "py:troubled_backends:Boastful",
            "none",
            "adapter is miswired",
            "`Program.plan` gives none",
        ),
        (SPEC, "bad_matmul", "engine behind it has a fault", "VAL-1"),
    ],
)
def test_the_doctor(capsys, spec, trouble, blamed, words):
    options = [f"--backend={spec}", f"--backend-option=trouble={trouble}", "--in-process"]
    assert main(["doctor", *options]) == 1
    said = capsys.readouterr().out
    assert blamed in said and words in said
