"""Outlining in a training step, where gradient steps and updates repeat too."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import uniform
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.cases.registry import case
from graphcert.checks.calls import SharedGraphs
from graphcert.checks.draws import DrawsDiffer
from graphcert.checks.reruns import Recomputed
from graphcert.checks.steps import Steps
from graphcert.checks.values import RightGivenMasks, SameAs
from graphcert.interface import SGD, Adam, Capability, Optimizer, gradient_of
from graphcert.suite._parts import (
    F32,
    SQUARE,
    batch_norm,
    dense,
    local_function,
    pointwise_conv,
    repeat_runs,
    smooth_loss,
    trained,
)

SWITCH = (Capability.OUTLINE,)
OPTIMIZERS = {
    "sgd": SGD(lr=0.1),
    "one_rate_differs": SGD(lr=0.1, per_weight={"w1": {"lr": 0.3}}),
    "one_decay_differs": SGD(lr=0.1, momentum=0.5, per_weight={"w2": {"weight_decay": 0.5}}),
    "adam": Adam(lr=0.01),
}
SETTINGS: dict[str, Mapping[str, Any]] = {
    "alone": {},
    "inplace": {"inplace": True},
    "accumulated": {"accumulation": 2, "inplace": True},
    "recomputed": {"recompute": "all", "inplace": True, "merge_duplicates": True},
}


@case("outlining/trained-layers", rule="OUT-1", optimizer=OPTIMIZERS, setting=SETTINGS)
def trained_layers(g: CaseBuilder, optimizer: Optimizer, setting: Mapping[str, Any]) -> None:
    """A shared update must change its own site's weight and state, by its own site's values."""
    h = g.input("x", F32, SQUARE)
    for _ in range(4):
        h = g.Tanh(dense(g, h))
    g.train(smooth_loss(g, h), optimizer)
    g.pin(outline=True, outline_threshold=0.0, **setting)
    repeat_runs(g, 2)
    g.check(SharedGraphs("OUT-6", at_least=1, needs=SWITCH))


@case("outlining/trained-convs", rule="OUT-1", normalised=[False, True], inplace=[False, True])
def trained_convs(g: CaseBuilder, normalised: bool, inplace: bool) -> None:
    """Seven equal blocks make a shorter main graph, and each keeps its own running statistics."""
    h = g.input("x", F32, (2, 4, 2, 2))
    for _ in range(7):
        h = pointwise_conv(g, h)
        h = g.Tanh(batch_norm(g, h) if normalised else h)
    g.train(g.L1(h, 0.1))
    g.pin(outline=True, outline_trim=False, inplace=inplace)
    g.check(SharedGraphs("OUT-6", at_least=1, needs=SWITCH))
    g.check(Steps("OUT-10", op="Conv", scope="main", exactly=0))


@case("outlining/reruns", rule="OUT-1", form=["implicit", "explicit"])
def reruns(g: CaseBuilder, form: str) -> None:
    """A rerun may call the graph of its original, and must still be a second run."""
    h, convs = g.input("x", F32, (1, 4, 2, 2)), []
    for index in range(6):
        h = g.Tanh(conv := pointwise_conv(g, h))
        if index % 3 < 2:
            g.hint(conv, recompute="recompute")
            g.hint(h, recompute="recompute")
            convs.append(conv.node)
    g.train(smooth_loss(g, h))
    g.pin(outline=True, recompute="manual", recompute_form=form)
    g.check(
        Recomputed("REC-9", nodes=tuple(convs), exactly=4, needs=(Capability.RECOMPUTE_MANUAL,)),
        Steps("OUT-10", op="Conv", role="recompute", scope="main", exactly=0),
    )


@case(
    "outlining/anchored-gradients",
    rule="OUT-1",
    batches=[1, 2],
    anchored=["first", "middle", "all"],
)
def anchored_gradients(g: CaseBuilder, batches: int, anchored: str) -> None:
    """A value inside a shared run is an anchor at some of its sites."""
    layers = [g.input("x", F32, (10, 10), values=1.0)]
    for _ in range(3):
        layers.append(g.MatMul(layers[-1], trained(g, (10, 10), values=1.0)))
    g.train(g.ReduceMean(layers[-1], keepdims=0), SGD(lr=0.01))
    g.anchor(
        *map(gradient_of, {"first": layers[:1], "middle": layers[1:2], "all": layers}[anchored])
    )
    g.pin(outline=True, patterns=None, batches_per_step=batches)
    g.check(SameAs("OUT-1", changes={"outline": False}, needs=SWITCH))


@case("outlining/dropout", rule="OUT-1", shown=["result", "mask"], inplace=[False, True])
def dropout(g: CaseBuilder, shown: str, inplace: bool) -> None:
    """Six layers share their code, but each has its own mask."""
    h = g.input("x", F32, (1, 10, 10))
    for _ in range(6):
        h, mask = g.Dropout(g.Sigmoid(dense(g, h)), 0.5, True, out=2)
        g.anchor(mask if shown == "mask" else h)
    g.train(smooth_loss(g, h))
    # The MatMuls share a graph with their gradients, so only light steps are left to add to it.
    g.pin(outline=True, inplace=inplace, outline_threshold=0.0, outline_trim=False)
    g.compare_values = False
    g.check(RightGivenMasks("OUT-1"), Steps("OUT-10", op="Dropout", scope="main", exactly=0))
    if shown == "mask":
        g.check(DrawsDiffer("OUT-3", anchors=tuple(g.request.anchors or ())))


@case(
    "outlining/trained-function",
    rule="OUT-4",
    body=["product", "gather", "shared_weight"],
    outline=[False, True],
)
def trained_function(g: CaseBuilder, body: str, outline: bool) -> None:
    """Gradients leave a function through each float parameter, and add up over its calls."""
    x, weight = g.input("x", F32, SQUARE), trained(g, SQUARE, uniform(-0.8, 0.8))
    indices = g.input("indices", "int64", [3], values=np.array([2, 0, 2]))

    def build(b: GraphBuilder, h: Ref, w: Ref, rows: Ref) -> list[Ref]:
        product = b.MatMul(h, w)
        return [b.Gather(b.LogSoftmax(product), rows) if body == "gather" else product]

    layer = local_function(g, "Layer", [x, weight, indices], build)
    h = layer(x, weight, indices)
    if body == "shared_weight":
        h = layer(g.Tanh(h), weight, indices)
    g.train(smooth_loss(g, h), SGD(lr=0.1))
    g.pin(outline=outline, patterns=None)
