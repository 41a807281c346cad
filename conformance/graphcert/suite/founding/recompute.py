"""F1 and F4."""

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import uniform
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.reruns import OnlyTheseRerun, Recomputed, RunTwice
from graphcert.checks.steps import (
    BackwardPassUnchanged,
    Relations,
    RerunsFeedTheBackwardPass,
    Steps,
    StepsPerNode,
)
from graphcert.checks.values import SameAs
from graphcert.interface import SGD, Capability
from graphcert.suite._parts import F32, SQUARE, batch_norm, names, pointwise_conv

NORM_ONLY = (Capability.RECOMPUTE_NORM_ONLY,)
MANUAL = (Capability.RECOMPUTE_MANUAL,)
_BACKWARD_OF_F1 = {
    "L1Grad": 1,
    "ReluGrad": 8,
    "NormGrad": 8,
    "ConvWeightGrad": 8,
    "ConvDataGrad": 7,  # the input needs none
    "SGDUpdate": 24,
}


@case("founding/f1-norm-only", rule="REC-1", size={"full": 32, "small": 4})
def f1(g: CaseBuilder, size: int) -> None:
    """Eight blocks of Conv, BatchNormalization and Relu: each norm runs twice, all else once."""
    h = g.input("x", F32, (1, 4, size, size))
    convs, norms = [], []
    for _ in range(8):
        convs.append(pointwise_conv(g, h))
        norms.append(batch_norm(g, convs[-1]))
        h = g.Relu(norms[-1])
    g.train(g.L1(h, 0.1))
    g.anchor(h)
    g.pin(recompute="norm_only", patterns=("PostNRepl",))
    g.check(
        SameAs("REC-1", changes={"recompute": "none"}, needs=NORM_ONLY),
        RunTwice("REC-4", nodes=names(norms), needs=NORM_ONLY),
        Recomputed("REC-4", nodes=names(convs), exactly=0, needs=NORM_ONLY),
        OnlyTheseRerun("REC-12", nodes=names(norms)),
        Steps("REC-12", op="BatchNormalization", role="forward", exactly=8),
        Steps("REC-12", op="Conv", role="forward", exactly=8),
        Steps("REC-12", op="Relu", role="forward", exactly=8),
        Steps("REC-12", op="L1", role="forward", exactly=0),
        Steps("REC-12", role="update", exactly=24 + 16),
        *(Steps("REC-12", op=op, exactly=count) for op, count in _BACKWARD_OF_F1.items()),
    )


def _skip_network(g: CaseBuilder, values: object, pipelined: bool) -> None:
    """Four layers of four MatMuls. The last two layers add in the results of the first two."""
    x = g.weight("I", F32, SQUARE, values)
    products: dict[tuple[int, int], Ref] = {}
    for i, j in np.ndindex(4, 4):
        weight = g.weight(f"W_{i}_{j}", F32, SQUARE, values)
        x = products[i, j] = g.MatMul(x, weight, name=f"MatMul_{i}_{j}", out=f"M_{i}_{j}")
        marks = {x: j > 0, g.Identity(x, name=f"Identity_{i}_{j}", out=f"Y_{i}_{j}"): False}
        g.anchor(f"Y_{i}_{j}")
        if i >= 2:
            x = g.Add(x, products[i - 2, j], name=f"Add_{i}_{j}", out=f"S_{i}_{j}")
            marks[x] = True
        for value, marked in marks.items():
            g.hint(value, recompute="recompute" if marked else "checkpoint", stage=i, device=i % 2)
    loss = g.L1(x, 0.1, name="L1", out="loss")
    g.hint(loss, stage=3, device=1)
    g.train(loss, SGD(lr=0.1, weight_decay=0.1))
    g.pin(recompute="manual", recompute_form="explicit", pipeline=pipelined)


_MATMULS = [f"MatMul_{i}_{j}" for i in range(4) for j in range(4)]
_ADDS = [f"Add_{i}_{j}" for i in (2, 3) for j in range(4)]
_CLONES = {
    False: dict(zip(_MATMULS + _ADDS, [0, 1, 1, 1] * 4 + [1] * 8, strict=True)),
    True: dict(
        zip(
            _MATMULS + _ADDS,
            [0, 2, 2, 0, 0, 2, 2, 1, 0, 1, 1, 0, 0, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1],
            strict=True,
        )
    ),
}
_ONE_TO_SIXTEEN = np.arange(1, 17).reshape(SQUARE)


@case("founding/f4-before-recompute", pipelined=[False, True])
def f4_before(g: CaseBuilder, pipelined: bool) -> None:
    """After autodiff, each step has its relation to the loss, and nothing is recomputed yet."""
    _skip_network(g, _ONE_TO_SIXTEEN, pipelined)
    g.ask(stop_after="autodiff")
    g.check(
        Relations("REC-11", counts={"ToLoss": 25, "FromToLoss": 16}),
        Steps("REC-11", role="recompute", exactly=0),
        Relations("REC-14", counts={"FromLoss": 107, "ToFromLoss": 0}),
        Steps("REC-14", exactly=148),
        Steps("REC-14", op="Sum", exactly=41),
        Steps("REC-14", role="update", exactly=17),
        StepsPerNode("REC-14", counts=dict.fromkeys(_MATMULS + _ADDS, 3)),
    )


@case("founding/f4-after-recompute", pipelined=[False, True])
def f4_after(g: CaseBuilder, pipelined: bool) -> None:
    """Explicit recompute adds 20 clones, or 21 in a pipeline, and leaves the backward pass be."""
    _skip_network(g, _ONE_TO_SIXTEEN, pipelined)
    g.ask(stop_after="recompute")
    clones = _CLONES[pipelined]
    total = 21 if pipelined else 20
    per_node = {node: 3 + count - (node == "Add_3_3") for node, count in clones.items()}
    rule = "REC-14" if pipelined else "REC-2"
    g.check(
        Relations("REC-11", counts={"FromToLoss": 16}),
        BackwardPassUnchanged("REC-11", needs=MANUAL),
        RerunsFeedTheBackwardPass("REC-11", needs=MANUAL),
        Steps(rule, role="recompute", exactly=total, needs=MANUAL),
        StepsPerNode(rule, counts=clones, roles=("recompute",), needs=MANUAL),
        Relations("REC-14", counts={"ToLoss": 23, "FromLoss": 107, "ToFromLoss": total}),
        Steps("REC-14", exactly=146 + total),
        StepsPerNode("REC-14", counts=per_node),
    )


@case("founding/f4-values", rule="REC-1", pipelined=[False, True])
def f4_values(g: CaseBuilder, pipelined: bool) -> None:
    """F4's network with small weights, so that it can run."""
    _skip_network(g, uniform(-0.8, 0.8), pipelined)
    if pipelined:
        g.ask(accumulation=7)
    g.check(Recomputed("REC-2", nodes=("Add_3_1", "MatMul_1_1"), exactly=2, needs=MANUAL))
