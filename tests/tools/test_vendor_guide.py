"""The guide's adapter earns its passes, and the doctor blames the right party."""

import pytest
from doc_pages import Page
from troubled_backends import ROOT, SPEC, Troubled, python

from graphcert.backends.engines import InProcessEngine
from graphcert.cases.registry import entries
from graphcert.judge.runner import Judge
from graphcert_tools.cli import main
from graphcert_tools.doctor import examine


def test_the_guides_plan_earns_structural_passes():
    names = {}
    exec(Page(ROOT / "docs/vendors.md").files()["my_backend.py"], names)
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


@pytest.mark.parametrize(("backend", "needs_inlining"), [("Narrow", True), ("Inlining", False)])
def test_the_doctor_advises_on_what_an_engine_lacks(capsys, backend, needs_inlining):
    assert main(["doctor", f"--backend=py:troubled_backends:{backend}", "--in-process"]) == 0
    said = capsys.readouterr().out
    assert ("inline_functions = True" in said) == needs_inlining
    assert "compile again" in said and "when one is fed" in said and "ml_dtypes" in said


def test_cases_can_be_listed(capsys):
    assert main(["test", "--list", "--case=founding", "--backend=py:never:Started"]) == 0
    assert capsys.readouterr().out.split() == [entry.id for entry in entries(["founding"])]


def test_the_pages_of_a_shard_say_so(tmp_path):
    words = ["test", "--case=founding", "--shard=1/17", "--in-process", f"--out={tmp_path}"]
    assert python("graphcert_tools", *words).returncode == 0
    for page in ("summary.md", "report.html"):
        assert "founding, shard 1/17" in (tmp_path / page).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("summary.md", "Our scores are on the graphcert page of the wiki."),
        ("junit.xml", '<testsuite name="ours"><testcase classname="graphcert"/></testsuite>'),
    ],
)
def test_a_file_that_only_mentions_graphcert_is_not_replaced(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    words = ["test", "--case=founding", "--shard=1/17", "--in-process", f"--out={tmp_path}"]
    assert python("graphcert_tools", *words).returncode == 2
    assert (tmp_path / name).read_text() == text


def test_the_doctor_reports_only_what_it_tried():
    backend = Troubled()
    backend.capabilities = ("state", "plan.origins")
    findings = {finding.question: finding.verdict for finding in examine(InProcessEngine(backend))}
    assert findings["what it declares is consistent"] == "ok"
    assert "loading a saved state undoes the steps since" not in findings
