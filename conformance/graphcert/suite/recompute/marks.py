"""Manual marks: on each kind of op, and in each position in a graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import uniform
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.reruns import OnlyTheseRerun, Recomputed, RerunsAreJustInTime
from graphcert.checks.steps import RerunsFeedTheBackwardPass
from graphcert.checks.values import SameAs
from graphcert.interface import SGD, Capability, gradient_of
from graphcert.suite._parts import (
    F32,
    OTHER_PASSES,
    SQUARE,
    by_name,
    cut,
    dense,
    local_function,
    names,
    pointwise_conv,
    repeat_runs,
    smooth_loss,
    trained,
)

MANUAL = (Capability.RECOMPUTE_MANUAL,)
FORMS = ("implicit", "explicit")
Layer = Callable[[CaseBuilder, Ref], Ref]


def mark(g: CaseBuilder, *values: Ref) -> None:
    for value in values:
        g.hint(value, recompute="recompute")


# Each takes 2 x 2 x 4 x 4.
LAYERS: dict[str, Layer] = {
    "relu": lambda g, h: g.Relu(h),
    "tanh": lambda g, h: g.Tanh(h),
    "sin": lambda g, h: g.Sin(h),
    "leaky_relu": lambda g, h: g.LeakyRelu(h, alpha=0.3),
    "softmax": lambda g, h: g.Softmax(h, axis=2),
    "square": lambda g, h: g.Mul(h, h),
    "times_weight": lambda g, h: g.Mul(h, trained(g, [4])),
    "plus_weight": lambda g, h: g.Add(h, trained(g, [4])),
    "matmul": dense,
    "conv": pointwise_conv,
    "max_pool": lambda g, h: g.MaxPool(h, kernel_shape=[2, 2], strides=[2, 2]),
    "layer_norm": lambda g, h: g.LayerNormalization(h, trained(g, [4]), trained(g, [4])),
    "reduce_mean": lambda g, h: g.ReduceMean(h, [2]),
    "gather": lambda g, h: g.Gather(h, [3, 3, 0], axis=2),
    "concat": lambda g, h: g.Concat(h, h, axis=2),
}


@case("recompute/marked-op", rule="REC-1", layer=LAYERS, form=FORMS, passes=OTHER_PASSES)
def marked_op(g: CaseBuilder, layer: Layer, form: str, passes: Mapping[str, Any]) -> None:
    """One marked op between two MatMuls. The second one's weight gradient needs its result."""
    before = dense(g, g.input("x", F32, (2, 2, 4, 4)))
    marked = layer(g, before)
    after = dense(g, marked)
    mark(g, marked)
    g.train(smooth_loss(g, after), SGD(lr=0.2))
    g.pin(recompute="manual", recompute_form=form, **passes)
    g.check(
        Recomputed("REC-9" if passes else "REC-2", nodes=names([marked]), exactly=1, needs=MANUAL),
        Recomputed("REC-3", nodes=names([before, after]), exactly=0, needs=MANUAL),
    )


# Each marks some nodes, and returns its result and the values whose nodes have to be rerun.
Region = Callable[[CaseBuilder, Ref], tuple[Ref, Sequence[Ref]]]


def _chain(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    """No gradient reads the first two results, but the rerun of the third needs them."""
    chain = [g.Neg(h)]
    chain.append(g.Add(chain[-1], 0.5))
    chain.append(g.Tanh(chain[-1]))
    mark(g, *chain)
    return chain[-1], chain


def _diamond(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    """The top is needed along two paths, and is still rerun only once."""
    top = g.Tanh(h)
    left, right = g.Sin(top), g.Exp(top)
    region = [top, left, right, g.Mul(left, right)]
    mark(g, *region)
    return region[-1], region


def _several_backward_readers(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    shared = g.Tanh(h)
    mark(g, shared)
    return g.Mul(g.Sin(dense(g, shared)), dense(g, shared)), [shared]


def _two_regions(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    first = g.Tanh(h)
    second = g.Sigmoid(dense(g, first))
    mark(g, first, second)
    return second, [first, second]


def _skip_connection(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    """The late rerun of the sum needs the early node, long before that node's own gradient does."""
    early = g.Tanh(h)
    total = g.Add(dense(g, g.Sin(dense(g, early))), early)
    mark(g, early, total)
    return total, [early, total]


def _not_needed(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    needed = g.Tanh(h)
    unneeded = g.Neg(needed)
    mark(g, needed, unneeded)
    return g.Add(unneeded, 0.5), [needed]


def _off_the_path(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    side, main = g.Exp(h), g.Tanh(h)
    g.anchor(side)
    mark(g, side, main)
    return main, [main]


def _anchored(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    first = g.Sin(h)
    second = g.Tanh(first)
    g.anchor(gradient_of(first), gradient_of(second))
    mark(g, first, second)
    return second, [first, second]


def _reads_the_feed(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    """The feed has one more reader, which could otherwise overwrite it."""
    y = g.input("y", F32, SQUARE)
    marked = g.Sin(y)
    mark(g, marked)
    return g.Add(g.Mul(marked, h), g.Neg(y)), [marked]


def _operand_has_a_later_writer(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    """But for the rerun, the Neg would be the last reader of `h`."""
    marked = g.Tanh(h)
    mark(g, marked)
    return g.Add(dense(g, marked), g.Neg(h)), [marked]


def _reads_only_a_weight(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    """The weight's own gradient does not wait for this rerun, so nor would its update."""
    marked = g.Scale(trained(g, SQUARE), 0.5)
    mark(g, marked)
    return g.MatMul(g.Tanh(h), marked), [marked]


def _bias_is_updated_early(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    """The bias's gradient is ready before the gradient that reads the sum is."""
    marked = g.Add(h, trained(g, SQUARE))
    mark(g, marked)
    return g.Add(dense(g, marked), g.Scale(g.weights[-2], 2.0)), [marked]


def _through_views(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    marked = g.Tanh(h)
    turned = g.Transpose(marked)
    part = cut(g, turned, 0, 1, 3)
    mark(g, marked, turned, part)
    return part, [marked]


def _several_results(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    """Each reader must get the clone's matching result."""
    marked = g.Tanh(h)
    left, right = g.Split(marked, axis=1, num_outputs=2, out=2)
    mark(g, marked, left)
    return g.Mul(g.Sin(left), right), [marked]


def _function(g: CaseBuilder, h: Ref) -> tuple[Ref, Sequence[Ref]]:
    marked = local_function(g, "Block", [h], lambda b, x: [b.Mul(b.Sigmoid(x), x)])(h)
    mark(g, marked)
    return marked, []


REGIONS: dict[str, Region] = by_name(
    _chain,
    _diamond,
    _several_backward_readers,
    _two_regions,
    _skip_connection,
    _not_needed,
    _off_the_path,
    _anchored,
    _reads_the_feed,
    _operand_has_a_later_writer,
    _reads_only_a_weight,
    _bias_is_updated_early,
    _through_views,
    _several_results,
    _function,
)
_COUNTED = (
    _chain,
    _diamond,
    _several_backward_readers,
    _two_regions,
    _skip_connection,
    _not_needed,
    _off_the_path,
)
SETTINGS = {**OTHER_PASSES, "inplace": {"inplace": True}}


@case("recompute/marked-region", rule="REC-8", region=REGIONS, form=FORMS, passes=SETTINGS)
def marked_region(g: CaseBuilder, region: Region, form: str, passes: Mapping[str, Any]) -> None:
    """Each rerun must find its operands as they were, and serve all its backward readers."""
    result, rerun = region(g, dense(g, g.input("x", F32, SQUARE)))
    loss = smooth_loss(g, dense(g, result))
    g.train(loss, SGD(lr=0.3))
    g.anchor(loss)
    g.pin(recompute="manual", recompute_form=form, **passes)
    repeat_runs(g, 2)
    if rerun:
        rule = "REC-9" if passes else "REC-2"
        g.check(Recomputed(rule, nodes=names(rerun), exactly=len(rerun), needs=MANUAL))
    if region in _COUNTED and not passes:
        g.check(OnlyTheseRerun("REC-12", nodes=names(rerun)))
        g.check(RerunsFeedTheBackwardPass("REC-11", needs=MANUAL))
        if form == "implicit":
            g.check(RerunsAreJustInTime("REC-13"))


@case("recompute/marked-gemms", rule="REC-1", form=FORMS, passes=OTHER_PASSES)
def marked_gemms(g: CaseBuilder, form: str, passes: Mapping[str, Any]) -> None:
    """Every layer is marked, and the activations' gradients are anchors."""
    layers = [g.input("x", F32, (10, 10))]
    for _ in range(3):
        layers.append(
            g.Gemm(layers[-1], trained(g, (10, 10), uniform(-0.5, 0.5)), trained(g, (10, 1)))
        )
    mark(g, *layers[1:])
    g.train(g.ReduceMean(layers[-1], keepdims=0))
    g.anchor(*map(gradient_of, layers))
    g.pin(recompute="manual", recompute_form=form, **passes)
    g.check(SameAs("REC-1", changes={"recompute": "none"}, needs=MANUAL))
    g.check(Recomputed("REC-2", nodes=names(layers[1:3]), exactly=2, needs=MANUAL))


@case("recompute/scaled-loss", rule="REC-1", form=FORMS)
def scaled_loss(g: CaseBuilder, form: str) -> None:
    """The first gradient steps read only constants, so they are ready before the forward pass."""
    product = dense(g, g.input("x", F32, (2, 2)))
    mark(g, product)
    g.train(g.Mul(g.L1(product, 0.1), 4.0), SGD(lr=0.1, loss_scale=2.0))
    g.pin(recompute="manual", recompute_form=form, patterns=None)
    g.check(Recomputed("REC-2", nodes=names([product]), exactly=1, needs=MANUAL))


@case("recompute/marks-without-effect", rule="REC-1", why=["mode_is_none", "no_loss"])
def marks_without_effect(g: CaseBuilder, why: str) -> None:
    """A mark does not turn the pass on, and inference has no backward pass to rerun for."""
    first = dense(g, g.input("x", F32, SQUARE))
    second = dense(g, first)
    mark(g, first, second)
    if why == "no_loss":
        g.output(g.Mul(first, second))
    else:
        g.train(smooth_loss(g, second))
    g.pin(recompute="manual" if why == "no_loss" else "none")
    rule = "REC-12" if why == "no_loss" else "REC-3"
    g.check(Recomputed(rule, nodes=names([first, second]), exactly=0, needs=MANUAL))
