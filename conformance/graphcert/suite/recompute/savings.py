"""That recompute lowers the peak, and keeps to a budget."""

from collections.abc import Mapping
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.memory import (
    BudgetKeptOrRefused,
    PeakAtMost,
    PeakFalls,
    RefusalNamesAReachableBudget,
)
from graphcert.checks.plan import PlanIsTight
from graphcert.checks.reruns import Recomputed
from graphcert.checks.steps import Steps
from graphcert.checks.values import Refused
from graphcert.interface import SGD, Adam, Capability, gradient_of
from graphcert.suite._parts import F32, OTHER_PASSES, dense, pointwise_conv, smooth_loss
from graphcert.suite.recompute.marks import FORMS, MANUAL, Layer
from graphcert.suite.recompute.modes import NETWORKS, NORMS, chain, needing

BUDGET = (Capability.MEMORY_BUDGET,)
TALL = (64, 3)
"""Activations of this shape dwarf the weights and their gradients."""
TENSOR = 4 * 64 * 3
WITHOUT = {"recompute": "none"}


def _train(g: CaseBuilder, h: Ref) -> None:
    g.train(g.ReduceMean(h, keepdims=0), SGD(lr=0.1))


@case(
    "recompute/peak-falls", rule="REC-1", block=["dense", "conv"], form=FORMS, passes=OTHER_PASSES
)
def peak_falls(g: CaseBuilder, block: str, form: str, passes: Mapping[str, Any]) -> None:
    """Sixteen blocks with a checkpoint after every fourth. Reruns made all at once save nothing."""
    h = g.input("x", F32, TALL if block == "dense" else (1, 3, 8, 8))
    for index in range(1, 17):
        product = dense(g, h) if block == "dense" else pointwise_conv(g, h)
        h = g.Tanh(product)
        g.hint(product, recompute="recompute")
        g.hint(h, recompute="recompute" if index % 4 else "checkpoint")
    _train(g, h)
    g.pin(recompute="manual", recompute_form=form, **passes)
    g.check(PeakFalls("REC-10", changes=WITHOUT, ratio=0.9, needs=MANUAL))
    g.check(PeakAtMost("REC-13", limit=11 * TENSOR), PlanIsTight("PLAN-3"))


@case("recompute/peak-falls-by-mode", rule="REC-1", mode=["norm_only", "standard"], form=FORMS)
def peak_falls_by_mode(g: CaseBuilder, mode: str, form: str) -> None:
    """Each block saves a MatMul's result and a norm's, and the second can be remade."""
    h = g.input("x", F32, TALL)
    for _ in range(10):
        h = NORMS["layer"](g, dense(g, h))
    _train(g, h)
    g.pin(recompute=mode, recompute_form=form)
    rule, ratio = ("REC-10", 0.9) if mode == "norm_only" else ("REC-13", 0.95)
    g.check(PeakFalls(rule, changes=WITHOUT, ratio=ratio, needs=needing(mode)))


def _cheap_and_costly(g: CaseBuilder, blocks: int = 8) -> Ref:
    """Each block saves two values, and the Sin's result is one cheap op away from the other."""
    h = g.input("x", F32, TALL)
    for _ in range(blocks):
        h = g.Sin(dense(g, h))
    return h


@case(
    "recompute/budget",
    rule="REC-1",
    tensors=[8, 10, 13, 40],
    passes=OTHER_PASSES,
    mode=["auto", "none"],
    where=lambda tensors, passes, mode: mode == "auto" or tensors == 40,
)
def budget(g: CaseBuilder, tensors: int, passes: Mapping[str, Any], mode: str) -> None:
    """Keeping everything takes about 18 tensors, and keeping only the MatMuls' results about 12."""
    _train(g, _cheap_and_costly(g))
    g.pin(recompute=mode, memory_budget=tensors * TENSOR, **passes)
    g.check(PeakAtMost("REC-15", limit=tensors * TENSOR, needs=BUDGET))
    if tensors >= 13:
        g.check(Steps("REC-16", op="MatMul", role="recompute", exactly=0))
    if mode == "none":
        g.check(Recomputed("REC-16", exactly=0))


@case(
    "recompute/budget-with-state",
    rule="REC-1",
    state=["accumulated", "adam", "anchored", "checkpoint"],
)
def budget_with_state(g: CaseBuilder, state: str) -> None:
    """Accumulators, anchors and the user's checkpoints count against the budget. Moments do not."""
    values = chain(g, g.input("x", F32, TALL), 12)
    g.train(g.ReduceMean(values[-1], keepdims=0), Adam(lr=0.01) if state == "adam" else SGD(lr=0.1))
    g.pin(recompute="auto", memory_budget=11 * TENSOR, accumulation=1 + (state == "accumulated"))
    if state == "anchored":
        g.anchor(values[4], values[9])
    if state == "checkpoint":
        for value in values[0:6:2]:
            g.hint(value, recompute="checkpoint")
        nodes = tuple(value.node for value in values[0:6:2])
        g.check(Recomputed("REC-3", nodes=nodes, exactly=0, needs=(*BUDGET, *MANUAL)))
    g.check(PeakAtMost("REC-15", limit=11 * TENSOR, needs=BUDGET), PlanIsTight("PLAN-3"))


@case("recompute/budget-fraction", rule="REC-1", network=NETWORKS, percent=[60, 99])
def budget_fraction(g: CaseBuilder, network: Layer, percent: int) -> None:
    """The budget is a little, or a lot, below what the backend would otherwise take."""
    g.train(smooth_loss(g, network(g, g.input("x", F32, (4, 4)))))
    g.pin(recompute="auto", inplace=True)
    g.check(BudgetKeptOrRefused("REC-15", fraction=percent / 100, needs=BUDGET))


@case("recompute/budget-fused", rule="REC-1", tensors=[4, 5])
def budget_fused(g: CaseBuilder, tensors: int) -> None:
    """A fused chain that is run a few rows at a time has its own inner values each time."""
    h = g.Mul(g.input("x", F32, TALL), g.weight("w", F32, (3,)))
    g.train(g.ReduceMean(g.Sin(g.Mul(g.Tanh(h), h)), keepdims=0), SGD(lr=0.1))
    g.pin(recompute="none", fuse=True, memory_budget=tensors * TENSOR)
    g.check(PeakAtMost("REC-15", limit=tensors * TENSOR, needs=BUDGET))


@case("recompute/budget-by-a-tie", rule="REC-1")
def budget_by_a_tie(g: CaseBuilder) -> None:
    """The budget is met only if fusion breaks a tie as it did when the budget was tried out."""
    scale, shape = g.weight("scale", F32, (4,)), (1, 4, 4)
    product = g.Mul(g.input("x", F32, shape), scale)
    base = g.Sub(product, scale)
    left = g.HardSwish(g.ScatterND(base, [[0]], product))
    rows = g.ScatterND(base, [[0]], g.weight("rows", F32, shape))
    right = g.Add(g.filled("shift", F32, shape), rows)
    loss = g.Identity(g.Add(*(g.ReduceMean(h, keepdims=0) for h in (left, right))))
    g.train(loss, SGD(lr=0.05))
    g.anchor(loss, gradient_of("shift"))
    g.ask(memory_budget=400, outline_threshold=-1.0, patterns=(), fuse=True, merge_updates="all")
    g.check(PeakAtMost("REC-15", limit=400, needs=BUDGET))


@case("recompute/budget-impossible", training=[False, True])
def budget_impossible(g: CaseBuilder, training: bool) -> None:
    """The anchor alone is larger than the budget."""
    h = _cheap_and_costly(g, 2)
    g.output(h)
    if training:
        _train(g, h)
    g.pin(recompute="auto", memory_budget=TENSOR // 2)
    g.compare_values = False
    g.check(Refused("REC-15", needs=BUDGET))


@case("recompute/budget-least", rule="REC-1", passes=OTHER_PASSES)
def budget_least(g: CaseBuilder, passes: Mapping[str, Any]) -> None:
    """The least budget that a refusal names must then be accepted."""
    _train(g, _cheap_and_costly(g, 5))
    g.pin(recompute="auto", **passes)
    g.check(RefusalNamesAReachableBudget("REC-16"))


@case("recompute/auto-lowers-the-peak", rule="REC-1", passes=OTHER_PASSES)
def auto_lowers_the_peak(g: CaseBuilder, passes: Mapping[str, Any]) -> None:
    """Half of what is saved can be remade by one elementwise op."""
    h = g.input("x", F32, (64, 32))
    for _ in range(6):
        h = g.LeakyRelu(g.Scale(g.Sin(dense(g, h)), 2.0), alpha=0.5)
    _train(g, h)
    g.pin(recompute="auto", **passes)
    g.check(PeakFalls("REC-17", changes=WITHOUT, ratio=0.9))


@case("recompute/auto-does-no-harm", rule="REC-1", network=NETWORKS)
def auto_does_no_harm(g: CaseBuilder, network: Layer) -> None:
    """A rerun can raise the peak, by keeping operands that are larger than what it frees."""
    g.train(smooth_loss(g, network(g, g.input("x", F32, (4, 4)))))
    g.pin(recompute="auto", inplace=True)
    g.check(PeakFalls("REC-17", changes=WITHOUT, ratio=1.0))
