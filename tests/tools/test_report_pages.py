import os
import re
import shutil
import subprocess
from dataclasses import replace
from itertools import pairwise

import msgspec
import pytest
from sample_results import judged
from troubled_backends import ROOT

from graphcert import BadInput, Buffer, Description, Graph, Place, Plan, Step, Value
from graphcert.report.causes import causes_of
from graphcert.report.records import Detail, Node, Sketch
from graphcert.report.stream import read_report
from graphcert.report.tally import by_area
from graphcert_tools.cli import main
from graphcert_tools.report.changes import comparisons
from graphcert_tools.report.pages import Pages
from graphcert_tools.report.plan_page import plan_page, plan_picture

SAMPLE = ROOT / "tests/samples/report-v1.jsonl"
NASTY = "</script><img src=x onerror=\"document.title='hacked'\">|`\n../'"


def with_cases(*cases):
    return replace(read_report(SAMPLE), cases={case.id: case for case in cases})


def chain(length, name="v"):
    """Every other step works in place."""
    names = [f"{name}{at}" for at in range(length + 1)]
    steps = [
        Step("Relu", origins=[b], reads=[a], writes=[b], notes=[f"because of {name}"])
        for a, b in pairwise(names)
    ]
    values = {
        v: Value("float32", [4], "activation" if at else "input", Place(f"b{at // 2}"))
        for at, v in enumerate(names)
    }
    buffers = {f"b{at}": Buffer(16) for at in range(length // 2 + 1)}
    return Plan([Graph("main", steps)], values, buffers, {names[-1]: names[-1]})


def test_the_sample_opens():
    report = read_report(SAMPLE)
    assert (report.label, report.missing) == ("troubled trouble=bad_relu", "")
    assert [case.result.outcome for case in report.cases.values()] == ["pass", "pass", "fail"]


def test_a_cut_report_is_incomplete(tmp_path):
    data = SAMPLE.read_bytes()
    (tmp_path / "r").write_bytes(data[: data.rindex(b'{"type":"case"') + 30])
    report = read_report(tmp_path / "r")
    assert (len(report.cases), report.missing) == (2, "the run stopped after 2 cases")
    assert "Incomplete" in Pages([report]).html() and "Incomplete" in Pages([report]).markdown()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: b"", "not a graphcert report"),
        (lambda data: b"\x08\x0a" * 99, "not a graphcert report"),
        (lambda data: data.replace(b'"version":1', b'"version":7'), "version 7"),
        (lambda data: data.replace(b'"result"', b'"r\xff', 1), "line 3, is damaged"),
    ],
)
def test_bad_reports(tmp_path, change, words):
    (tmp_path / "r").write_bytes(change(SAMPLE.read_bytes()))
    with pytest.raises(BadInput, match=words):
        read_report(tmp_path / "r")


def test_only_our_own_pages_are_replaced(tmp_path):
    words = ["report", str(SAMPLE), f"--html={tmp_path / 'a'}", f"--markdown={tmp_path / 'b'}"]
    assert main(words) == main(words) == 0
    (tmp_path / "b").write_text("my notes")
    assert main(words) == 2
    assert (tmp_path / "b").read_text() == "my notes"


def test_onnx_stays_out_of_the_total():
    rows = by_area([judged("onnx/a/a"), judged("x/a/a", "crash"), judged("y/a/a", "unsupported")])
    assert list(rows) == ["x", "y", "total", "onnx"]
    assert vars(rows["total"].parts["values"]) == {"passed": 0, "faults": 1, "unsupported": 1}


def test_each_fault_reads_as_one():
    cases = [
        judged(
            f"area{family % 3}/family{family}/{op}-{dtype}",
            "fail" if op == "Softmax" or (op, dtype) == ("Add", "half") else "pass",
            [op, dtype, "MatMul"],
        )
        for family in range(9)
        for op in ("Softmax", "Add", "Mul", "Neg", "Exp")
        for dtype in ("half", "single", "double")
    ]
    cases += [judged(f"x/y{at}/z", "error", message="no kernel") for at in range(4)]
    assert [(cause.title, len(cause.cases)) for cause in causes_of(cases)] == [
        ("wrong values: Softmax", 27),
        ("wrong values: Add with half", 9),
        ("error: no kernel", 4),
    ]


def test_what_changed():
    before = with_cases(judged("a/b/1"), judged("a/b/2", "fail"), judged("a/b/3"), judged("a/b/4"))
    after = with_cases(judged("a/b/1", "crash"), judged("a/b/2"), judged("a/b/3"))
    (comparison,) = comparisons([before, after])
    assert comparison.changes == {
        "Newly failing": ["a/b/1 (pass → crash)"],
        "Fixed": ["a/b/2 (fail → pass)"],
        "Only in the first run": ["a/b/4"],
    }
    (comparison,) = comparisons([before, replace(after, description=Description("another"))])
    assert comparison.changes["Failing only on the first"] == ["a/b/2 (fail → pass)"]


def test_buffers_without_offsets_never_overlap_in_the_picture():
    picture = plan_picture(chain(4))
    assert [step["live"] for step in picture["steps"]] == [16, 32, 16, 32]
    assert [bool(step["inPlace"]) for step in picture["steps"]] == [True, False, True, False]
    assert [buffer["offset"] for buffer in picture["buffers"]] == [0, 16, 0]


def test_names_stay_text():
    graph = Sketch([Node(NASTY, NASTY, [NASTY], ["y"], NASTY)], {NASTY: NASTY}, {}, ["y"])
    detail = Detail(NASTY, NASTY, NASTY, graph, chain(2, NASTY))
    case = judged(f"{NASTY}/b/c", "error", message=NASTY, detail=detail)
    pages = Pages([with_cases(msgspec.structs.replace(case, slack=2, slack_reason=NASTY))])
    assert "<img" not in pages.html()
    prose = [line for line in pages.markdown().splitlines() if not line.startswith("    ")]
    assert "<img" not in "".join(prose).replace("\\<", "")


def in_a_browser(folder, html, script):
    """The page as it is once the script has used it. `say` and any error add to its text."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    listener = """<head><script>
        const say = (text) => document.documentElement.append(`[${text}]`);
        const $ = (selector) => document.querySelector(selector);
        onerror = (message) => say("script" + ` error: ${message}`);</script>"""
    html = html.replace("<head>", listener)
    page = folder / "page.html"
    page.write_text(f"{html}<script>{script}</script>", encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={folder / 'profile'}", page.as_uri()]
    drawn = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    assert "script error" not in drawn and "<img" not in drawn
    return drawn


def test_a_browser_draws_zooms_and_filters_a_long_plan(tmp_path):
    script = """
        const listed = () => say($(".shown").textContent);
        listed();
        $("[data-action=peak]").click(); listed();
        $("input").value = "in place"; $("input").oninput(); listed();
        const canvas = $("canvas"), pixels = canvas.getContext("2d").getImageData(0, 0, 500, 400);
        say(`painted: ${pixels.data.filter(Boolean).length > 50000}`);"""
    drawn = in_a_browser(tmp_path, plan_page(chain(5000, NASTY), "long"), script)
    assert "5000 steps in 1 graph · peak 32 B at step 1 · 0 recomputed · 2500 in place" in drawn
    assert re.findall(r"\[(\d+ of \d+) steps", drawn) == ["200 of 5000", "41 of 41", "21 of 21"]
    assert "[painted: true]" in drawn and "<title>long</title>" in drawn


def test_a_browser_shows_a_cause_with_its_rule_graph_plan_and_rerun(tmp_path):
    graph = Sketch([Node("Relu", NASTY, [NASTY], ["y"], "")], {NASTY: "float32[4]"}, {}, ["y"])
    detail = Detail(NASTY, "pytest --case=a/b/c", "{}", graph, chain(4, NASTY))
    report = with_cases(judged("a/b/c", "fail", message=f"off by 3 in {NASTY}", detail=detail))
    script = """
        $(".plan").closest("details").open = true;
        $(".plan").closest("details").dispatchEvent(new Event("toggle"));
        say($(".cause").innerText.replace(/\\s+/g, " "));
        say(`graph: ${$(".graph svg").getBBox().height > 50}`);"""
    drawn = in_a_browser(tmp_path, Pages([report]).html(), script)
    (seen,) = re.findall(r"\[(1 wrong values.*?)\]\[graph: true\]", drawn, re.S)
    for words in ("VAL-1", "off by 3", "pytest --case=a/b/c", "Relu", "4 steps in 1 graph"):
        assert words in seen
