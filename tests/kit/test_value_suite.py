"""The cases that judge values are what their tables and tools say, and their checks can fail."""

from itertools import combinations

import numpy as np
import onnx
import pytest

from graphcert.adapters.onnxruntime import OnnxRuntimeBackend
from graphcert.backends.engines import InProcessEngine
from graphcert.cases.registry import entries
from graphcert.checks.base import Evidence, Violation
from graphcert.checks.properties import AddsUpTo, Between, Differs, ZeroOrKept
from graphcert.interface import Description
from graphcert.judge.observation import Observation, RunResult
from graphcert.judge.runner import Judge
from graphcert.judge.verdict import Outcome
from graphcert.suite.lowered.sources import SOURCES
from graphcert.suite.lowered.stored import step_file
from graphcert.suite.models.switches import INFERENCE, TRAINING, pairwise
from graphcert.suite.onnx import store
from graphcert.suite.rewrites import table
from graphcert_tools import suite_data


def built(case_id):
    (entry,) = entries([case_id])
    return entry.build()


def test_every_pattern_has_its_derived_variants_recorded():
    entries(["rewrites"])
    assert table.derived().keys() == table.PATTERNS.keys()


@pytest.mark.parametrize("name", ["matmul-add", "quick-gelu", "transpose-chain", "relu-quantize"])
def test_recorded_variants_are_those_that_the_tool_derives(name):
    entries(["rewrites"])
    assert suite_data.derive(table.PATTERNS[name]) == table.derived()[name]


def test_each_copy_exposes_one_inner_value():
    graph = built("rewrites/matmul-add/exposed").model.graph
    makers = {node.output[0]: node.op_type for node in graph.node}
    exposed = [makers[output.name] for output in graph.output]
    assert exposed == ["Neg", "Neg", "MatMul", "Neg", "Add", "Neg"]


def test_an_overridden_default_differs_from_its_feed():
    case = built("rewrites/mul-one/overridden")
    (default,) = case.model.graph.initializer
    assert onnx.numpy_helper.to_array(default) == 1 != case.runs[0].feeds[default.name]


@pytest.mark.parametrize("switches", [INFERENCE, TRAINING])
def test_settings_hold_every_pair(switches):
    rows, sizes = pairwise(switches), [len(values) for values in switches.values()]
    for i, j in combinations(range(len(sizes)), 2):
        assert len({(row[i], row[j]) for row in rows}) == sizes[i] * sizes[j]


def test_stored_steps_match_their_sources():
    judge = Judge(InProcessEngine(OnnxRuntimeBackend(optimization="off")))
    results = [judge.judge(entry.build()) for entry in entries(["lowered"])]
    assert [r.id for r in results if r.outcome_of("values") != Outcome.PASS] == []
    files = {step_file(name) for name in SOURCES}
    assert set(next(iter(files)).parent.iterdir()) == files


def test_node_tests_state_onnx_answers():
    (run,) = built("onnx/relu/relu").runs
    expected = run.answer.anchors["y"]
    np.testing.assert_array_equal(expected.value, np.maximum(run.feeds["x"], 0))
    np.testing.assert_allclose(expected.tolerance, 1e-7 + 1e-3 * expected.value, rtol=1e-6)


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-3], lambda d: d.replace(b"model!", b"model?"), lambda d: b""]
)
def test_a_damaged_store_of_node_tests_is_made_again(tmp_path, monkeypatch, damage):
    made = []

    def generate():
        made.append(True)
        return {"one": store.NodeTest(b"model!", [], [], 0.0, 0.0)}

    monkeypatch.setenv("GRAPHCERT_CACHE", str(tmp_path))
    monkeypatch.setattr(store, "_generate", generate)
    monkeypatch.setattr(store, "_encoded_tests", store._encoded_tests.__wrapped__)
    assert (store.node_test_names(), store.node_test("one").model, len(made)) == (
        ["one"],
        b"model!",
        1,
    )
    (path,) = (tmp_path / "onnx").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert (store.node_test("one").model, len(made)) == (b"model!", 2)


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        (ZeroOrKept("R", "y", [2, 4]), {"y": [0, 4]}, {"y": [1, 0]}),
        (ZeroOrKept("R", "y", [2, 4], "m"), {"y": [0, 4], "m": [0, 1]}, {"y": [0, 4], "m": [1, 1]}),
        (ZeroOrKept("R", "y", [1] * 50), {"y": [0, 1] * 25}, {"y": [1] * 50}),
        (Differs("R", "y", "z"), {"y": [1, 2], "z": [1, 3]}, {"y": [1, 2], "z": [1, 2]}),
        (Between("R", "y", [0, 0], [2, -2]), {"y": [2, -1]}, {"y": [2, 1]}),
        (Between("R", "y", [0], [2]), {"y": [0]}, {"y": [np.nan]}),
        (Between("R", "y", [0], [2]), {"y": [0]}, {"y": [[0]]}),
        (AddsUpTo("R", "y", [0, 0, 1], [1, 3]), {"y": [0.5, 0.5, 3]}, {"y": [1, 1, 3]}),
    ],
)
def test_a_property_holds_and_fails(check, right, wrong):
    def judge(anchors):
        check.judge(
            Evidence(
                None,
                Description("test"),
                Observation(
                    [RunResult({name: np.array(value) for name, value in anchors.items()})]
                ),
                None,
            )
        )

    judge(right)
    with pytest.raises(Violation):
        judge(wrong)
