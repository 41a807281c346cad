"""Whole pytest runs, on a folder of cases that does not change when the suite does."""

import socket
import subprocess
import sys
import time
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import numpy_helper, save_model, save_tensor
from troubled_backends import ENVIRONMENT, SPEC, fate, job, python

from graphcert.report.stream import merge_shards, read_report

LOT = (f"--backend={SPEC}", "--backend-option=trouble=by_lot")


def write_cases(folder, troubles, feeds=None):
    for at, (name, trouble) in enumerate(troubles.items()):
        data = folder / name / "test_data_set_0"
        data.mkdir(parents=True)
        feed = feeds[at] if feeds else np.arange(1, 5, dtype=np.float32)
        save_model(job(trouble).model, data.parent / "model.onnx")
        save_tensor(numpy_helper.from_array(feed), data / "input_0.pb")
        save_tensor(numpy_helper.from_array(-feed), data / "output_0.pb")
    return folder


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    troubles = {
        "fine": "",
        "good": "",
        "raises": "raises",
        "rude": "writes_feed",
        "shy": "declines",
    }
    return write_cases(tmp_path_factory.mktemp("cases"), troubles)


def by_name(report):
    return {i.rpartition("/")[2]: case.result.outcome for i, case in report.cases.items()}


def kit(folder, *words):
    return python("pytest", "--pyargs", "graphcert", *words, cwd=folder)


@pytest.fixture(scope="module")
def whole(cases, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    words = ["--backend", SPEC, "--fixtures", cases, "--report", out / "r.jsonl"]
    return python("pytest", *words, f"--junitxml={out / 'j.xml'}"), out


def test_outcomes_table_and_junit(whole):
    done, out = whole
    assert done.returncode == 1
    report = read_report(out / "r.jsonl")
    assert not report.missing
    assert list(by_name(report).values()) == ["pass", "pass", "error", "fail", "unsupported"]
    for words in (
        "VAL-2 (core)",
        "rerun: pytest --pyargs graphcert",
        "not today",
        "5 cases: 2 pass",
    ):
        assert words in done.stdout
    suite = ElementTree.parse(out / "j.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["5", "2", "1"]
    assert [case.get("name") for case in suite] == list(report.cases)


def test_shards_merge_to_one_run_even_from_a_remote_worker(whole, cases, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (tmp_path / "remote").mkdir()
    log = tmp_path / "log"
    with log.open("w") as output:
        command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
        server = subprocess.Popen(command, cwd=tmp_path / "remote", env=ENVIRONMENT, stdout=output)
    try:
        common = [f"--backend={SPEC}", f"--fixtures-dir={cases}"]
        kit(tmp_path, *common, "--shard=1/2", "--report=1.jsonl")
        while "Accept" not in log.read_text() and server.poll() is None:
            time.sleep(0.05)
        remote = ["--dist=load", f"--tx=socket={address}"]
        done = kit(tmp_path, *common, "--shard=2/2", "--report=2.jsonl", *remote)
    finally:
        server.kill()
        server.wait()
    assert done.returncode == 1, done.stdout + done.stderr
    shards = [read_report(tmp_path / f"{index}.jsonl") for index in (1, 2)]
    (merged,) = merge_shards(shards)
    assert (merged.cases, merged.missing) == (read_report(whole[1] / "r.jsonl").cases, "")
    assert "only shards 2 of 2" in merge_shards(shards[1:])[0].missing


def test_expectations(cases, tmp_path, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "PYTHONIOENCODING", "ascii")
    (tmp_path / "e.toml").write_text(
        "list_unsupported = true\n"
        '[[expect]]\ncases = ["*/fine", "*/rude", "no/such"]\nreason = "r"\n'
        '[[expect]]\ncases = "*/raises"\noutcome = "error"\nreason = "r"\n'
        '[[loosen]]\ncases = "*/good"\nslack = 3\nreason = "rough →"\n',
        encoding="utf-8",
    )
    words = [
        f"--backend={SPEC}",
        f"--fixtures-dir={cases}",
        "--expectations=e.toml",
        "--in-process",
    ]
    done = kit(tmp_path, *words)
    assert "2 failed, 1 passed, 2 xfailed" in done.stdout
    for said in (
        "expects fail: r",
        "this case is not in it",
        "no case:\n  no/such",
        "by 3x: rough \\u2192\n",
    ):
        assert said in done.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
def test_a_backend_that_crashes_and_hangs(tmp_path):
    drawn = {"": [], "crash": [], "hang": []}
    for feed in np.random.default_rng(0).random((1000, 4), np.float32):
        drawn[fate({"x": feed})].append(feed)
    feeds = drawn[""][:89] + drawn["crash"][:10] + drawn["hang"][:1]
    feeds = list(np.random.default_rng(0).permutation(feeds))
    write_cases(tmp_path / "cases", {f"case{at:02}": "" for at in range(100)}, feeds)
    kit(tmp_path, *LOT, "--fixtures-dir=cases", "--deadline=5", "--report=r.jsonl", "-n2")
    outcomes = list(by_name(read_report(tmp_path / "r.jsonl")).values())
    wanted = {"": "pass", "crash": "crash", "hang": "timeout"}
    assert outcomes == [wanted[fate({"x": feed})] for feed in feeds]
    assert Counter(outcomes) == {"pass": 89, "crash": 10, "timeout": 1}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--backend=nope"], "known: "),
        (["--case=onnx/abz"], "did you mean 'onnx/abs'"),
        ([f"--backend={SPEC}", "--backend-option=trouble=no_start", "--case=onnx"], "no licence"),
    ],
)
def test_bad_input_stops_the_run(tmp_path, words, said):
    done = kit(tmp_path, *words)
    assert done.returncode == 2
    assert said in done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
