"""Names that look like markup, code or paths, from a model through every command."""

import shlex
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest
from markdown_it import MarkdownIt
from onnx_text import assert_same, floats, model, on_onnxruntime
from troubled_backends import ENVIRONMENT, SPEC

import graphcert_ref
from graphcert import SGD, Request
from graphcert.report.stream import read_report
from graphcert_tools.cli import main
from graphcert_tools.report.rendering import inline_markdown

MARK = "__import__('pathlib').Path('../marked').touch()"
NAME = f"../../</script><b x='\"'>`$(touch ../marked)`\n```\n'''\n{MARK}\n\"\"\"\\ %s {{0}} é\x1b"
FAULTY = ("--in-process", "--backend=optimizer:planted_faults:drop_every_abs")


def network():
    proto = model(
        "g (float[N,4] x) => (float[N,4] y, float loss) {"
        "a = MatMul(x, w) b = Abs(a) y = Tanh(b) loss = ReduceSum<keepdims = 0>(y) }",
        w=floats(4, 4),
    )
    graph = proto.graph
    for named in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        named.name += NAME
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name + NAME for name in names]
    return proto


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.seen = set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.seen.update([tag, *(f"{tag} {name}" for name, _ in attrs)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Afterwards, nothing has left the folder and no page has gained an element."""
    (inner := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(inner)
    onnx.save(network(), "model.onnx")
    yield inner
    assert all(inner in path.parents for path in tmp_path.rglob("*") if path.is_file())
    for path in inner.rglob("*"):
        if path.suffix in (".html", ".md"):
            text = path.read_text(encoding="utf-8")
            assert (
                "b x" not in Tags(MarkdownIt().render(text) if path.suffix == ".md" else text).seen
            )


@pytest.mark.parametrize("backend", ["reference", "onnxruntime"])
def test_a_plan_page(backend):
    assert (
        main(["compile", "model.onnx", f"--backend={backend}", "--in-process", "--html=p.html"])
        == 0
    )
    assert "touch ../marked" in Path("p.html").read_text(encoding="utf-8")


def test_kernels_and_the_export():
    pytest.importorskip("llvmlite")
    request, feeds = Request(loss="loss" + NAME, optimizer=SGD(0.1)), {"x" + NAME: floats(2, 4)}
    program = graphcert_ref.compile(network(), request.replace(fuse=True), engine="jit")
    state, results = program.state(), program.run(feeds)
    assert_same(results, on_onnxruntime(network(), feeds))
    exported = on_onnxruntime(program.export(), feeds | state)
    assert_same({"w" + NAME: exported["new:w" + NAME]}, program.weights())


def test_a_reproducer_and_its_reports():
    out = "it's $(touch marked) <b x>"
    assert main(["check", "model.onnx", f"--out={out}", *FAULTY]) == 1
    (script,) = Path(out).glob("*/repro.py")
    done = subprocess.run([sys.executable, script], env=ENVIRONMENT, capture_output=True, text=True)
    assert done.stderr.endswith("AssertionError: wrong values\n")

    option = f"--backend-option=pids={NAME}"
    words = [f"--backend={SPEC}", "--backend-option=trouble=widened", option, "--in-process"]
    assert main(["test", f"--fixtures={out}", "--out=results", *words]) == 1
    assert ElementTree.parse("results/junit.xml").find("testsuite").get("failures") == "1"
    (case,) = read_report(Path("results")).cases.values()
    assert {option, f"--fixtures-dir={out}"} <= set(shlex.split(case.detail.rerun))


def test_inline_markdown_leaves_only_plain_names_alone():
    assert inline_markdown("Relu_3 __x__ $y$ @me") == r"Relu_3 \_\_x\_\_ \$y\$ \@me"
