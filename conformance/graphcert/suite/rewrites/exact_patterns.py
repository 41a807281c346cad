"""Which steps the reference's patterns, folding and pruning leave. Figures follow PopART's."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.inplace import InPlace, KeepsItsName
from graphcert.checks.placement import Placed
from graphcert.checks.reruns import Recomputed
from graphcert.checks.steps import Steps
from graphcert.checks.values import Equals, Refused
from graphcert.interface import Capability, gradient_of
from graphcert.suite._parts import F32, cut, dense, names, smooth_loss

Build = Callable[[CaseBuilder, Ref], Ref]


def _counts(g: CaseBuilder, rule: str, counts: Mapping[str, int]) -> None:
    g.check(*(Steps(rule, op=op, exactly=count) for op, count in counts.items()))


def _identities(g: CaseBuilder, x: Ref, count: int) -> list[Ref]:
    chain = [x]
    for _ in range(count):
        chain.append(g.Identity(chain[-1]))
    return chain[1:]


class Rewrite(NamedTuple):
    """With the pattern on, `build` on a 2 x 1 x 2 operand leaves `after`; with it off, `before`."""

    pattern: str
    build: Build
    before: Mapping[str, int]
    after: Mapping[str, int]


def _no_op(op: str, build: Build) -> Rewrite:
    return Rewrite("OpToIdentity", build, {op: 1}, {op: 0, "Identity": 1})


def _zero_pad(g: CaseBuilder, x: Ref) -> Ref:
    result: Ref = g.Pad(x, [0] * 6)
    return result


def _padded_sum(second: int, value: float = 0.0) -> Build:
    return lambda g, x: g.Sum(
        g.Pad(x, [0, 0, 0, 0, 1, 0], value), g.Pad(g.Cos(x), [0, second, 0, 0, 1 - second, 0])
    )


def _transposed(first: Sequence[int], second: Sequence[int]) -> Build:
    return lambda g, x: g.Transpose(g.Transpose(g.Concat(x, x, x, axis=1), perm=first), perm=second)


def _spelt_log_softmax(g: CaseBuilder, x: Ref) -> Ref:
    shifted = g.Sub(x, g.ReduceMax(x, [2]))
    result: Ref = g.Sub(shifted, g.Log(g.ReduceSum(g.Exp(shifted), [2])))
    return result


_TWO = {"Transpose": 2}
_CANCEL = "TransposeToIdentityOrReshape"
REWRITES = {
    "zero_pad_hands_over": Rewrite("PreUniRepl", _zero_pad, {"Pad": 1}, {"Pad": 0, "Identity": 0}),
    "identity_bypassed": Rewrite(
        "PostNRepl", lambda g, x: g.Identity(x), {"Identity": 1}, {"Identity": 0}
    ),
    "zero_pad": _no_op("Pad", lambda g, x: g.Pad(x, [0] * 6, 1.0)),
    "trivial_gather": _no_op("Gather", lambda g, x: g.Gather(x, [0], axis=1)),
    "scale_by_one": _no_op("Scale", lambda g, x: g.Scale(x, 1.0)),
    "transpose_in_order": _no_op("Transpose", lambda g, x: g.Transpose(x, perm=[0, 1, 2])),
    "scale_by_minus_one": Rewrite(
        "NegativeOneScale", lambda g, x: g.Scale(x, -1.0), {"Scale": 1}, {"Scale": 0, "Neg": 1}
    ),
    "scale_by_minus_two": Rewrite(
        "NegativeOneScale", lambda g, x: g.Scale(x, -2.0), {"Scale": 1}, {"Scale": 1}
    ),
    "sum_of_two": Rewrite(
        "SumToAdd", lambda g, x: g.Sum(x, g.Cos(x)), {"Sum": 1}, {"Sum": 0, "Add": 1}
    ),
    "sum_of_three": Rewrite("SumToAdd", lambda g, x: g.Sum(x, g.Cos(x), x), {"Sum": 1}, {"Sum": 1}),
    "padded_sum": Rewrite("PadSum", _padded_sum(1), {"Sum": 1}, {"Sum": 0, "Concat": 1}),
    "padded_sum_overlaps": Rewrite("PadSum", _padded_sum(0), {"Sum": 1}, {"Sum": 1}),
    "padded_with_ones": Rewrite("PadSum", _padded_sum(1, 1.0), {"Sum": 1}, {"Sum": 1}),
    "log_softmax": Rewrite(
        "LogSoftmax", _spelt_log_softmax, {"Exp": 1}, {"Exp": 0, "LogSoftmax": 1}
    ),
    "transposes_cancel": Rewrite(
        _CANCEL, _transposed([1, 2, 0], [2, 0, 1]), _TWO, {"Transpose": 0}
    ),
    "transposes_do_not_cancel": Rewrite(_CANCEL, _transposed([0, 2, 1], [1, 2, 0]), _TWO, _TWO),
    "same_rotation_twice": Rewrite(_CANCEL, _transposed([1, 2, 0], [1, 2, 0]), _TWO, _TWO),
    "reshape_between_transposes": Rewrite(
        _CANCEL,
        lambda g, x: g.Transpose(g.Reshape(g.Transpose(g.Tile(x, [1, 3, 1])), [2, 2, 3])),
        _TWO,
        _TWO,
    ),
}


@case(
    "rewrites/exact-pattern",
    rule="PAT-1",
    rewrite=REWRITES,
    state=["on", "off", "excluded"],
    where=lambda rewrite, state: state == "on" or rewrite.before != rewrite.after,
)
def exact_pattern(g: CaseBuilder, rewrite: Rewrite, state: str) -> None:
    """A pattern applies if it is listed, and the node is not excluded from it."""
    result = rewrite.build(g, g.Sin(g.input("x", F32, (2, 1, 2))))
    g.output(g.Tanh(result))
    g.pin(patterns=() if state == "off" else (rewrite.pattern,))
    if state == "excluded":
        g.hint(result, exclude_patterns=(rewrite.pattern,))
    _counts(g, "PAT-2", rewrite.after if state == "on" else rewrite.before)


@case(
    "rewrites/exact-anchored-operand",
    rule="PAT-1",
    rewrite={name: each for name, each in REWRITES.items() if each.before != each.after},
)
def anchored_operand(g: CaseBuilder, rewrite: Rewrite) -> None:
    """The value that goes into a pattern is an output too, so it must keep its name."""
    operand = g.Sin(g.input("x", F32, (2, 1, 2)))
    g.output(g.Tanh(rewrite.build(g, operand)), operand)
    g.pin(patterns=(rewrite.pattern,))


@case("rewrites/exact-anchored-identities", rule="PAT-1")
def anchored_identities(g: CaseBuilder) -> None:
    """Of six Identities, the two that make anchors stay."""
    chain = _identities(g, g.input("x", F32, [2]), 6)
    g.output(chain[1], chain[5])
    g.pin(patterns=("PostNRepl",))
    _counts(g, "PAT-2", {"Identity": 2})


@case("rewrites/exact-replacement-inherits", rule="PAT-1")
def replacement_inherits(g: CaseBuilder) -> None:
    """The Identity that replaces a zero Pad has its name, its device and its mark."""
    padded = g.Pad(dense(g, g.input("x", F32, (2, 2))), [0] * 4, name="border", out="padded")
    g.train(smooth_loss(g, dense(g, padded)))
    for node in g.nodes:
        g.hint(node.name, device=20)
    g.hint(padded, recompute="recompute")
    g.pin(patterns=("OpToIdentity",), recompute="manual")
    g.check(
        Steps("PAT-3", op="Identity", role="forward", nodes=("border",), exactly=1),
        KeepsItsName("PAT-3", node="border", value="padded"),
        Placed("PAT-3", places={"border": 20}),
        Recomputed("PAT-3", nodes=("border",), exactly=1),
    )


@case("rewrites/exact-split", rule="PAT-1")
def split(g: CaseBuilder) -> None:
    """A Split becomes one Slice for each result."""
    g.output(*g.Split(g.input("x", F32, [6]), [1, 2, 3], out=3))
    g.pin(patterns=("SplitOp",))
    _counts(g, "PAT-2", {"Split": 0, "Slice": 3})


@case("rewrites/exact-sub-gradient", rule="PAT-1")
def sub_gradient(g: CaseBuilder) -> None:
    """The right operand's gradient is the left one's, negated."""
    difference = g.Sub(g.input("x", F32, [2]), g.input("y", F32, [2], values=0.0))
    g.train(g.L1(difference, 0.1))
    g.anchor(gradient_of("x"), gradient_of("y"))
    g.pin()
    g.check(Steps("PAT-2", op="Neg", role="gradient", exactly=1))


@case("rewrites/exact-softmax-gradient", rule="PAT-1", obstacle=["none", "device", "anchor"])
def softmax_gradient(g: CaseBuilder, obstacle: str) -> None:
    """LogSoftmax and the likelihood become one op, unless they are apart or the first is wanted."""
    scores = g.LogSoftmax(g.input("x", F32, (3, 3)), axis=1)
    loss = g.NegativeLogLikelihoodLoss(scores, g.const([2, 0, 2]), reduction="sum")
    g.train(loss)
    g.anchor(loss, gradient_of("x"), *([scores] if obstacle == "anchor" else []))
    g.hint(scores, device=0)
    g.hint(loss, device=int(obstacle == "device"))
    g.pin(patterns=("SoftmaxGradDirect",))
    g.check(Steps("PAT-2", op="LogSoftmax", role="forward", exactly=int(obstacle != "none")))


@case("rewrites/exact-excluded-identities", rule="PAT-1")
def excluded_identities(g: CaseBuilder) -> None:
    """Ten Identities are excluded from removal, and the sixth from in-place too."""
    chain = _identities(g, g.input("x", F32, [2]), 10)
    for value in chain:
        g.hint(value, exclude_patterns=("PostNRepl",))
    g.hint(chain[5], inplace_priority=0.0)
    g.output(chain[-1])
    g.pin(patterns=None, inplace=True)
    _counts(g, "PAT-2", {"Identity": 10})
    g.check(InPlace("INP-11", nodes=names(chain[:5] + chain[6:]), exactly=9))
    g.check(InPlace("INP-12", nodes=names(chain[5:6]), exactly=0))


@case("rewrites/exact-unknown-pattern", named_in=["request", "hint"])
def unknown_pattern(g: CaseBuilder, named_in: str) -> None:
    """A misspelt pattern is an error that names it."""
    g.output(g.Relu(g.input("x", F32, [2])))
    if named_in == "hint":
        g.hint(g.outputs[0], exclude_patterns=("NoSuchPattern",))
    else:
        g.ask(patterns=("NoSuchPattern",))
    g.compare_values = False
    g.check(Refused("PAT-2", mentions="NoSuchPattern"))


FOLDS: dict[str, tuple[Callable[[CaseBuilder], Ref], Mapping[str, int]]] = {
    "shape": (
        lambda g: g.Reshape(
            g.input("x", F32, (2, 5, 3, 4)),
            g.Add(g.const([7, 4]), g.const([3, 8])),
            types=[g.const(np.zeros((10, 12), F32)).type],
        ),
        {"Reshape": 1, "Add": 0},
    ),
    "slice": (
        lambda g: g.Add(
            cut(g, cut(g, g.filled("c", F32, (2, 4)), 0, 1, 2), 1, 0, 3), g.input("x", F32, [1])
        ),
        {"Slice": 0, "Add": 1},
    ),
    "concat": (
        lambda g: g.Add(
            g.Concat(*(g.filled(n, F32, (2, 2, 3)) for n in "ab"), axis=1),
            g.input("x", F32, (1, 1, 1)),
        ),
        {"Concat": 0, "Add": 1},
    ),
    "any_op": (lambda g: g.Identity(g.Relu(g.filled("c", F32, [4]))), {}),
}


@case("rewrites/exact-fold", rule="PAT-1", fold=FOLDS)
def folding(g: CaseBuilder, fold: tuple[Callable[[CaseBuilder], Ref], Mapping[str, int]]) -> None:
    """Work on constants is done at compile time, even with no patterns."""
    g.output(fold[0](g))
    g.pin()
    _counts(g, "PAT-4", fold[1])


@case("rewrites/exact-fold-transpose", rule="PAT-1")
def fold_transpose(g: CaseBuilder) -> None:
    """A folded Transpose has to move the elements, not just swap the sizes."""
    turned = g.Transpose(g.const(np.arange(1, 11).reshape(5, 2), "int32"))
    g.output(g.Add(turned, g.input("x", "int32", (2, 5), values=0), out="sum"))
    g.pin()
    g.check(Equals("PAT-1", "sum", [1, 3, 5, 7, 9, 2, 4, 6, 8, 10]))
    _counts(g, "PAT-4", {"Transpose": 0})


@case("rewrites/exact-prune", rule="PAT-1", keep=[False, True])
def prune(g: CaseBuilder, keep: bool) -> None:
    """Of three chains one is anchored, one may be kept, and one is unused, as are eleven Adds."""
    x = g.input("x", F32, [2])
    anchored, kept, _ = (_identities(g, x, 6) for _ in range(3))
    for value in anchored + anchored[:5]:
        g.Add(value, x)
    g.output(anchored[-1])
    g.pin()
    if keep:
        g.hint(kept[-1], keep=True)
    g.check(Steps("PAT-5", exactly=12 if keep else 6))


@case("rewrites/exact-kept-node", rule="PAT-1")
def kept_node(g: CaseBuilder) -> None:
    """No pass may drop a kept node, or what it reads."""
    x = g.input("x", F32, (2, 2))
    product = dense(g, x)
    kept = g.Tanh(product)
    g.output(g.Neg(x))
    g.hint(kept, keep=True)
    for value in (product, kept):
        g.check(Steps("PAT-6", nodes=names([value]), at_least=1, needs=(Capability.KEEP,)))


@case("rewrites/exact-nothing-left", rule="PAT-1")
def nothing_left(g: CaseBuilder) -> None:
    """The only anchor is the input, so the graph's own output is not needed."""
    x = g.input("x", F32, [2], values=4.0)
    g.output(g.Sqrt(x))
    g.anchor(x)
    g.pin()
    g.check(Steps("PAT-5", op="Sqrt", exactly=0))
