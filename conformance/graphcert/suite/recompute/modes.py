"""The automatic modes, on networks of several shapes."""

from collections.abc import Callable, Mapping
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.reruns import OnlyTheseRerun, Recomputed, RerunsAreJustInTime, RunTwice
from graphcert.checks.steps import Steps
from graphcert.interface import SGD, Capability
from graphcert.suite._parts import (
    F32,
    OTHER_PASSES,
    SQUARE,
    batch_norm,
    dense,
    names,
    pointwise_conv,
    smooth_loss,
    trained,
)
from graphcert.suite.recompute.marks import FORMS, MANUAL, Layer

NORM_ONLY = (Capability.RECOMPUTE_NORM_ONLY,)


def needing(mode: str) -> tuple[Capability, ...]:
    return (Capability(f"recompute.{mode}"),)


def chain(g: CaseBuilder, h: Ref, blocks: int = 6) -> list[Ref]:
    """The results of `blocks` MatMuls, each followed by that of its Tanh."""
    values = [h]
    for _ in range(blocks):
        values.append(dense(g, values[-1]))
        values.append(g.Tanh(values[-1]))
    return values[1:]


def _residual(g: CaseBuilder, h: Ref) -> Ref:
    for _ in range(4):
        h = g.Add(dense(g, g.Tanh(h)), h)
    return h


def _long_skips(g: CaseBuilder, h: Ref) -> Ref:
    down = chain(g, h, 3)[1::2]
    h = down.pop()
    for skip in down[::-1]:
        h = g.Tanh(dense(g, g.Concat(h, skip, axis=1), 4))
    return h


def _one_weight(g: CaseBuilder, h: Ref) -> Ref:
    weight = trained(g, SQUARE, g.array("w", F32, SQUARE) / 2)
    for _ in range(6):
        h = g.Tanh(g.MatMul(h, weight))
    return h


def _attention(g: CaseBuilder, h: Ref) -> Ref:
    for _ in range(2):
        scores = g.Softmax(g.MatMul(dense(g, h), g.Transpose(dense(g, h))))
        h = g.LayerNormalization(g.Add(g.MatMul(scores, h), h), trained(g, [4]))
    return h


def _two_paths_with_norms(g: CaseBuilder, h: Ref) -> Ref:
    image: Ref = g.Reshape(h, [2, 2, 2, 2])
    for _ in range(2):
        left = g.Tanh(batch_norm(g, pointwise_conv(g, image)))
        right = batch_norm(g, g.Tanh(pointwise_conv(g, image)))
        image = g.Sigmoid(g.Add(g.Add(left, right), image))
    return image


def _anchored_activations(g: CaseBuilder, h: Ref) -> Ref:
    values = chain(g, h)
    g.anchor(values[1], values[4], g.Exp(values[6]))
    return values[-1]


NETWORKS: dict[str, Callable[[CaseBuilder, Ref], Ref]] = {
    "chain": lambda g, h: chain(g, h)[-1],
    "residual": _residual,
    "long_skips": _long_skips,
    "one_weight": _one_weight,
    "attention": _attention,
    "two_paths_with_norms": _two_paths_with_norms,
    "anchored_activations": _anchored_activations,
}


@case(
    "recompute/mode",
    rule="REC-1",
    network=NETWORKS,
    mode=["standard", "all", "auto"],
    form=FORMS,
    passes=OTHER_PASSES,
)
def automatic(
    g: CaseBuilder, network: Layer, mode: str, form: str, passes: Mapping[str, Any]
) -> None:
    """The compiler chooses what to drop. One MatMul is the user's checkpoint, and wins."""
    h = network(g, g.input("x", F32, SQUARE))
    kept = dense(g, h)
    g.hint(kept, recompute="checkpoint")
    g.train(smooth_loss(g, g.Sin(kept)), SGD(lr=0.2))
    g.pin(recompute=mode, recompute_form=form, **passes)
    needs = needing(mode)
    g.check(Recomputed("REC-3", nodes=names([kept]), exactly=0, needs=(*needs, *MANUAL)))
    if mode == "auto":
        g.check(*(Steps("REC-17", op=op, role="recompute", exactly=0) for op in ("MatMul", "Conv")))
    elif mode == "all" or network is NETWORKS["chain"]:
        g.check(Recomputed("REC-9" if passes else "REC-5", at_least=1, needs=needs))


@case("recompute/none", rule="REC-1", network=NETWORKS)
def none(g: CaseBuilder, network: Layer) -> None:
    """With recompute off, each costly op runs once."""
    g.train(smooth_loss(g, network(g, g.input("x", F32, SQUARE))), SGD(lr=0.2))
    g.pin(inplace=True, outline=True)
    costly = tuple(node.name for node in g.nodes if node.op_type in ("MatMul", "Conv"))
    g.check(Recomputed("REC-3", nodes=costly, exactly=0), OnlyTheseRerun("REC-12", nodes=()))


@case("recompute/all-spares-the-last-segment", rule="REC-1", form=FORMS, checkpoint=[3, 7])
def last_segment(g: CaseBuilder, form: str, checkpoint: int) -> None:
    """What follows the last checkpoint would be rerun at once, which saves nothing."""
    values = chain(g, g.input("x", F32, SQUARE))
    g.hint(values[checkpoint], recompute="checkpoint")
    g.train(g.ReduceSum(values[-1], keepdims=0))
    g.pin(recompute="all", recompute_form=form)
    # The gradient of a Tanh reads only its result, so the MatMul before a checkpoint is not needed.
    rerun = values[: checkpoint - 1] + (values[checkpoint + 1 :] if form == "explicit" else [])
    g.check(OnlyTheseRerun("REC-12", nodes=names(rerun)))
    if form == "implicit":
        g.check(RerunsAreJustInTime("REC-13"))


@case("recompute/standard-intervals", rule="REC-1", narrow=[None, 2, 6])
def standard_intervals(g: CaseBuilder, narrow: int | None) -> None:
    """Eighteen ops give intervals of 3, 2 and 1. Each keeps its smallest live set, or its first."""
    values = [g.input("x", F32, SQUARE)]
    for index in range(17):
        values.append(dense(g, values[-1], 1 if index == narrow else 4))
    g.train(g.ReduceSum(values[-1], keepdims=0))
    g.pin(recompute="standard")
    g.check(Recomputed("REC-5", at_least=1, needs=needing("standard")))
    g.check(
        Recomputed("REC-12", at_most=3), Recomputed("REC-12", nodes=names(values[7:]), exactly=0)
    )
    if narrow is None:
        g.check(OnlyTheseRerun("REC-12", nodes=names([values[2], values[3], values[5]])))


@case("recompute/marks-win", rule="REC-1", mode=["norm_only", "standard", "all", "auto"])
def marks_win(g: CaseBuilder, mode: str) -> None:
    """The mode would keep the last layer, but it is marked."""
    values = chain(g, g.input("x", F32, SQUARE))
    g.hint(values[-3], recompute="recompute")
    g.train(smooth_loss(g, values[-1]))
    g.pin(recompute=mode)
    g.check(
        Recomputed("REC-2", nodes=names(values[-3:-2]), exactly=1, needs=(*needing(mode), *MANUAL))
    )


def _affine(op: str, size: int, **attributes: Any) -> Layer:
    return lambda g, h: g.op(op, h, trained(g, [size]), trained(g, [size]), **attributes)


NORMS: dict[str, Layer] = {
    "batch": batch_norm,
    "instance": _affine("InstanceNormalization", 4),
    "group": _affine("GroupNormalization", 4, num_groups=2),
    "layer": _affine("LayerNormalization", 3),
}


@case(
    "recompute/norm-only",
    rule="REC-1",
    norm=NORMS,
    then=["conv", "tanh"],
    form=FORMS,
    passes=OTHER_PASSES,
)
def norm_only(g: CaseBuilder, norm: Layer, then: str, form: str, passes: Mapping[str, Any]) -> None:
    """Each norm runs twice, whether the backward pass needs its result or only its statistics."""
    g.opset = 21 if norm is NORMS["group"] else 18
    h, convs, norms = g.input("x", F32, (2, 4, 2, 3)), [], []
    for _ in range(2):
        convs.append(pointwise_conv(g, h))
        norms.append(norm(g, convs[-1]))
        h = g.Tanh(norms[-1]) if then == "tanh" else norms[-1]
    g.train(smooth_loss(g, pointwise_conv(g, h)), SGD(lr=0.1))
    g.pin(recompute="norm_only", recompute_form=form, **passes)
    g.check(
        RunTwice("REC-9" if passes else "REC-4", nodes=names(norms), needs=NORM_ONLY),
        Recomputed("REC-4", nodes=names(convs), exactly=0, needs=NORM_ONLY),
    )
    if not passes:
        g.check(OnlyTheseRerun("REC-12", nodes=names(norms)))


@case("recompute/norm-only-exceptions", rule="REC-1", why=["checkpoint", "off_the_path"])
def norm_only_exceptions(g: CaseBuilder, why: str) -> None:
    """A norm that is a checkpoint, or does not lead to the loss, runs once."""
    h = dense(g, g.input("x", F32, (4, 3)))
    usual = NORMS["layer"](g, h)
    other = g.LayerNormalization(usual, g.filled("scale", F32, [3]))
    if why == "checkpoint":
        g.hint(other, recompute="checkpoint")
    g.anchor(other)
    g.train(smooth_loss(g, dense(g, other if why == "checkpoint" else usual)))
    g.pin(recompute="norm_only")
    g.check(OnlyTheseRerun("REC-12", nodes=names([usual])))
