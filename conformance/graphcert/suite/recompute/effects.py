"""Ops whose second run would not be the same as the first."""

from collections.abc import Mapping
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.draws import DrawsDiffer
from graphcert.checks.values import RightGivenMasks
from graphcert.interface import SGD
from graphcert.suite._parts import (
    ALL_ON,
    EXPOSED,
    F32,
    SQUARE,
    batch_norm,
    dense,
    expose,
    mixed,
    pointwise_conv,
    repeat_runs,
    smooth_loss,
    temporary,
    trained,
)

WAYS: dict[str, Mapping[str, Any]] = {
    "none": {},
    "manual": {"recompute": "manual"},
    "explicit": {"recompute": "manual", "recompute_form": "explicit"},
    "standard": {"recompute": "standard"},
    "all": {"recompute": "all", "recompute_form": "explicit"},
    "auto": {"recompute": "auto"},
}
STEPS: dict[str, Mapping[str, Any]] = {
    "alone": {},
    "all_passes": ALL_ON,
    "accumulated": {"accumulation": 2, "inplace": True},
    "batches": {"batches_per_step": 2},
}


def _mark_all(g: CaseBuilder, first_node: int) -> None:
    for node in g.nodes[first_node:]:
        g.hint(node.name, recompute="recompute")


@case(
    "recompute/dropout",
    rule="REC-6",
    way=WAYS,
    step=STEPS,
    shown=["result", "mask"],
    where=lambda way, step, shown: shown == "mask" or step in (STEPS["alone"], ALL_ON),
)
def dropout(g: CaseBuilder, way: Mapping[str, Any], step: Mapping[str, Any], shown: str) -> None:
    """The anchors tell which elements the forward pass kept. The gradients must agree."""
    h, anchors = g.input("x", F32, (16, 6)), []
    for _ in range(2):
        h = dense(g, h)
        first_node = len(g.nodes)
        results = g.Dropout(g.Sigmoid(h), 0.5, True, out=2 if shown == "mask" else 1)
        h = g.Tanh(results[0] if shown == "mask" else results)
        anchors.append(str(results[1] if shown == "mask" else results))
        if way.get("recompute") == "manual":
            _mark_all(g, first_node)
    g.train(smooth_loss(g, dense(g, h)), SGD(lr=0.3))
    g.anchor(*anchors)
    g.pin(**way, **step)
    repeat_runs(g, 2)
    g.compare_values = False
    g.check(RightGivenMasks("REC-6"))
    if shown == "mask":
        g.check(DrawsDiffer("REC-6", anchors=tuple(anchors), across_runs=True))


@case(
    "recompute/dropout-of-a-weight",
    rule="REC-6",
    way={name: WAYS[name] for name in ("none", "all")},
    step=STEPS,
)
def dropout_of_a_weight(g: CaseBuilder, way: Mapping[str, Any], step: Mapping[str, Any]) -> None:
    """Both Dropouts read one weight and no feed, yet each draws anew for each micro-batch."""
    h, weight, masks = g.input("x", F32, (8, 8)), trained(g, (8, 8)), []
    for _ in range(2):
        dropped, mask = g.Dropout(weight, 0.5, True, out=2)
        h = g.Sin(g.Mul(h, dropped))
        masks.append(str(mask))
    g.train(smooth_loss(g, h), SGD(lr=0.3))
    g.anchor(*masks)
    g.pin(**way, **step)
    g.compare_values = False
    g.check(RightGivenMasks("REC-6"), DrawsDiffer("REC-6", anchors=tuple(masks)))


@case("recompute/dropout-under-budget", rule="REC-6", tensors=[11, 14])
def dropout_under_budget(g: CaseBuilder, tensors: int) -> None:
    """No mark asks for it, but the budget leaves no room to keep what the Dropouts made."""
    h = dense(g, g.input("x", F32, (32, 4)))
    for _ in range(6):
        h, mask = g.Dropout(g.Sin(h), 0.25, True, out=2)
        h = g.Cos(h)
        g.anchor(mask)
    g.train(smooth_loss(g, h), SGD(lr=0.3))
    g.pin(recompute="auto", memory_budget=tensors * 32 * 4 * 4, inplace=True)
    g.compare_values = False
    g.check(RightGivenMasks("REC-6"))


@case(
    "recompute/running-statistics",
    rule="REC-7",
    way={**WAYS, "norm_only": {"recompute": "norm_only"}},
    step=STEPS,
)
def running_statistics(g: CaseBuilder, way: Mapping[str, Any], step: Mapping[str, Any]) -> None:
    """The loss and the gradients are right even if the statistics move twice, or not at all."""
    h = g.input("x", F32, (3, 2, 2, 2))
    for momentum in (0.9, 0.5):
        h = pointwise_conv(g, h)
        first_node = len(g.nodes)
        h = g.Tanh(batch_norm(g, h, momentum))
        if way.get("recompute") == "manual":
            _mark_all(g, first_node)
    g.train(smooth_loss(g, pointwise_conv(g, h)), SGD(lr=0.1))
    g.pin(**way, **step)
    repeat_runs(g, 2)


@case(
    "recompute/written-as-clones",
    rule="REC-9",
    between=["Relu", "Add", "ScatterND"],
    depth=[1, 3],
    exposed=EXPOSED,
)
def written_as_clones(g: CaseBuilder, between: str, depth: int, exposed: bool) -> None:
    """An exported training step has its reruns as plain nodes, with writers between the twins."""
    source = temporary(g)

    def segment() -> Ref:
        h = source
        for op in ("Tanh", "Sin", "Neg")[:depth]:
            h = g.op(op, h)
        return h

    first = segment()
    rows = [[3], [2], [1], [0]]
    others: dict[str, list[object]] = {"Relu": [], "Add": [source], "ScatterND": [rows, source]}
    forward = mixed(g, g.op(between, first, *others[between]))
    backward = g.MatMul(g.input("gradient", F32, SQUARE), forward)
    g.output(g.MatMul(g.Transpose(segment()), backward))
    expose(g, exposed, first)
    g.pin(**ALL_ON)
