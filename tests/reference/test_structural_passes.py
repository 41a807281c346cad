"""Random networks under random hints: no structural pass may change a result or break a plan."""

import random
import re

import numpy as np
import pytest
from onnx_text import assert_same, floats

import graphcert_ref
from graphcert.analysis.facts import Facts
from graphcert.analysis.liveness import peak_bytes
from graphcert.analysis.verifier import flaws
from graphcert.cases.builder import ALL_OFF, CaseBuilder
from graphcert.interface import SGD, Adam, BadInput, Hint, Ordering

SEEDS = range(8)
SHAPE = (4, 4)


def weight(g, shape=SHAPE):
    return g.weight(f"w{len(g.weights)}", np.float32, shape, floats(*shape, seed=len(g.weights)))


def halves(g, a, b):
    left, right = g.Slice(a, [0], [2], [1]), g.Slice(a, [2], [4], [1])
    return g.Concat(g.Sin(right), g.Tanh(left), axis=1)


def normalised(g, a, b):
    statistics = g.const(np.zeros(4, np.float32)), g.const(np.ones(4, np.float32))
    operands = (g.Add(a, floats(*SHAPE)), weight(g, (4,)), weight(g, (4,)), *statistics)
    return g.BatchNormalization(*operands, training_mode=1, epsilon=0.1, out=3)[0]


LAYERS = [
    lambda g, a, b: g.Tanh(a),
    lambda g, a, b: g.Add(a, b),
    lambda g, a, b: g.Sin(g.Mul(a, b)),
    lambda g, a, b: g.Transpose(a),
    lambda g, a, b: g.Sigmoid(g.MatMul(a, weight(g))),
    lambda g, a, b: g.Add(g.Transpose(g.weights[0]), a),
    lambda g, a, b: g.Reshape(g.Cos(g.Reshape(a, [2, 8])), SHAPE),
    lambda g, a, b: g.Sub(b, g.Expand(g.Slice(a, [1], [2], [0]), SHAPE)),
    lambda g, a, b: g.Sin(g.Pad(g.Tanh(g.Slice(a, [1], [3], [0])), [1, 0, 1, 0])),
    lambda g, a, b: g.Slice(g.Tanh(g.Concat(a, b, axis=0)), [6], [2], [0], [-1]),
    lambda g, a, b: g.Dropout(a, 0.25, True),
    halves,
    normalised,
]


def network(rng):
    g = CaseBuilder()
    values = [g.MatMul(g.input("x", np.float32, SHAPE), weight(g))]
    block = [(rng.choice(LAYERS), rng.randint(1, 3)) for _ in range(rng.randint(2, 5))]
    for layer, back in block * rng.randint(1, 3):
        values.append(layer(g, values[-1], values[-min(back, len(values))]))
    g.train(g.ReduceMean(g.Sin(values[-1]), keepdims=0), rng.choice([SGD(0.5), SGD(0.5, 0.1)]))
    g.anchor(*{values[-1]: None, rng.choice(values): None}, "grad:w0")
    return g


def hints(rng, g):
    def sometimes(*choices):
        return rng.choice(choices) if rng.random() < 0.25 else None

    return {
        node.name: Hint(
            recompute=sometimes("recompute", "recompute", "checkpoint"),
            inplace_priority=sometimes(-1, 0.5, 50, 500),
            schedule_priority=sometimes(None, None, -1, 1, 2),
        )
        for node in g.nodes
    }


def switches(rng, g):
    pairs = [sorted(rng.sample(range(len(g.nodes)), 2)) for _ in range(rng.randint(0, 3))]
    return {
        "hints": hints(rng, g),
        "ordering": [
            Ordering(before=g.nodes[a].name, after=g.nodes[b].name, tied=rng.random() < 0.5)
            for a, b in pairs
        ],
        "recompute": rng.choice(["manual", "norm_only", "standard", "all", "pipeline", "auto"]),
        "recompute_form": rng.choice(["implicit", "explicit"]),
        "outline_threshold": rng.choice([-1.0, 0.0, 1.0]),
        "outline_trim": rng.random() < 0.5,
        "patterns": rng.choice([(), None]),
        "merge_updates": rng.choice(["none", "all", "tight", "loose"]),
        "merge_threshold": rng.choice([10, 100]),
        "devices": rng.choice([None, None, 2, 3]),
    }


def compiled(g, **fields):
    program = graphcert_ref.compile(g.model(), g.request.replace(**fields), verify=True)
    facts = Facts(program.plan())
    assert not list(flaws(facts))
    assert program.plan().peak_bytes == peak_bytes(facts)
    return program


def assert_trains_alike(g, **fields):
    feeds = {"x": floats(*g.request.leading_shape, *SHAPE)}
    plain, program = compiled(g, **ALL_OFF), compiled(g, **fields)
    for _ in range(2):
        assert_same(program.run(feeds), plain.run(feeds), 1e-3, 1e-4)
    assert_same(program.weights(), plain.weights(), 1e-3, 1e-4)
    return program


@pytest.mark.parametrize("seed", SEEDS)
def test_hints_and_switches_change_no_result(seed):
    g = network(rng := random.Random(seed))
    for _ in range(3):
        assert_trains_alike(g, **switches(rng, g))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pipeline_changes_no_result(seed):
    g = network(rng := random.Random(seed))
    g.ask(accumulation=7, batches_per_step=rng.randint(1, 2))
    fields = switches(rng, g) | {"pipeline": True, "devices": None}
    shared = rng.random() < 0.5
    for position, node in enumerate(g.nodes):
        stage = position * 4 // len(g.nodes)
        device = stage % 2 if shared else None
        fields["hints"][node.name] = fields["hints"][node.name].replace(stage=stage, device=device)
    assert_trains_alike(g, **fields)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_least_budget_that_is_reported_can_be_asked_for(seed):
    g = network(random.Random(seed))
    with pytest.raises(BadInput, match="the least that can be reached") as refusal:
        compiled(g, memory_budget=1)
    least = int(re.findall(r"\d+", str(refusal.value))[-1])
    assert assert_trains_alike(g, memory_budget=least).plan().peak_bytes <= least


@pytest.mark.parametrize("seed", SEEDS)
def test_auto_never_raises_the_peak(seed):
    g = network(random.Random(seed))
    peaks = [compiled(g, recompute=mode).plan().peak_bytes for mode in ("auto", "none")]
    assert peaks[0] <= peaks[1]


@pytest.mark.parametrize("mode", ["all", "tight"])
def test_merged_updates_keep_each_weights_moments(mode):
    g = network(random.Random(5))
    g.ask(optimizer=Adam(0.01, eps=0.01))
    assert_trains_alike(g, merge_updates=mode, merge_threshold=24)


def test_a_budget_gives_up_a_view_that_holds_a_large_buffer():
    g = CaseBuilder()
    corner = g.Slice(g.input("x", np.float32, (64, 4)), [0], [1], [0])
    g.output(g.Add(g.Tile(corner, [64, 1]), corner))
    assert compiled(g).plan().peak_bytes == 2048
    assert compiled(g, memory_budget=1100).plan().peak_bytes == 1040


def test_a_refusal_says_why():
    g = CaseBuilder()
    g.output(hidden := g.Exp(g.input("x", np.float32, SHAPE), out="h2"), g.Relu(hidden))
    notes = [step.notes for step in compiled(g).plan().graphs[0].steps]
    assert notes == [("in place: it overwrites x",), ("not in place: h2 is an anchor",)]


@pytest.mark.parametrize(
    ("labels", "fields", "message"),
    [
        ([{"device": 0}, {}], {}, "'Exp_0' has no device"),
        ([{"stage": 0}, {}], {"pipeline": True}, "'Exp_0' has no stage"),
        ([{}, {}], {"pipeline": True}, "needs two stages"),
        ([{"stage": 1}, {"stage": 0}], {"pipeline": True}, "the later stage 1"),
        ([{"stage": -1}, {"stage": 0}], {"pipeline": True}, "stages count from 0"),
        ([{"stage": 0}, {"stage": 2}], {"pipeline": True}, "cannot fill a pipeline of 3"),
    ],
)
def test_bad_placements(labels, fields, message):
    g = CaseBuilder()
    g.output(g.Exp(g.Tanh(g.input("x", np.float32, SHAPE))))
    given = {node.name: Hint(**label) for node, label in zip(g.nodes, labels, strict=True)}
    with pytest.raises(BadInput, match=message):
        compiled(g, hints=given, **fields)
