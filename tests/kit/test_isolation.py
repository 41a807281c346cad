import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
from troubled_backends import ENVIRONMENT, ROOT, SPEC, Troubled, job

from graphcert import Backend, BadInput, Program, Unsupported
from graphcert.backends.engines import CannotStart, InProcessEngine, open_engine
from graphcert.backends.loading import load_backend
from graphcert.cases.registry import entries
from graphcert.judge.observation import BackendError, Crash, Timeout
from graphcert.judge.runner import Judge

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")


@pytest.fixture(scope="module")
def engine():
    with open_engine(SPEC, timeout=20, memory_cap=350 << 20) as engine:
        yield engine


def assert_works(engine, trouble=""):
    asked = job(trouble)
    seen = engine.observe(asked)
    (feed,) = asked.runs[0].feeds.values()
    assert np.array_equal(seen.runs[0].anchors["y"], -feed)
    assert np.array_equal(seen.repeat.anchors["y"], -feed)
    assert seen.changed_feeds == seen.changed_results == []


@pytest.mark.parametrize(
    ("trouble", "error", "words"),
    [
        ("crash", Crash, "(?s)signal 9.*the last words"),
        ("hog", Crash, "memory cap of 350 MiB"),
        ("raises", BackendError, "(?s)KeyError: 'no such kernel'.*troubled_backends"),
        ("wraps", BackendError, "^KeyError: 'axis'\nwhich led to RuntimeError"),
        ("wraps_silence", BackendError, "^RuntimeError: no device"),
        ("declines", Unsupported, "not today"),
        ("list", BackendError, "must return a dict"),
        ("nonsense", BackendError, "not plain data.*where a numpy array belongs"),
    ],
)
def test_trouble_is_one_case_only(engine, trouble, error, words):
    with pytest.raises(error, match=words):
        engine.observe(job(trouble))
    assert_works(engine)


def test_stray_prints_do_no_harm(engine):
    assert_works(engine, "chatter")


@pytest.mark.parametrize("isolated", [False, True])
def test_writes_to_the_callers_arrays_are_seen(engine, isolated):
    engine = engine if isolated else InProcessEngine(Troubled())
    asked = job("writes_feed")
    assert engine.observe(asked).changed_feeds == ["writes_feed"]
    assert 7 not in asked.runs[0].feeds["writes_feed"]
    assert engine.observe(job("one_buffer")).changed_results == ["y"]
    cached = engine.observe(job("cached"))
    assert not np.array_equal(cached.repeat.anchors["y"], cached.runs[0].anchors["y"])


def assert_ended(pid_file):
    processes = []
    for pid in map(int, pid_file.read_text().split()):
        processes += [psutil.Process(pid)] if psutil.pid_exists(pid) else []
    deadline = time.monotonic() + 10
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(map(is_alive, processes))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_hang_times_out_and_leaves_nothing(tmp_path):
    with open_engine(SPEC, {"pids": str(tmp_path / "pids")}, timeout=1.5) as engine:
        with pytest.raises(Timeout, match="no answer within"):
            engine.observe(job("hang"))
        assert_ended(tmp_path / "pids")
        assert_works(engine)


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_nothing_outlives_the_kit(tmp_path, signal_name):
    pids = tmp_path / "pids"
    script = (
        "import signal, sys, troubled_backends as t, graphcert.backends.engines as e\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with e.open_engine(t.SPEC, {'pids': sys.argv[1]}) as engine: engine.observe(t.job('hang'))"
    )
    command = [sys.executable, "-c", script, pids]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as kit:
        while not (pids.exists() and pids.read_text()) and kit.poll() is None:
            time.sleep(0.05)
        kit.send_signal(getattr(signal, signal_name))
    assert_ended(pids)


def test_pooled_processes_end_with_the_command(tmp_path):
    pids = tmp_path / "pids"
    script = (
        "import os, pathlib, sys, graphcert_tools.processes as p\n"
        "with p.process_pool(1) as pool:\n"
        "    pathlib.Path(sys.argv[1]).write_text(str(pool.submit(os.getpid).result()))\n"
        "    os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script, pids], env=ENVIRONMENT, stderr=subprocess.DEVNULL)
    assert_ended(pids)


def test_a_sound_worker_may_clean_up_before_it_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with open_engine("onnxruntime") as engine:
        assert engine.observe(job()).plan
        assert any(tmp_path.glob("graphcert-*"))
    assert not any(tmp_path.glob("graphcert-*"))


def scripted(*replies):
    """A client that sends these bytes, one lot for each command, and then exits."""
    script = f"""
import os, socket, struct
link = socket.create_connection(("127.0.0.1", int(os.environ["GRAPHCERT_PORT"])))
link.sendall(os.environ["GRAPHCERT_TOKEN"].encode())
commands = link.makefile("rb")
for reply in {replies!r}:
    commands.read(sum(struct.unpack("<4xIQ", commands.read(16))))
    prefix = b"GCRT" + struct.pack("<IQ", len(reply), 0) if reply[:1] == b"{{" else b""
    link.sendall(prefix + reply)
"""
    return "exec:" + shlex.join([sys.executable, "-S", "-c", script])


READY = b'{"type": "ready", "protocol": 1, "backend": {"name": "scripted"}}'


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (b"sixteen bytes of nonsense", "malformed"),
        (b"GCRT" + b"\xff" * 12, "limits"),
        (b"GCRT\x20" + bytes(11) + b'{"ty', "exited with status 0"),
        (READY, "should be 'done'"),
    ],
)
def test_a_bad_reply_is_the_backends_error(reply, words):
    with open_engine(scripted(READY, reply)) as engine:
        for _ in range(2):
            with pytest.raises(BackendError, match=words):
                engine.observe(job())


def test_a_client_that_does_not_watch_the_callers_arrays_vouches_for_none():
    silent = b'{"type": "ran", "anchors": {}}'
    with open_engine(scripted(READY, b'{"type": "done"}', silent, silent)) as engine:
        seen = engine.observe(job())
    assert (seen.changed_feeds, seen.changed_results) == (None, None)


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        (SPEC, {"trouble": "no_start"}, "no licence"),
        ("exec:./no-such-program", {}, "no-such-program"),
        (f"exec:{sys.executable} -S -c 'raise SystemExit(\"luck\")'", {}, "(?s)status 1.*luck"),
        (scripted(READY.replace(b"1", b"9")), {}, "version 9"),
    ],
    ids=["raises", "missing", "exits", "newer"],
)
def test_a_backend_that_cannot_start(spec, options, words):
    with pytest.raises(CannotStart, match=words), open_engine(spec, options):
        pass


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        ("onnxrunime", {}, "did you mean 'onnxruntime'.*reference.*py:MODULE:OBJECT"),
        ("python:a:b", {}, "unknown backend form"),
        ("py:adapter.py", {}, "not of the form py:MODULE:OBJECT"),
        ("py:no_such_module:B", {}, "'no_such_module', which is not installed"),
        ("py:troubled_backends:Trouble", {}, "did you mean 'Troubled'"),
        ("py:troubled_backends:SPEC", {}, "not a Backend"),
        ("py:troubled_backends:TroubledProgram", {}, "not a subclass of graphcert.Backend"),
        (SPEC, {"truble": "x"}, "did you mean 'trouble'"),
        ("onnx:json", {}, "no `prepare`"),
    ],
)
def test_bad_specs(spec, options, words):
    with pytest.raises(BadInput, match=words):
        load_backend(spec, options)


def test_a_file_in_place_of_a_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "adapter.py").touch()
    with pytest.raises(BadInput, match="not its file: py:adapter:Mine"):
        load_backend("py:adapter.py:Mine")


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.delitem(sys.modules, "graphcert.adapters.opencv", raising=False)
    with pytest.raises(BadInput, match=r"pip install '\.\[opencv\]'"):
        load_backend("opencv")


@pytest.mark.parametrize("spec", ["onnx:onnxruntime.backend", "optimizer:copy:deepcopy"])
def test_forms_that_need_no_adapter(spec):
    with open_engine(spec, in_process=True) as engine:
        assert_works(engine)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_javascript_client():
    with open_engine(f"exec:node {shlex.quote(str(ROOT / 'docs/examples/client.mjs'))}") as engine:
        assert engine.observe(job(size=300_000)).runs[0].anchors["y"].shape == (300_000,)
        results = [Judge(engine).judge(entry.build()) for entry in entries(["onnx/add"])]
    assert {result.outcome for result in results} == {"pass", "unsupported"}


def test_the_worker_needs_few_packages():
    heavy = ["onnxruntime", "psutil", "platformdirs", "pytest", "scipy", "tomlkit", "filelock"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({heavy})); import graphcert.worker.__main__"
    )
    subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, check=True)


MIB = 1 << 20


class Spender(Backend, Program):
    """Needs 48 MiB for a run, whichever way it comes by them."""

    def __init__(self, way):
        self.way = way

    def compile(self, model, request):
        self.arena = np.ones(128 * MIB, np.uint8) if self.way == "arena" else None
        return self

    def run(self, feeds):
        if self.way == "arena":
            self.arena[: 48 * MIB] = 2
        for _ in range(3 * (self.way == "fresh")):
            blocks = [np.ones(4 * MIB, np.uint8) for _ in range(12)]
            del blocks
        return {"y": feeds["x"].sum(keepdims=True)}


@pytest.mark.skipif(not os.access("/proc/self/clear_refs", os.W_OK), reason="needs Linux")
@pytest.mark.parametrize("way", ["arena", "fresh"])
def test_the_measured_peak_is_what_a_run_uses(way):
    asked = job(size=4 * MIB)
    engine = InProcessEngine(Spender(way))
    assert engine.observe(asked).measured_peak is None
    assert 44 < engine.observe(replace(asked, measure_memory=True)).measured_peak / MIB < 56
