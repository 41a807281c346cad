"""Several batches in a step, and the ways in which anchors come back."""

from collections.abc import Mapping
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import case
from graphcert.interface import SGD, gradient_of
from graphcert.suite._parts import (
    ALL_ON,
    F32,
    OTHER_PASSES,
    SQUARE,
    mixed,
    numbers,
    repeat_runs,
    temporary,
    trained,
)
from graphcert.suite.training.optimizers import two_layers

RETURNS = {"all": "all", "final": "final", "sum": "sum", "every1": 1, "every2": 2, "every4": 4}
STEPS = {"4x1": (4, 1), "4x2": (4, 2), "1x3": (1, 3), "1x1": (1, 1)}


def _divides(kind: str | int, step: tuple[int, int], **_: Any) -> bool:
    return isinstance(kind, str) or step[0] % kind == 0


@case(
    "training/returns", rule="TRN-5", kind=RETURNS, step=STEPS, passes=OTHER_PASSES, where=_divides
)
def returns(
    g: CaseBuilder, kind: str | int, step: tuple[int, int], passes: Mapping[str, Any]
) -> None:
    """An input, an activation, the loss, a weight and two gradients, all returned the same way."""
    hidden, loss = two_layers(g)
    g.train(loss, SGD(lr=0.2))
    g.anchor("x", hidden, loss, "w2", gradient_of("w0"), gradient_of(hidden))
    kinds = dict.fromkeys(g.request.anchors or (), kind)
    g.pin(batches_per_step=step[0], accumulation=step[1], returns=kinds, **passes)
    repeat_runs(g, 2)


@case("training/mixed-returns", rule="TRN-5", accumulation=[1, 2])
def mixed_returns(g: CaseBuilder, accumulation: int) -> None:
    """Anchors that are views of one value come back in different ways."""
    hidden, loss = two_layers(g)
    views = [hidden, g.Identity(hidden), g.Transpose(hidden), g.Reshape(hidden, [12])]
    g.train(loss, SGD(lr=0.2))
    g.anchor(*views)
    kinds = dict(zip(map(str, views), ("sum", "final", 3, "all"), strict=True))
    g.pin(batches_per_step=6, accumulation=accumulation, returns=kinds, **ALL_ON)


@case(
    "training/inference-returns",
    rule="TRN-5",
    kind=RETURNS,
    value=["activation", "constant", "integer"],
)
def inference_returns(g: CaseBuilder, kind: str | int, value: str) -> None:
    """Batches need no training. An anchor that never changes is still stacked or summed."""
    h = temporary(g)
    if value == "integer":
        anchor = g.Neg(g.input("counts", "int32", SQUARE))
    else:
        anchor = g.Tanh(h if value == "activation" else numbers(g, SQUARE))
    g.output(anchor, mixed(g, h))
    g.pin(batches_per_step=4, returns={str(anchor): kind}, inplace=True)
    repeat_runs(g, 2)


@case("training/weights-as-anchors", rule="TRN-5", passes=OTHER_PASSES)
def weights_as_anchors(g: CaseBuilder, passes: Mapping[str, Any]) -> None:
    """Over many batches, the last value of each anchored weight is the weight itself."""
    h = g.input("x", F32, (4, 1, 1), values=1.0)
    for _ in range(6):
        h = g.Scale(g.Add(trained(g, (4, 1, 1), 1.0), h), 0.5)
    g.train(g.L1(h, 0.1), SGD(lr=1.0))
    g.anchor(*g.weights)
    g.pin(batches_per_step=7, **passes)
    repeat_runs(g, 2)


@case(
    "training/accumulated-early-steps",
    rule="TRN-4",
    reads=["weight_only", "constant_gradient"],
    passes=OTHER_PASSES,
)
def accumulated_early_steps(g: CaseBuilder, reads: str, passes: Mapping[str, Any]) -> None:
    """A gradient that does not depend on the feeds still counts once for each micro-batch."""
    _, loss = two_layers(g)
    extra = trained(g, [3])
    penalty = g.ReduceSum(g.Mul(extra, extra) if reads == "weight_only" else extra, keepdims=0)
    g.train(g.Add(loss, penalty), SGD(lr=0.05))
    g.pin(accumulation=3, batches_per_step=2, **passes)
    repeat_runs(g, 2)
