"""Every kind of check passes on one small piece of evidence, and fails on a neighbouring one."""

from dataclasses import replace

import numpy as np
import pytest
from onnx_text import model
from small_plans import plan, step

from graphcert import BadInput, Capability, Description, Executed, Graph, Request
from graphcert.cases.case import Case, Run
from graphcert.checks import (
    calls,
    draws,
    inplace,
    memory,
    order,
    placement,
    properties,
    reruns,
    steps,
    values,
)
from graphcert.checks import plan as whole
from graphcert.checks.base import Evidence, NothingToCheck, Violation, check_types
from graphcert.judge.observation import Observation, RunResult

X = np.array([1, -2, 3, -4], np.float32)
MODEL = model("g (float[4] x) => (float[4] y) { a = Neg(x) b = Relu(a) y = Add(a, b) }")
CASE = Case("test/checks/plain", MODEL, Request(loss=None), [Run({"x": X})], [])
RIGHT, WRONG = {"y": np.maximum(-X, 0) - X}, {"y": 2 * np.maximum(-X, 0)}
A, B, Y = "a = Neg x", "b = Relu a", "y = Add a b"
PLAIN, IN_PLACE, SPOILT = plan(A, B, Y), plan(A, B, Y, y="a"), plan(A, B, Y, b="a")
RERUN = step("r = Relu a", "recompute", origins=["b"])
GRADIENT = step("g = ReluGrad r", "gradient", origins=["b"])
RECOMPUTED = plan(A, B, Y, RERUN, GRADIENT)
KEPT = plan(A, B, Y, step("g = ReluGrad b", "gradient", origins=["b"]))
EARLY_RERUN = plan(A, RERUN, B, Y, GRADIENT)
UPDATE = step("w2 = Sub w x", "update")
MIB = 1 << 20


def seen(shown=PLAIN, anchors=RIGHT, trace=None, again=None, case=CASE, **fields):
    """`again` is the plan of any second compile, or a function from its request to its plan."""

    def under(request):
        other = again(request) if callable(again) else again
        return Observation([RunResult(RIGHT)], other, measured_peak=100 * MIB)

    backend = Description("test", capabilities=frozenset(Capability))
    observation = Observation([RunResult(anchors, trace=trace)], shown, **fields)
    return Evidence(case, backend, observation, under, cache=False)


def ran(shown, inplace=None):
    return [
        Executed(each.op, each.role, each.origins, inplace=inplace)
        for each in shown.graphs[0].steps
    ]


def calling(*lines):
    """The steps of `lines` become calls of one graph."""
    chain = [step(line) for line in (A, B, Y)]
    sites = [
        step(line, kind="call", callees=["f"], body=[each]) if line in lines else each
        for line, each in zip((A, B, Y), chain, strict=True)
    ]
    return plan(*sites, graphs=[Graph("f", [])])


def on_devices(*devices, role="forward"):
    lines = zip((A, B, Y), devices, ("forward", role, "forward"), strict=True)
    return plan(*(step(line, role, device=device) for line, device, role in lines))


def pipelined(*ticks):
    return [Executed("Neg", micro_batch=batch, stage=stage) for stage, batch in ticks]


def budgeted(least, named):
    def compile_under(request):
        if request.memory_budget < least:
            raise BadInput(f"the least is {named} bytes")
        return IN_PLACE

    return compile_under


def graph_case(text, **fields):
    return replace(CASE, model=model(text), **fields)


TRAINING = replace(CASE, request=Request(loss="y"))
TWINS = graph_case("g (float[4] x) => (float[4] y) { a = Neg(x) b = Neg(a) y = Add(a, b) }")
DROPOUT = graph_case(
    "g (float[4] x) => (float[4] y) <float p = {0.5}, bool on = {1}> { y = Dropout(x, p, on) }"
)
HALF = np.array([1, 0, 0, 1], np.float32)
# A check, evidence on which it holds, and evidence on which it does not. A plan stands for itself.
ROWS = [
    (calls.Graphs("R", exactly=1), PLAIN, calling(A)),
    (calls.SharedGraphs("R", at_least=1), calling(A, B), calling(A)),
    (calls.Share("R", ("a", "b")), calling(A, B), calling(A, Y)),
    (calls.Share("R", ("a", "b"), expected=False), calling(A, Y), calling(A, B)),
    (calls.CallersAreAlike("R", ("Neg", "Relu")), seen(calling(A, B), case=TWINS), calling(A, B)),
    (calls.Matches("R", [((0, 1), 1)]), calling(A, B), calling(A, Y)),
    (
        draws.DrawsDiffer("R", ("y", "z")),
        seen(anchors={"y": X, "z": -X}),
        seen(anchors={"y": X, "z": X}),
    ),
    (
        draws.DrawsDiffer("R", ("y", "z")),
        seen(anchors={"y": X > 0, "z": X < 0}),
        seen(anchors={"y": X * np.nan, "z": X * np.nan}),
    ),
    (inplace.NothingLiveIsOverwritten("R"), IN_PLACE, SPOILT),
    (inplace.InPlace("R", nodes=("b", "y"), at_least=1), IN_PLACE, PLAIN),
    (inplace.InPlace("R", nodes=("b", "y"), exactly=0), PLAIN, IN_PLACE),
    (inplace.Overwrites("R", "y", 0), IN_PLACE, plan(A, B, Y, y="b")),
    (inplace.KeepsItsName("R", "a", "a"), plan(step(A, name="a_inplace")), plan(step(A, name="n"))),
    (memory.PeakAtMost("R", 32), IN_PLACE, PLAIN),
    (
        memory.FootprintAtMost("R", 32),
        plan(A, B, arena={"x": 0, "a": 16, "b": 0}),
        plan(A, B, arena={"x": 0, "a": 16, "b": 32}),
    ),
    (memory.PeakFalls("R", {}, 0.9), seen(IN_PLACE, again=PLAIN), seen(again=PLAIN)),
    (
        memory.MeasuredPeakFalls("R", {}, 0.9),
        seen(measured_peak=90 * MIB),
        seen(measured_peak=91 * MIB),
    ),
    (memory.MeasuredPeak("R", MIB, MIB), seen(measured_peak=9 * MIB), seen(measured_peak=10 * MIB)),
    (
        memory.DeclaredPeakIsReal("R"),
        seen(plan(A, peak=16 * MIB), measured_peak=28 * MIB),
        seen(plan(A, peak=16 * MIB), measured_peak=29 * MIB),
    ),
    (memory.BudgetKeptOrRefused("R", 0.7), seen(again=IN_PLACE), seen(again=PLAIN)),
    (memory.BudgetKeptOrRefused("R", 0.5), seen(again=budgeted(32, 32)), seen(again=IN_PLACE)),
    (
        memory.RefusalNamesAReachableBudget("R"),
        seen(again=budgeted(32, 32)),
        seen(again=budgeted(32, 31)),
    ),
    (order.InOrder("R", ("a", "b")), PLAIN, plan(B, A)),
    (order.InOrder("R", ("a", "y"), within=1), plan(B, A, Y), PLAIN),
    (order.OpsInOrder("R", ("Neg", "Relu", "Add")), PLAIN, plan(A, B)),
    (order.OrderIsLegal("R"), PLAIN, plan(A, Y, B)),
    (order.ReadersAreNear("R", ("Neg",), 1), plan(A, B), PLAIN),
    (
        order.UpdatesFollowReads("R"),
        plan("a = Neg w", UPDATE, w2="w"),
        plan(UPDATE, "a = Neg w", w2="w"),
    ),
    (order.SamePlanTwice("R"), seen(again=PLAIN), seen(again=IN_PLACE)),
    (placement.Placed("R", {"b": 1}), on_devices(0, 1, 1), on_devices(0, 0, 1)),
    (placement.SpreadOverDevices("R", 2), on_devices(0, 1, 1), on_devices(0, 0, 0)),
    (
        placement.CrossesDevicesByCopies("R"),
        plan(step(A, device=0), step("t = Copy a", "other"), step("y = Neg t", device=1)),
        on_devices(0, 1, 1),
    ),
    (
        placement.StagesOverlap("R"),
        seen(trace=pipelined((0, 0), (0, 1), (1, 0), (1, 1))),
        seen(trace=pipelined((0, 0), (1, 0), (0, 1), (1, 1))),
    ),
    (whole.PlanHoldsLatestRun("R"), PLAIN, plan(A, B, Y, y=("y", 0, [2], None))),
    (whole.PlanVerifies("R"), IN_PLACE, SPOILT),
    (whole.TraceAgrees("R"), seen(KEPT, trace=ran(KEPT)), seen(RECOMPUTED, trace=ran(KEPT))),
    (whole.TraceAgrees("R"), seen(KEPT, trace=ran(KEPT)), seen(KEPT, trace=ran(RECOMPUTED))),
    (whole.TraceAgrees("R"), seen(trace=ran(PLAIN)), seen(trace=ran(PLAIN)[::-1])),
    (
        whole.TraceAgrees("R"),
        seen(trace=ran(PLAIN, False)),
        seen(IN_PLACE, trace=ran(PLAIN, False)),
    ),
    (whole.PlanIsTight("R"), plan(A, B, Y, peak=48), plan(A, B, Y, peak=49)),
    (
        whole.PlanIsTight("R"),
        plan(A, B, b="a", peak=32),
        plan(A, B, b=("a", 12, [4], [-4]), peak=32),
    ),
    (properties.ZeroOrKept("R", "y", X), seen(anchors={"y": X * HALF}), seen(anchors={"y": HALF})),
    (
        properties.Differs("R", "y", "z"),
        seen(anchors={"y": X, "z": -X}),
        seen(anchors={"y": X, "z": X}),
    ),
    (
        properties.Differs("R", "y", "z"),
        seen(anchors={"y": X, "z": -X}),
        seen(anchors={"y": X * np.nan, "z": X * np.nan}),
    ),
    (properties.Between("R", "y", 0 * X, X), seen(anchors={"y": X / 2}), seen(anchors={"y": -X})),
    (
        properties.AddsUpTo("R", "y", [0] * 4, [2]),
        seen(anchors={"y": HALF}),
        seen(anchors={"y": X}),
    ),
    (reruns.Recomputed("R", nodes=("b",), exactly=1), RECOMPUTED, KEPT),
    (reruns.Recomputed("R", exactly=0), KEPT, RECOMPUTED),
    (reruns.RunTwice("R", ("b",)), RECOMPUTED, seen(RECOMPUTED, trace=ran(KEPT))),
    (
        reruns.OnlyTheseRerun("R", ("b",)),
        seen(RECOMPUTED, trace=ran(RECOMPUTED)),
        seen(RECOMPUTED, trace=ran(RECOMPUTED) + ran(RECOMPUTED)[-1:]),
    ),
    (reruns.RerunsAreJustInTime("R"), RECOMPUTED, EARLY_RERUN),
    (steps.Steps("R", op="Relu", exactly=1), KEPT, RECOMPUTED),
    (steps.StepsPerNode("R", {"b": 3}), RECOMPUTED, KEPT),
    (
        steps.Relations("R", {"ToLoss": 3, "ToFromLoss": 1, "FromLoss": 1}),
        seen(RECOMPUTED, case=TRAINING),
        seen(KEPT, case=TRAINING),
    ),
    (steps.RerunsFeedTheBackwardPass("R"), RECOMPUTED, plan(A, B, Y, RERUN)),
    (steps.BackwardPassUnchanged("R"), seen(RECOMPUTED, again=KEPT), seen(again=KEPT)),
    (values.RightValues("R"), seen(), seen(anchors=WRONG)),
    (
        values.RightGivenMasks("R"),
        seen(anchors={"y": 2 * X * HALF}, case=DROPOUT),
        seen(anchors={"y": X * HALF}, case=DROPOUT),
    ),
    (values.Equals("R", "y", [-1, 4, -3, 8]), seen(), seen(anchors=WRONG)),
    (values.Equals("R", "y", 1.5), seen(anchors={"y": 0 * X + 1.5}), seen(anchors={"y": X != 0})),
    (values.Equals("R", "y", 0.0), seen(anchors={"y": 0 * X}), seen(anchors={"y": X[:0]})),
    (values.SameAs("R", {"inplace": False}), seen(), seen(anchors=WRONG)),
    (values.Refused("R"), replace(seen(), refusal="no"), seen()),
    (values.FeedsUnchanged("R"), seen(), seen(changed_feeds=["x"])),
    (values.ResultsSurvive("R"), seen(), seen(changed_results=["y"])),
    (values.RepeatAgrees("R"), seen(repeat=RunResult(RIGHT)), seen(repeat=RunResult(WRONG))),
]


def judge(check, evidence):
    return check.judge(evidence if isinstance(evidence, Evidence) else seen(evidence))


@pytest.mark.parametrize(("check", "good", "bad"), ROWS, ids=[type(r[0]).__name__ for r in ROWS])
def test_a_check_holds_and_fails(check, good, bad):
    judge(check, good)
    with pytest.raises(Violation):
        judge(check, bad)


def test_every_kind_of_check_has_a_row():
    assert set(check_types()) == {type(check) for check, *_ in ROWS}


@pytest.mark.parametrize(
    "check",
    [
        calls.CallersAreAlike("R", ("Neg", "Relu")),
        inplace.InPlace("R", nodes=("fused_away",), exactly=0),
        order.InOrder("R", ("a", "fused_away")),
        order.ReadersAreNear("R", ("Transpose",), 2),
        order.UpdatesFollowReads("R"),
        placement.CrossesDevicesByCopies("R"),
        reruns.RunTwice("R", ("fused_away",)),
        reruns.RerunsAreJustInTime("R"),
    ],
    ids=lambda check: type(check).__name__,
)
def test_a_check_with_nothing_to_look_at_does_not_pass(check):
    with pytest.raises(NothingToCheck):
        judge(check, PLAIN)


NAMELESS = plan(*(step(line, origins=[]) for line in (A, B, Y)))


@pytest.mark.parametrize(
    ("check", "evidence"),
    [
        (whole.PlanVerifies("R"), plan()),
        (whole.TraceAgrees("R"), seen(NAMELESS, trace=[])),
        (calls.Share("R", ("a", "b"), expected=False), NAMELESS),
        (values.FeedsUnchanged("R"), seen(changed_feeds=None)),
        (values.ResultsSurvive("R"), seen(changed_results=None)),
    ],
    ids=["empty plan", "empty trace", "no origins", "feeds unwatched", "results unwatched"],
)
def test_a_backend_earns_no_pass_by_showing_nothing(check, evidence):
    with pytest.raises(NothingToCheck):
        judge(check, evidence)


def test_the_order_inside_a_fused_step_is_not_judged():
    fused = step("y = Fused x", kind="fused", origins=["a", "b"], body=[step(B), step(A)])
    with pytest.raises(NothingToCheck, match="one step"):
        judge(order.InOrder("R", ("a", "b")), plan(fused))


def test_results_under_a_budget_are_judged():
    with pytest.raises(Violation, match="memory_budget=33"):
        judge(memory.BudgetKeptOrRefused("R", 0.7), seen(anchors=WRONG, again=IN_PLACE))


def test_an_order_is_scored_against_the_least_for_its_own_steps():
    case = graph_case(
        """g (float[4] x) => (float[1] y) {
            a = Neg(x) b = Relu(x) d = ReduceMax(a) e = ReduceMax(b) y = Sub(d, e) }"""
    )
    made, reduced = ["a = Neg x", "b = Relu x"], ["d = ReduceMax a", "e = ReduceMax b"]
    orders = {
        "by level": plan(*made, *reduced, "y = Sub d e"),
        "by branch": plan(made[0], reduced[0], made[1], reduced[1], "y = Sub d e"),
        "fused": plan(*made, step("y = Fused a b", origins=["d", "e", "y"], kind="fused")),
    }
    scores = {
        n: judge(order.OrderIsLegal("R"), seen(p, case=case)).score for n, p in orders.items()
    }
    assert scores == {"by level": 48 / 36, "by branch": 1, "fused": 1}
    with pytest.raises(Violation, match="48 bytes"):
        judge(order.OrderIsLegal("R", within=1.1), seen(orders["by level"], case=case))
