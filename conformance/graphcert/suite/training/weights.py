"""Which weights are trained, and the merging of their updates."""

from collections.abc import Mapping
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import uniform
from graphcert.cases.registry import case
from graphcert.checks.steps import Steps
from graphcert.checks.values import Refused
from graphcert.interface import SGD, Capability, Hint, Optimizer, gradient_of
from graphcert.suite._parts import (
    ALL_ON,
    F32,
    OTHER_PASSES,
    SQUARE,
    batch_norm,
    dense,
    pointwise_conv,
    repeat_runs,
    smooth_loss,
    trained,
)
from graphcert.suite.training.optimizers import OPTIMIZERS, two_layers

CHOICES: dict[str, Mapping[str, Any]] = {
    "first_only": {"trainable": ["w0"]},
    "last_only": {"trainable": ["w2"]},
    "middle_frozen": {"freeze": ["w1"]},
    "glob": {"trainable": ["w[02]"]},
    "frozen_by_glob": {"trainable": ["w*"], "freeze": ["*2"]},
    "listed_twice": {"trainable": ["w0", "w*", "w0"]},
    "none": {"trainable": []},
    "no_optimizer": {"optimizer": None},
}


@case("training/trainable", rule="TRN-3", choice=CHOICES, passes=OTHER_PASSES)
def trainable(g: CaseBuilder, choice: Mapping[str, Any], passes: Mapping[str, Any]) -> None:
    """A weight that is not trained must not decay, and must not stop the gradient."""
    _, loss = two_layers(g)
    g.train(loss, SGD(lr=0.2, weight_decay=0.3))
    g.anchor(loss, gradient_of("x"))
    g.pin(**passes, **choice)
    repeat_runs(g, 2)


@case(
    "training/shared-weight",
    rule="TRN-3",
    uses=["twice", "transposed", "halves", "squared", "penalty"],
    optimizer={name: OPTIMIZERS[name] for name in ("sgd_momentum_decay", "adam_large_eps")},
    passes=OTHER_PASSES,
)
def shared_weight(
    g: CaseBuilder, uses: str, optimizer: Optimizer, passes: Mapping[str, Any]
) -> None:
    """One update from the summed gradient is not the same as one update for each use."""
    x, w = g.input("x", F32, SQUARE), trained(g, SQUARE, uniform(-0.8, 0.8))
    if uses == "halves":
        left, right = g.Split(w, axis=1, num_outputs=2, out=2)
        y = g.Mul(g.MatMul(x, left), g.Tanh(g.MatMul(x, right)))
    elif uses == "squared":
        y = g.MatMul(x, g.MatMul(w, w))
    elif uses == "penalty":
        y = g.Add(g.MatMul(x, w), g.ReduceSum(g.Mul(w, w)))
    else:
        y = g.MatMul(g.Tanh(g.MatMul(x, w)), g.Transpose(w) if uses == "transposed" else w)
    g.train(smooth_loss(g, y), optimizer)
    g.pin(**passes)
    repeat_runs(g, 2)


MERGES = {
    "all": {"merge_updates": "all"},
    "tight_splits_weights": {"merge_updates": "tight", "merge_threshold": 28},
    "tight_at_a_boundary": {"merge_updates": "tight", "merge_threshold": 80},
    "loose": {"merge_updates": "loose", "merge_threshold": 80},
}
_MERGED = (
    "sgd_decay",
    "sgd_dampening",
    "sgd_per_weight",
    "sgd_one_has_momentum",
    "adam_per_weight",
    "adamw_decay",
)


@case(
    "training/merged",
    rule="TRN-8",
    merge=MERGES,
    optimizer={name: OPTIMIZERS[name] for name in _MERGED},
    step={"alone": {}, "accumulated": {**ALL_ON, "accumulation": 2}},
)
def merged(
    g: CaseBuilder, merge: Mapping[str, Any], optimizer: Optimizer, step: Mapping[str, Any]
) -> None:
    """Weights, gradients and state are laid end to end, and must line up."""
    _, loss = two_layers(g)
    g.train(loss, optimizer)
    g.anchor(loss, "w1", gradient_of("w2"))
    g.pin(**merge, **step)
    repeat_runs(g, 2)


@case("training/merged-apart", rule="TRN-8", apart=["dtype", "device"])
def merged_apart(g: CaseBuilder, apart: str) -> None:
    """Weights of another dtype, or on another device, make a group of their own."""
    h = g.input("x", F32, [4])
    for index in range(4):
        weight = g.weight(f"w{index}", "float64" if apart == "dtype" and index % 2 else F32, [4])
        h = g.Tanh(g.Mul(h, weight if weight.dtype == F32 else g.CastLike(weight, h)))
    g.train(g.ReduceSum(h, keepdims=0), SGD(lr=0.1))
    for at, node in enumerate(g.nodes if apart == "device" else ()):
        g.hint(node.name, device=min(at // 4, 1))
    g.pin(merge_updates="all")
    g.check(Steps("TRN-11", role="update", exactly=2, needs=(Capability.MERGE_UPDATES,)))


@case(
    "training/merged-convs",
    rule="TRN-8",
    counted={"none": ("none", 11), "all": ("all", 1), "tight": ("tight", 37)},
)
def merged_convs(g: CaseBuilder, counted: tuple[str, int]) -> None:
    """Eleven Convs, each one channel wider than the last, have 902 weight elements."""
    h = g.input("x", F32, (1, 3, 2, 2))
    for channels in range(4, 15):
        h = pointwise_conv(g, h, channels)
    g.train(g.L1(g.ReduceSum(h), 0.1), SGD(lr=0.1))
    g.pin(merge_updates=counted[0], merge_threshold=100)
    g.check(Steps("TRN-11", role="update", exactly=counted[1]))


@case(
    "training/merged-norms",
    rule="TRN-8",
    counted={
        "none": ("none", 24, 40),
        "all": ("all", 24, 2),
        "tight": ("tight", 24, 112),
        "loose": ("loose", 10_000, 2),
    },
)
def merged_norms(g: CaseBuilder, counted: tuple[str, int, int]) -> None:
    """The copies of running statistics merge too, but never with the optimizer's updates."""
    mode, threshold, count = counted
    h = g.input("x", F32, (1, 3, 3, 3))
    for channels in range(4, 12):
        h = batch_norm(g, pointwise_conv(g, h, channels))
    g.train(smooth_loss(g, h), SGD(lr=0.1))
    g.pin(merge_updates=mode, merge_threshold=threshold)
    g.check(Steps("TRN-11", role="update", exactly=count))


WRONG: dict[str, tuple[Mapping[str, Any], tuple[Capability, ...]]] = {
    "unknown_anchor": ({"anchors": ["hiden"]}, ()),
    "unknown_gradient": ({"anchors": [gradient_of("hiden")]}, ()),
    "unknown_loss": ({"loss": "los"}, ()),
    "loss_is_not_a_scalar": ({"loss": "hidden"}, ()),
    "unknown_weight": ({"trainable": ["wieght"]}, ()),
    "integer_weight": ({"trainable": ["rows"]}, ()),
    "unknown_per_weight": ({"optimizer": SGD(lr=0.1, per_weight={"wieght": {"lr": 0.2}})}, ()),
    "unknown_node": (
        {"hints": {"nowhere": Hint(recompute="recompute")}},
        (Capability.RECOMPUTE_MANUAL,),
    ),
}


@case("training/refused", wrong=WRONG)
def refused(g: CaseBuilder, wrong: tuple[Mapping[str, Any], tuple[Capability, ...]]) -> None:
    """Carrying on would train something other than what was meant."""
    rows = g.const([2, 0], "int64", name="rows")
    hidden = g.Gather(dense(g, g.input("x", F32, SQUARE)), rows, out="hidden")
    g.train(g.ReduceSum(hidden, keepdims=0, out="loss"))
    g.ask(**wrong[0])
    g.compare_values = False
    g.check(Refused("TRN-9", needs=wrong[1]))
