"""`graphcert reduce` and `graphcert check` find the cause, and write files that are safe to use."""

import ast
import subprocess
import sys

import numpy as np
import onnx
import pytest
from planted_faults import ScaledGradients, TwoFaults

from graphcert import Adam, fixtures
from graphcert.backends.engines import EngineChoice, InProcessEngine
from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import entries
from graphcert.checks.values import Equals
from graphcert.fixtures.writing import encode_case, write_fixture
from graphcert.judge.runner import Judge
from graphcert_tools.check.feeds import complete_feeds
from graphcert_tools.cli import main
from graphcert_tools.inner_values import inner_values
from graphcert_tools.reduce.script import script
from graphcert_tools.reduce.search import reduce
from graphcert_tools.reduce.writeup import without_folders

HOSTILE = "../x'''\"\"\"```\n__import__('os')._exit(7) <b>{}\\"
DROPS_RELU = ["--backend=optimizer:planted_faults:drop_relu_after_add", "--in-process"]


def reduced(backend, case, seconds=60):
    judge = Judge(InProcessEngine(backend), cache=False)
    return reduce(judge, case, judge.judge(case), seconds)


def ops(case):
    return [node.op_type for node in case.model.graph.node]


def layers(count, faulty, name="x"):
    """The fault needs Add then Relu, and hides if the sum is an output."""
    g = CaseBuilder()
    x = g.input(name, "float32", (4, 6))
    for layer in range(count):
        y = g.Add(g.MatMul(x, g.filled(f"w{layer}", "float32", (6, 6))), 0.25)
        y = g.Relu(y, name=f"{name}_relu{layer}") if layer in faulty else g.Neg(y)
        x = g.Add(g.Mul(g.Sin(y), 0.1), x)
    g.output(x)
    return g


def test_it_finds_the_first_of_several_sites_and_the_switch():
    g = layers(30, faulty=(19, 25))
    g.run()
    g.run()
    case = g.case("a/b/c")
    found = reduced(TwoFaults(), case)
    assert case.model.graph.node[found.first_wrong].name == "x_relu19"
    assert ops(found.case) == ["Add", "Relu"]
    assert list(map(str, found.cure)) == ["fuse=False"]
    (run,) = found.case.runs
    assert all(feed.size <= 12 and (feed == feed.round()).all() for feed in run.feeds.values())


def test_it_does_not_slide_to_another_fault():
    """The Abs is harmless here, but would fail first if the Mul that squares it were cut."""
    g = CaseBuilder()
    size = g.Abs(g.input("x", "float32", (8,)))
    g.output(g.Relu(g.Add(g.Mul(size, size), -2.0)))
    assert ops(reduced(TwoFaults(), g.case("a/b/c")).case) == ["Add", "Relu"]


def test_it_names_the_pass_and_gets_inside_branches():
    g = CaseBuilder()
    x = g.Abs(g.input("x", "float32", (8,)))
    arms = {"then_branch": g.subgraph(), "else_branch": g.subgraph()}
    for arm in arms.values():
        arm.output(arm.Exp(x))
    g.output(g.If(g.input("c", "bool", ()), **arms))
    found = reduced(TwoFaults(), g.case("a/b/c"))
    assert ops(found.case) == ["Abs"]
    assert list(map(str, found.cure)) == ["the pass drop_abs turned off"]


def test_it_shrinks_training():
    g = CaseBuilder()
    x = g.input("x", "float32", (4, 4))
    for index, activation in enumerate(["Sigmoid", "Tanh", "Sin", "Cos"]):
        x = g.op(activation, g.MatMul(x, g.weight(f"w{index}", "float32", (4, 4))))
    g.train(g.ReduceMean(g.Mul(x, x), keepdims=0), Adam(lr=0.01, eps=0.01))
    g.ask(accumulation=2)
    found = reduced(ScaledGradients(), g.case("a/b/c"))
    request = found.case.request
    assert len(ops(found.case)) <= 3
    assert (type(request.optimizer).__name__, request.accumulation) == ("SGD", 1)
    assert len(request.trainable) == 1


def test_a_check_that_is_about_this_very_graph_leaves_it_whole():
    g = CaseBuilder()
    g.output(y := g.Neg(g.Abs(g.input("x", "float32", (2,), [-1, 2]))))
    g.compare_values = False
    g.check(Equals("VAL-1", y, [-1, -2]))
    found = reduced(TwoFaults(), g.case("a/b/c"))
    assert ops(found.case) == ["Abs", "Neg"]
    assert "left whole" in found.note
    assert found.cure


def test_out_of_time_it_returns_what_it_has():
    found = reduced(TwoFaults(), layers(3, faulty=(1,)).case("a/b/c"), seconds=0)
    assert found.result.faults
    assert "time ran out" in found.note


def run_script(path):
    paths = f"import runpy, sys; sys.path += {sys.path!r}; runpy.run_path({str(path)!r})"
    return subprocess.run([sys.executable, "-c", paths], capture_output=True, text=True)


def test_reduce_writes_a_fixture_a_script_and_a_report(tmp_path, capsys):
    case = layers(3, faulty=(1,), name=HOSTILE).case("a/b/c")
    write_fixture(tmp_path / "in", encode_case(case, "a test"))
    assert main(["reduce", str(tmp_path / "in"), *DROPS_RELU, "--out", str(tmp_path / "out")]) == 1
    (folder,) = (tmp_path / "out").iterdir()
    assert folder.name.startswith("Add-Relu-")
    assert ops(fixtures.read_case(folder)) == ["Add", "Relu"]
    assert "Relu" in (folder / "model.onnxtxt").read_text()
    assert "## Feeds" in (folder / "report.md").read_text()
    assert "````text" in (folder / "report.md").read_text()
    assert "graphcert" not in (folder / "repro.py").read_text().replace("graphcert.", "")
    done = run_script(folder / "repro.py")
    assert (done.returncode, "AssertionError: wrong values" in done.stderr) == (1, True)
    assert main(["reduce", str(folder), "--backend=onnxruntime", "--in-process"]) == 0
    assert "nothing to reduce" in capsys.readouterr().out


def test_a_script_finds_an_optimiser_in_the_current_folder(tmp_path):
    (tmp_path / "mine.py").write_text("def nothing(model): pass")
    case = layers(1, faulty=(0,)).case("a/b/c")
    failure = reduced(TwoFaults(), case, seconds=0).failure
    text = script(case, failure, EngineChoice("optimizer:mine:nothing"), TwoFaults().describe())
    (tmp_path / "bug").mkdir()
    (tmp_path / "bug" / "repro.py").write_text(text)
    subprocess.run([sys.executable, "bug/repro.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", ["x", HOSTILE], ids=["plain", "hostile"])
@pytest.mark.parametrize("spec", ["onnxruntime", "onnx-reference", "onnx:onnxruntime.backend"])
def test_a_script_passes_on_a_correct_engine(monkeypatch, spec, name):
    case = layers(1, faulty=(0,), name=name).case("a/b/c")
    failure = reduced(TwoFaults(), case, seconds=0).failure
    text = script(case, failure, EngineChoice(spec), TwoFaults().describe())
    calls = [node.func for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    assert "__import__" not in [getattr(call, "id", "") for call in calls]
    if spec == "onnxruntime":  # which does not bring onnx with it
        monkeypatch.setitem(sys.modules, "onnx", None)
    scope = {}
    exec(text, scope)
    assert scope["seen"].shape == (4, 6)


def embedding_model(tmp_path):
    g = CaseBuilder()
    ids = g.parameter("ids", "int64", ("batch", "length"))
    rows = g.Gather(g.filled("table", "float32", (50, 4)), g.Identity(ids))
    g.output(g.Tanh(g.Relu(g.Add(rows, 0.5), name="culprit")))
    onnx.save(g.model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_made_up_indices_are_in_range_and_spread(tmp_path):
    (ids,) = complete_feeds(onnx.load(embedding_model(tmp_path)), {}, {"length": 100}).values()
    assert ids.shape == (2, 100)
    assert 0 <= ids.min() < 25 < ids.max() < 50


def test_check_names_the_first_wrong_node_once(tmp_path, capsys):
    words = ["check", str(embedding_model(tmp_path)), "--out", str(tmp_path / "out")]
    assert main([*words, "--backend=py:planted_faults:TwoFaults", "--in-process"]) == 1
    said = capsys.readouterr().out
    assert said.count("first wrong node: 'culprit' (Relu, 4 of 5)") == 1
    assert "check/model/all_off: pass" in said
    assert "check/model/fuse: fail, as above" in said
    assert main([*words, "--in-process"]) == 0
    assert capsys.readouterr().out.count(": pass") > 6


def test_check_names_the_node_that_the_feeds_do_not_suit(tmp_path, capsys):
    g = CaseBuilder()
    x = g.parameter("x", "float32", ("rows", 2))
    g.output(g.Gather(x, g.const([5], "int64"), name="sixth"))
    onnx.save(g.model(), tmp_path / "model.onnx")
    assert main(["check", str(tmp_path / "model.onnx"), "--in-process"]) == 2
    assert "in the Gather 'sixth'" in capsys.readouterr().err


def test_an_exporters_notes_are_shown_but_not_published(tmp_path, capsys):
    model = onnx.load(path := embedding_model(tmp_path))
    scopes = ": Net/blocks.1: Block/blocks.1.act: torch.nn.ReLU/relu: aten.relu.default"
    frames = 'File "/secret/a.py", line 3, in f\n  g()\nFile "/secret/b.py", line 9, in g\n  h()'
    for node in model.graph.node:
        node.doc_string = frames
        node.metadata_props.add(key="namespace", value=scopes)
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=frames)
    onnx.save(model, path)
    assert main(["check", str(path), *DROPS_RELU, "--out", str(tmp_path / "out")]) == 1
    assert "exported from 'blocks.1.act' in '/secret/b.py', line 9" in capsys.readouterr().out
    written = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert written and not any(b"secret" in file.read_bytes() for file in written)


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize(
    ("feeds", "words", "message"),
    [
        ({"ids": np.array([Explosive()])}, [], "not an .npz file of plain arrays"),
        ({"idz": np.zeros((1, 1), np.int64)}, [], "did you mean 'ids'"),
        ({"ids": np.zeros((1, 1))}, [], "must have dtype int64"),
        ({"ids": np.zeros(3, np.int64)}, [], "must have shape"),
        ({"ids": np.zeros((1, 1), np.int64)}, ["--size=batch=3"], "must have shape"),
        ({"ids": np.full((1, 1), 50)}, [], "must be below 50"),
        ({}, ["--size=bacth=3"], "did you mean 'batch'"),
        ({}, ["--size=batch=1000000", "--size=length=1000000"], "more than this machine has"),
        ({}, ["--loss=nothing"], "unknown output"),
    ],
)
def test_check_refuses_bad_feeds(tmp_path, capsys, feeds, words, message):
    np.savez(tmp_path / "feeds.npz", **feeds)
    model = str(embedding_model(tmp_path))
    assert main(["check", model, "--inputs", str(tmp_path / "feeds.npz"), *words]) == 2
    assert message in capsys.readouterr().err


def test_reduce_refuses_what_is_not_one_case(tmp_path, capsys):
    for name, message in [
        ("founding", "matches"),
        ("founding/nothing/here", "unknown case"),
        (str(embedding_model(tmp_path)), "graphcert check"),
    ]:
        assert main(["reduce", name]) == 2
        assert message in capsys.readouterr().err


def test_inner_values_survive_statistics_that_have_no_names():
    """onnxruntime crashes on such a node, and it runs in the tool's own process."""
    (entry,) = entries(["rewrites/unnamed-statistics/input"])
    case = entry.build()
    assert case.anchors[0] in inner_values(case)[0]


@pytest.mark.parametrize("folder", ["/home/a name/kit/", "C:\\Users\\a name\\"])
def test_a_bug_report_names_no_folder_of_its_author(folder):
    frame = 'Fail: a/b\n  File "{}run.py", line 3, in run'
    assert without_folders(frame.format(folder)) == frame.format("")


def test_a_setting_under_which_nothing_runs_is_no_cure():
    class BreaksWithoutFusion(TwoFaults):
        def compile(self, model, request):
            if request.fuse is False:
                raise RuntimeError("no kernel for the unfused form")
            return super().compile(model, request)

    found = reduced(BreaksWithoutFusion(), layers(1, faulty=(0,)).case("a/b/c"))
    assert (found.failure.symptom, list(found.cure)) == ("wrong values", [])
