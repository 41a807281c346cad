"""A full disk, a kill in mid-write, and caches that are damaged, stale, shared or unwritable."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ceilings import disk_full_at
from onnx_text import floats, model
from sample_results import judged
from troubled_backends import ENVIRONMENT

import graphcert_ref
from graphcert import BadInput, oracle
from graphcert.cases.registry import entries
from graphcert.interface.files import cached_bytes, refuse_foreign, write_atomically
from graphcert.oracle import cache as oracle_cache
from graphcert.report import stream
from graphcert.report.records import Selection
from graphcert.suite.onnx import store

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files or signals")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCERT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def stored(cache):
    return sorted(path for path in cache.rglob("*") if path.is_file())


def test_a_full_disk_keeps_the_old_file(tmp_path):
    (path := tmp_path / "page.html").write_text("old")
    with pytest.raises(OSError, match=r"cannot write .*page\.html"), disk_full_at(100):
        write_atomically(path, bytes(1000))
    assert (path.read_text(), stored(tmp_path)) == ("old", [path])


def test_a_report_on_a_full_disk_keeps_its_whole_lines(tmp_path):
    path, lines = tmp_path / "r.jsonl", [stream.encode(judged(f"a/b/{n}")) for n in range(2)]
    writer = stream.Writer(path, stream.start("mine", {}, Selection(), None))
    writer.write(lines[0])
    with pytest.raises(OSError, match=r"r\.jsonl"), disk_full_at(path.stat().st_size + 9):
        writer.write(lines[1])
    writer.close()
    assert stream.read_report(path).missing == "the run stopped after 1 cases"


@posix
def test_a_kill_in_mid_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "known.toml").write_text("old")
    script = """
import pathlib, resource, signal, sys
from graphcert.interface.files import write_atomically
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
write_atomically(pathlib.Path(sys.argv[1]), bytes(1000))
"""
    assert subprocess.run([sys.executable, "-c", script, path], env=ENVIRONMENT).returncode < 0
    assert sorted(file.read_bytes() for file in stored(tmp_path)) == [bytes(100), b"old"]


@posix
def test_links_modes_and_pipes_stay_what_they_are(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    write_atomically(link, b"new")
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (b"new", 0o600)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match="device or pipe"):
        refuse_foreign(tmp_path / "pipe", b"")


DAMAGE = {
    "emptied": lambda data, other: b"",
    "cut": lambda data, other: data[:-1],
    "flipped": lambda data, other: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "swapped": lambda data, other: other,
}


def spoil(cache, damage):
    """Returns what the entries were."""
    whole = {path: path.read_bytes() for path in stored(cache)}
    assert len(whole) > 1
    for path, other in zip(whole, np.roll(np.array([*whole.values()], object), 1), strict=True):
        path.write_bytes(DAMAGE[damage](whole[path], other))
    return whole


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_expected_values_are_made_again(cache, damage):
    cases = [entry.build() for entry in entries(["founding/*inplace*"])]
    first = repr([oracle.answers(case) for case in cases])
    whole = spoil(cache, damage)
    assert repr([oracle.answers(case) for case in cases]) == first
    assert {path: path.read_bytes() for path in stored(cache)} == whole


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_machine_code_is_never_loaded(cache, damage, monkeypatch):
    linker = pytest.importorskip("graphcert_ref.jit.linker")
    proto, x = model("g (float[8,64] x) => (y) { y = Softmax(x) }"), floats(8, 64)
    loaded, load = set(), linker.llvm.ObjectFileRef.from_data
    monkeypatch.setattr(
        linker.llvm.ObjectFileRef, "from_data", lambda code: loaded.add(code) or load(code)
    )

    def as_in_a_new_process():
        fresh = linker._Linker()
        KEPT_LINKERS.append(fresh)
        monkeypatch.setattr(linker, "_linker", lambda: fresh)
        linker.address_of("driver", sys.modules["graphcert_ref.jit.jobs"]._write_driver)
        return graphcert_ref.compile(proto, engine="jit").run({"x": x})["y"]

    pytest.importorskip("graphcert_ref.jit.jobs")
    first = as_in_a_new_process()
    sound, whole = set(loaded), spoil(cache, damage)
    assert np.array_equal(as_in_a_new_process(), first)
    assert loaded == sound
    assert {path: path.read_bytes() for path in stored(cache)} == whole


KEPT_LINKERS = []  # other tests may hold addresses of their code


def test_another_version_of_a_library_has_other_entries(cache, monkeypatch):
    monkeypatch.setattr(store, "_generate", lambda: {np.__version__: 0})
    versions = set()
    for version in ("1.0", "2.0", "1.0"):
        monkeypatch.setattr(np, "__version__", version)
        assert list(store._encoded_tests.__wrapped__()) == [version]
        versions.add(oracle_cache._oracle_version.__wrapped__())
    assert len(versions) == len(stored(cache)) == 2


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    with disk_full_at(10):
        assert cached_bytes("c", "entry", lambda: b"made") == b"made"
    assert not stored(cache)
    (cache / "file").touch()
    assert cached_bytes("file", "entry", lambda: b"made") == b"made"


def test_runs_that_share_a_cache_see_only_whole_entries(cache):
    def use(turn):
        name = str(turn // 8)
        return cached_bytes("c", name, lambda: name.encode() * 100_000) == name.encode() * 100_000

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(use, range(160)))
    assert len(stored(cache)) == 20
    assert cached_bytes("c", "7", pytest.fail) == b"7" * 100_000


@pytest.mark.parametrize("name", ["suite/lowered/steps/a.onnx.gz", "oracle/tolerance.py"])
def test_a_report_tells_suites_apart_by_all_that_decides_a_verdict(tmp_path, monkeypatch, name):
    monkeypatch.setattr("graphcert.__file__", str(tmp_path / "__init__.py"))
    digests = set()
    for content in (b"one", b"another"):
        write_atomically(tmp_path / name, content)
        digests.add(stream.start("mine", {}, Selection(), None).suite)
    assert len(digests) == 2
