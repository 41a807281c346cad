"""Cases survive the trip through files, and the reader and writer are safe with odd folders."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from graphcert import fixtures
from graphcert.backends.engines import open_engine
from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import entries
from graphcert.fixtures.writing import encode_case, remove_fixture, write_fixture
from graphcert.interface import BadInput
from graphcert.judge.runner import Judge

SAMPLE = Path(__file__).parents[1] / "samples" / "fixture-v1"


def small_case(name="x", anchored=False):
    g = CaseBuilder()
    inner = g.Tanh(g.input(name, "float32", (2, 3)))
    g.output(g.Neg(inner))
    if anchored:
        g.anchor(inner)
    g.run()
    g.run()
    return g.case("some/small/case")


@pytest.fixture
def folder(tmp_path):
    write_fixture(tmp_path / "one", encode_case(small_case(), "a test"))
    return tmp_path / "one"


def outcomes(result):
    return [(verdict.check, verdict.rule, verdict.outcome) for verdict in result.verdicts]


@pytest.mark.parametrize("backend", ["reference", "onnxruntime"])
def test_files_give_the_same_outcomes_as_the_suite(backend, tmp_path):
    chosen = entries(["inplace", "outlining", "training", "recompute", "state"])[::40]
    cases = [entry.build() for entry in chosen if "memory" not in entry.id]
    cases = [case for case in cases if case.model.ByteSize() < 50_000][:40]
    assert any(case.request.optimizer for case in cases)
    for case in cases:
        write_fixture(tmp_path / case.id, encode_case(case, "a test"))
    with open_engine(backend, in_process=True) as engine:
        judge = Judge(engine)
        for case, entry in zip(cases, fixtures.entries(tmp_path), strict=True):
            assert entry.id == case.id
            assert outcomes(judge.judge(entry.build())) == outcomes(judge.judge(case))


def test_the_same_case_gives_the_same_bytes():
    assert encode_case(small_case(), "a test") == encode_case(small_case(), "a test")


def test_graph_outputs_are_stored_even_if_other_values_are_anchored():
    files = encode_case(small_case(anchored=True), "a test")
    stored = {
        stem: numpy_helper.to_array(
            onnx.TensorProto.FromString(files[f"test_data_set_1/{stem}.pb"])
        )
        for stem in ("input_0", "output_0", "anchor_1")
    }
    np.testing.assert_allclose(stored["anchor_1"], np.tanh(stored["input_0"]), rtol=1e-6)
    np.testing.assert_allclose(stored["output_0"], -stored["anchor_1"], rtol=1e-6)


def test_an_infinite_setting_keeps_its_meaning(tmp_path):
    case = small_case()
    case = replace(case, request=case.request.replace(outline_threshold=-np.inf))
    write_fixture(tmp_path, encode_case(case, "a test"))
    assert fixtures.read_case(tmp_path).request.outline_threshold < -1e300


def test_plain_test_data_is_judged_by_its_own_outputs(folder):
    (folder / "case.json").unlink()
    (entry,) = fixtures.entries(folder.parent)
    with open_engine("onnxruntime", in_process=True) as engine:
        assert Judge(engine).judge(entry.build()).outcome == "pass"
        data_set = folder / "test_data_set_1"
        shutil.copy(data_set / "input_0.pb", data_set / "output_0.pb")
        assert Judge(engine).judge(entry.build()).outcome == "fail"


def test_the_sample_of_version_1_opens():
    case = fixtures.read_case(SAMPLE)
    with open_engine("reference", in_process=True) as engine:
        assert Judge(engine).judge(case).outcome == "pass"
    assert case.runs[0].answer.weights


def test_a_record_reads_the_same_after_a_windows_editor(folder):
    path = folder / "case.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert fixtures.read_case(folder).id == "some/small/case"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r.update(version=2), "format version 2"),
        (lambda r: r.update(id="no/slashes"), "not a graphcert case"),
        (lambda r: r["files"].update({"../../secret.pb": "0"}), "not a graphcert case"),
        (lambda r: r["runs"][0]["feeds"]["x"].update(file="/etc/x.pb"), "not a graphcert case"),
        (lambda r: r["checks"][0].update(check="Nonsense"), "Nonsense"),
        (lambda r: r["checks"][0].update(rule="VAL-99"), "unknown rule"),
        (lambda r: r["request"].update(accumulation=0), "at least 1"),
        (lambda r: r["files"].update({"model.onnx": "0"}), "damaged or was edited"),
    ],
)
def test_a_wrong_record_is_refused(folder, change, message):
    record = json.loads((folder / "case.json").read_text())
    change(record)
    (folder / "case.json").write_text(json.dumps(record))
    with pytest.raises(BadInput, match=message):
        fixtures.read_case(folder)


def test_damage_to_any_file_is_bad_input_or_harmless(folder):
    plain = shutil.copytree(folder, folder.parent / "plain", ignore=lambda *_: ["case.json"])
    paths = sorted(path for path in folder.parent.rglob("*") if path.is_file())

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(paths), st.floats(0, 1), st.binary(max_size=3), st.booleans())
    def damage(path, where, junk, cut_short):
        data = path.read_bytes()
        at = int(where * len(data))
        path.write_bytes(data[:at] + junk + (b"" if cut_short else data[at + 1 :]))
        try:
            assert fixtures.read_case(plain if plain in path.parents else folder).runs
        except BadInput as error:
            assert str(error)
        finally:
            path.write_bytes(data)

    damage()


def test_a_tensor_cannot_name_another_file(folder):
    (folder / "case.json").unlink()
    tensor = onnx.TensorProto(data_type=1, dims=[2, 3], data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="model.onnx")
    (folder / "test_data_set_0/input_0.pb").write_bytes(tensor.SerializeToString())
    with pytest.raises(BadInput, match="another file"):
        fixtures.read_case(folder)


@pytest.mark.parametrize("name", ["model.onnx", "case.json"])
def test_other_peoples_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(BadInput, match=name):
        write_fixture(tmp_path, encode_case(small_case(), "a test"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_our_own_files_are_replaced_unless_edited(folder):
    (folder / "notes.txt").write_text("mine")
    write_fixture(folder, encode_case(small_case("other"), "a test"))
    assert list(fixtures.read_case(folder).runs[0].feeds) == ["other"]
    (folder / "model.onnx").write_text("edited")
    with pytest.raises(BadInput, match="not as graphcert wrote it"):
        write_fixture(folder, encode_case(small_case(), "a test"))
    remove_fixture(folder)
    assert sorted(path.name for path in folder.iterdir()) == ["model.onnx", "notes.txt"]


def test_a_write_that_was_cut_short_can_be_done_again(folder):
    (folder / "model.onnx").unlink()
    with pytest.raises(BadInput, match="missing"):
        fixtures.read_case(folder)
    write_fixture(folder, encode_case(small_case("other"), "a test"))
    assert fixtures.read_case(folder).runs


def test_an_output_that_is_no_anchor_is_stored_but_not_asked_of_a_backend(tmp_path):
    g = CaseBuilder()
    inner = g.Neg(g.input("x", "float32", [3]))
    g.output(g.Abs(inner))
    g.anchor(inner)
    write_fixture(tmp_path, encode_case(g.case("a/b/c"), "test"))
    assert (tmp_path / "test_data_set_0" / "output_0.pb").exists()
    with open_engine("reference", in_process=True) as engine:
        assert Judge(engine, cache=False).judge(fixtures.read_case(tmp_path)).outcome == "pass"
