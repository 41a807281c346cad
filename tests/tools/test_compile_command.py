"""`graphcert compile`, as a user runs it."""

import re

import onnx
import pytest
from onnx_text import floats, model, on_onnxruntime

from graphcert_tools.cli import main

TEXT = """g (float[batch,4] x) => (float loss) {
    a = MatMul(x, w) b = Tanh(a) c = MatMul(b, v) d = Tanh(c)
    loss = ReduceSumSquare<keepdims = 0>(d) }"""


@pytest.fixture
def compile_(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(TEXT, w=floats(4, 4), v=floats(4, 4, seed=1)), "model.onnx")

    def run(*words, status=0):
        assert main(["compile", "model.onnx", *words]) == status
        return "".join(capsys.readouterr())

    return run


def figure(label, output):
    return int(re.search(rf"^{label} +([\d,]+)$", output, re.MULTILINE)[1].replace(",", ""))


def test_the_summary_follows_sizes_and_switches(compile_):
    on, off = compile_("--size", "batch=8"), compile_("--no-inplace", "--no-outline")
    assert "float32[8, 4]" in on and "import" in on
    assert figure("graphs", on) == 2 and figure("in place", on) > 0
    assert figure("graphs", off) == 1 and figure("in place", off) == 0


def test_the_exported_file_is_enough_to_train(compile_):
    compile_("--loss", "loss", "--lr", "0.05", "--optimizer", "adam", "--export", "step.onnx")
    step, feeds, losses = onnx.load("step.onnx"), {"x": floats(2, 4)}, []
    for _ in range(5):
        results = on_onnxruntime(step, feeds)
        losses.append(results.pop("loss"))
        feeds |= {name.removeprefix("new:"): array for name, array in results.items()}
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0]


def test_another_backend_gets_a_summary_and_a_picture(compile_, tmp_path):
    output = compile_(
        "--backend", "onnxruntime", "--in-process", "--html", "plan.html", "--outline"
    )
    assert figure("steps", output) >= 3 and "outline is ignored" in output
    assert "Tanh" in (tmp_path / "plan.html").read_text()


def test_a_request_file_reads_with_a_byte_order_mark(compile_, tmp_path):
    (tmp_path / "request.json").write_bytes(b'\xef\xbb\xbf{\r\n"inplace": false}\r\n')
    assert figure("in place", compile_("--request", "request.json")) == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--export", "model.onnx"], "model.onnx"),
        (["--size", "bach=2"], "did you mean 'batch'"),
        (["--optimizer", "adam"], "needs --lr"),
        (["--lr", "0.1"], "needs a loss"),
        (["--request", "model.onnx"], "is not a request"),
        (["--backend", "onnxruntime", "--export", "step.onnx"], "reference"),
    ],
)
def test_bad_usage_exits_with_a_message(compile_, words, message):
    assert message in compile_(*words, status=2)
