from collections import Counter

import pytest
from adapter_cases import assert_passes, normed_blocks, observe

from graphcert.analysis.counts import run_counts
from graphcert.analysis.facts import Facts
from graphcert.cases.builder import CaseBuilder
from graphcert.checks.steps import RerunsFeedTheBackwardPass
from graphcert.interface import SGD, Adam, AdamW, gradient_of


def runs_by_kind(steps):
    counts = Counter()
    for node, roles in run_counts(steps, {}).items():
        counts[node.rstrip("0123456789")] += roles.total()
    return counts["conv"], counts["norm"], counts["tanh"]


@pytest.mark.parametrize(
    "mode, expected", [("none", (8, 8, 8)), ("norm_only", (8, 16, 8)), ("all", (16, 16, 16))]
)
def test_torch_really_reruns_what_is_marked(mode, expected):
    assert runs_by_kind(observe("torch", normed_blocks(8, mode)).runs[0].trace) == expected


@pytest.mark.parametrize("name", ["jax", "torch-inductor"])
@pytest.mark.parametrize("mode, norms", [("none", 1), ("norm_only", 2)])
def test_a_compiled_plan_shows_the_rerun(name, mode, norms):
    convs, seen, _ = runs_by_kind(Facts(observe(name, normed_blocks(1, mode)).plan).leaves)
    assert convs <= 1 and seen == norms


@pytest.mark.parametrize("name", ["torch", "jax", "torch-inductor"])
def test_recompute_keeps_weights_and_statistics_right(name):
    assert_passes(name, normed_blocks(1, "norm_only"))


@pytest.mark.parametrize("name", ["torch", "jax"])
@pytest.mark.parametrize(
    "optimizer",
    [
        SGD(lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1, loss_scale=8),
        Adam(lr=0.1, weight_decay=0.1),
        AdamW(lr=0.1, per_weight={"w": {"lr": 0.3}}),
    ],
    ids=lambda optimizer: type(optimizer).__name__,
)
def test_accumulation_and_anchors_over_several_steps(name, optimizer):
    g = CaseBuilder()
    x, w = g.input("x", "float32", [2, 3]), g.weight("w", "float32", [3, 3])
    h = g.Tanh(g.MatMul(x, w))
    loss = g.ReduceSumSquare(h, keepdims=0)
    g.train(loss, optimizer)
    g.ask(batches_per_step=2, accumulation=3, accumulation_reduction="mean")
    g.anchor(loss, h, w, *map(gradient_of, (x, h, w)))
    g.ask(returns={str(loss): "sum", str(h): 2, gradient_of(w): "final"})
    g.run()
    g.run(
        optimizer=type(optimizer)(
            lr=0.05, **({"momentum": 0.5} if isinstance(optimizer, SGD) else {})
        )
    )
    assert_passes(name, g)


def test_a_fused_rerun_whose_readers_are_not_shown_is_no_fault():
    g = normed_blocks(1, "norm_only")
    g.check(RerunsFeedTheBackwardPass("REC-11"))
    assert_passes("jax", g)
