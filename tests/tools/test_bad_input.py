"""Each kind of bad input, through each interface that takes it: one message, and exit 2."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from ceilings import little_memory
from onnx import numpy_helper
from onnx_text import floats, model
from troubled_backends import ROOT

import graphcert_ref
from graphcert import BadInput, Request
from graphcert.interface.models import check_model
from graphcert_tools.cli import main

ORT = ("--backend=onnxruntime", "--in-process")


def small(body="y = Mul(x, w)", size="2,3", opset=18, **initializers):
    text = f"g (float[{size}] x) => (float[{size}] y) {{ {body} }}"
    return model(text, opset, w=floats(3), **initializers)


def external(location):
    proto = small()
    tensor = proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return proto


def nested_graphs():
    proto = small()
    graph = proto.graph
    for _ in range(50):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=5).g
        graph.name = "deeper"
    return proto


def calls(depth, body):
    levels = [f"F{i} (a) => (b) {{ {body.format(next=f'local.F{i + 1}')} }}" for i in range(depth)]
    parts = ["g (float[N,3] x) => (float[N,3] y) { y = local.F0(x) }", *levels]
    return model('<domain: "local", opset_import: ["local": 1, "": 18]>'.join(parts))


def short_weight():
    proto = small()
    proto.graph.initializer[0].dims[0] = 10**12
    return proto


MODELS = {
    "is empty": b"",
    "cut short": small().SerializeToString()[:40],
    "not an ONNX model": b"<html>not found</html>",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "cycl": small("a = Relu(y) y = Relu(a)"),
    "did you mean 'Relu'": small("y = Relux(x)"),
    "opset 99": small(opset=99),
    "MatMul": small("y = MatMul(x, x)"),
    "damaged|too small": short_weight(),
    "external data.*absent": external("absent.bin"),
    "external data.*outside": external("../outside.bin"),
    "GiB|this machine's memory": small(
        "b = Expand(x, huge) y = ReduceSum<keepdims = 0>(b, axes)",
        huge=np.array([10**6, 10**6, 2, 3]),
        axes=np.array([0, 1]),
    ),
    "nests graphs": nested_graphs(),
    "more than 48 deep": calls(90, "b = {next}(a)"),
    "more than 2,000,000 nodes": calls(40, "t = {next}(a) b = {next}(t)"),
    "calls itself": calls(1, "b = local.F0(a)"),
}


@pytest.fixture
def refused(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and checks that it changes nothing there."""
    monkeypatch.chdir(tmp_path)

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def run(message, *words):
        before = files()
        with little_memory():
            status = main(words)
        said = "".join(capsys.readouterr())
        assert status == 2, said
        assert re.search(message, said), said
        assert not re.search(r'Traceback|File "|\.py:\d+: ', said), said
        assert files() == before

    return run


def plain_fixture(proto, *feeds):
    data_set = Path("case", "test_data_set_0")
    data_set.mkdir(parents=True)
    data = proto if isinstance(proto, bytes) else proto.SerializeToString()
    Path("case/model.onnx").write_bytes(data)
    for at, feed in enumerate(feeds):
        onnx.save_tensor(numpy_helper.from_array(feed), data_set / f"input_{at}.pb")


@pytest.mark.parametrize("message", MODELS)
def test_bad_models(refused, message):
    plain_fixture(MODELS[message], floats(2, 3))
    Path("outside.bin").write_bytes(bytes(12))
    refused(message, "compile", "case/model.onnx")
    refused(message, "compile", "case/model.onnx", *ORT)
    refused(message, "check", "case/model.onnx", *ORT)
    refused(message, "reduce", "case", *ORT)
    refused(message, "test", "--fixtures=case", *ORT)
    with pytest.raises(BadInput, match=message), little_memory():
        graphcert_ref.compile("case/model.onnx").run({"x": floats(2, 3)})


def test_what_only_onnxs_checker_refuses_is_not_bad(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_model(small("y = MeanVarianceNormalization(x)", size="2,3,4,4"))
    proto = small()
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    plain_fixture(proto, floats(2, 3))
    assert main(["check", "case/model.onnx", *ORT]) == main(["reduce", "case", *ORT]) == 0


def test_a_huge_sparse_weight_or_no_model_at_all():
    proto = small("y = Mul(x, s)")
    parts = numpy_helper.from_array(floats(1), "s"), numpy_helper.from_array(np.array([0]))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [10**6, 10**6]))
    with pytest.raises(BadInput, match="sparse tensor 's'"), little_memory():
        graphcert_ref.compile(proto)
    with pytest.raises(BadInput, match="a ModelProto or a path, not bytes"):
        graphcert_ref.compile(proto.SerializeToString())


LOOKUP = model(
    """g (float[N,3] x, int64[2] k) => (float[2,3] y) {
        hidden = Mul(x, weight) y = Gather(hidden, k) }""",
    weight=floats(3),
)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"inplac": True}, "did you mean 'inplace'"),
        ({"recompute": "manuel"}, "did you mean 'manual'"),
        ({"hints": {"y": {"kep": True}}}, "did you mean 'keep'"),
        ({"anchors": ["hiden"]}, "did you mean 'hidden'"),
        ({"hints": {"hiden": {"keep": True}}}, "did you mean 'hidden'"),
        ({"input_shapes": {"xx": [2, 3]}}, "did you mean 'x'"),
        ({"input_shapes": {"x": [10**12, 3]}}, "[GT]iB"),
        ({"accumulation": 2}, "needs an optimizer"),
        ({"trainable": ["weight"]}, "need a loss"),
    ],
)
def test_bad_requests(refused, fields, message):
    onnx.save(LOOKUP, "model.onnx")
    Path("request.json").write_text(json.dumps(fields))
    for backend in ((), ORT):
        refused(message, "compile", "model.onnx", "--request=request.json", *backend)


def test_a_slip_in_json_is_placed_by_its_line(refused):
    onnx.save(LOOKUP, "model.onnx")
    Path("request.json").write_bytes(b'{\r\n"inplace": true,\r\n"fuse": False\r\n}\r\n')
    refused("near line 3", "compile", "model.onnx", "--request=request.json")


def test_a_threshold_of_nan():
    with pytest.raises(BadInput, match="NaN"):
        Request(outline_threshold=float("nan"))


def test_an_export_that_would_never_end(refused):
    onnx.save(LOOKUP, "model.onnx")
    refused("2,000,000 nodes", "compile", "model.onnx", "--batches-per-step=9999999", "--export=e")


@pytest.mark.parametrize(
    ("x", "k", "message"),
    [
        (np.ones((2, 3)), [0, 1], "must have dtype float32, but has float64"),
        (floats(2, 4), [0, 1], r"must have shape \[2, 3\], but has \[2, 4\]"),
        (floats(2, 3), [0, 7], "indices, and these must be below 2"),
    ],
)
def test_bad_feeds(refused, x, k, message):
    plain_fixture(LOOKUP, x, np.array(k))
    np.savez("feeds.npz", x=x, k=k)
    refused(message, "check", "case/model.onnx", "--inputs=feeds.npz", *ORT)
    refused(message, "reduce", "case", *ORT)
    refused(message, "test", "--fixtures=case", *ORT)


class LeavesAMark:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickles_are_never_loaded_and_damaged_feeds_are_refused(refused):
    onnx.save(LOOKUP, "model.onnx")
    np.savez("pickled.npz", x=np.array([LeavesAMark()]))
    with zipfile.ZipFile("damaged.npz", "w") as archive:
        archive.writestr("x.npy", b"\x93NUMPY\x01\x00\x08\x00{'a':((\n")
    for name in ("pickled.npz", "damaged.npz", "model.onnx"):
        refused("not an .npz file of plain arrays", "check", "model.onnx", f"--inputs={name}")


def test_a_case_file_that_names_what_the_model_lacks(refused):
    path = Path(shutil.copytree(ROOT / "tests/samples/fixture-v1", "case"), "case.json")
    record = json.loads(path.read_text())
    record["request"]["anchors"] = ["no such value"]
    path.write_text(json.dumps(record))
    refused("unknown anchor 'no such value'", "test", "--fixtures=case", "--in-process")
    (run,) = record["runs"]
    (anchor,), (weight,) = run["anchors"].values(), run["weights"].values()
    anchor["tolerance"] = weight["tolerance"]
    path.write_text(json.dumps(record))
    refused("does not have the shape", "test", "--fixtures=case", "--in-process")


@pytest.mark.parametrize(
    ("word", "message"),
    [("--case=founding/f9", "unknown case"), ("--backend=exec:./absent", "cannot start")],
)
def test_a_run_that_never_starts_keeps_the_last_ones_results(refused, word, message):
    assert main(["test", "--case=onnx/abs", "--out=results", *ORT]) == 0
    refused(message, "test", "--case=onnx/abs", "--out=results", word)


@pytest.mark.parametrize(
    ("words", "theirs"),
    [
        ("test --case=onnx/abs --report=notes", "notes"),
        ("test --case=onnx/abs --expectations=notes --update-expectations", "notes"),
        *(
            ("test --case=onnx/abs --out=.", name)
            for name in ("report.jsonl", "report.html", "summary.md", "junit.xml")
        ),
        ("test --case=onnx/abs --in-process --out=notes", "notes"),
        ("report run.jsonl --html=notes", "notes"),
        ("report run.jsonl --markdown=notes", "notes"),
        ("compile model.onnx --html=notes", "notes"),
        ("compile model.onnx --export=notes", "notes"),
        ("fixtures generate --case=onnx/abs/abs --out=.", "onnx/abs/abs/model.onnx"),
        ("fixtures generate --case=onnx/abs/abs --out=.", "onnx/abs/abs/case.json"),
    ],
)
def test_no_command_overwrites_another_persons_file(refused, words, theirs):
    onnx.save(LOOKUP, "model.onnx")
    shutil.copy(ROOT / "tests/samples/report-v1.jsonl", "run.jsonl")
    Path(theirs).parent.mkdir(parents=True, exist_ok=True)
    Path(theirs).write_text("my notes on graphcert")
    refused(Path(theirs).name, *words.split())
