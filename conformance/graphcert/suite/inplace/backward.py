"""Overwrites in a training step, where the backward pass is one more reader."""

from collections.abc import Callable

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.interface import SGD, Adam, Optimizer, gradient_of
from graphcert.suite._parts import (
    F32,
    SQUARE,
    Unary,
    dense,
    repeat_runs,
    smooth_loss,
    trained,
)
from graphcert.suite.inplace.needed import watch_memory
from graphcert.suite.inplace.tables import VIEWS, WRITERS

SAVED_FOR_BACKWARD: dict[str, Unary] = {
    name: WRITERS[name]
    for name in ("relu", "sigmoid", "tanh", "exp", "clip", "prelu", "softmax", "layer_norm")
} | {
    "sin": lambda g, x: g.Sin(x),
    "abs": lambda g, x: g.Abs(x),
    "square": lambda g, x: g.Mul(x, x),
    "quotient": lambda g, x: g.Div(x, g.Exp(x)),
    "log": lambda g, x: g.Log(g.Add(g.Mul(x, x), 1.0)),
    "sign_flipping_leaky_relu": lambda g, x: g.LeakyRelu(x, alpha=-0.5),
    "reduce_max": lambda g, x: g.ReduceMax(x, [0]),
}


@case("inplace/saved-for-backward", rule="INP-1", op=SAVED_FOR_BACKWARD, fuse=[False, True])
def saved_for_backward(g: CaseBuilder, op: Unary, fuse: bool) -> None:
    """The op's gradient needs its operand or its result, and the next op could overwrite either."""
    watch_memory(g, "INP-1")
    g.ask(fuse=fuse)
    h = g.Scale(op(g, dense(g, g.input("x", F32, SQUARE))), -1.5)
    loss = smooth_loss(g, dense(g, h))
    g.train(loss, SGD(lr=0.1))


@case(
    "inplace/view-of-weight",
    rule="INP-3",
    view={n: VIEWS[n] for n in ("identity", "reshape", "transpose", "rows", "strided", "pad")},
    then=["Add", "Sigmoid"],
)
def view_of_weight(g: CaseBuilder, view: Unary, then: str) -> None:
    """Only the update may write to a weight, and only after the views of it have been read."""
    watch_memory(g, "INP-3")
    seen = view(g, trained(g, SQUARE))
    x = dense(g, g.input("x", F32, seen.shape))
    h = g.Add(seen, g.ReduceMean(x)) if then == "Add" else g.Sigmoid(seen)
    g.train(smooth_loss(g, g.Mul(g.Mul(h, x), seen)), SGD(lr=0.1))
    repeat_runs(g, 2)


# Each passes one gradient on to two places unchanged, so both may come to share its buffer.
FORKS: dict[str, Callable[[CaseBuilder, Ref, Ref], Ref]] = {
    "two_activations": lambda g, a, b: g.Add(g.Tanh(a), g.Sigmoid(b)),
    "residual": lambda g, a, b: g.Add(g.Tanh(g.Mul(a, b)), a),
    "two_weights": lambda g, a, b: g.Mul(g.Sum(a, trained(g, SQUARE), trained(g, SQUARE)), b),
    "concat": lambda g, a, b: g.Concat(g.Tanh(a), g.Sigmoid(b), a, axis=1),
}
OPTIMIZERS = {
    "decay": SGD(lr=0.1, weight_decay=0.2, loss_scale=4.0),
    "nesterov": SGD(lr=0.1, momentum=0.5, nesterov=True),
    "adam": Adam(lr=0.01, weight_decay=0.1),
}


@case(
    "inplace/shared-gradient",
    rule="INP-3",
    fork=FORKS,
    optimizer=OPTIMIZERS,
    anchored=[False, True],
)
def shared_gradient(
    g: CaseBuilder,
    fork: Callable[[CaseBuilder, Ref, Ref], Ref],
    optimizer: Optimizer,
    anchored: bool,
) -> None:
    """A gradient step or an update must not use as scratch a gradient that is still wanted."""
    watch_memory(g, "INP-3")
    x = g.input("x", F32, SQUARE)
    joined = fork(g, dense(g, x), dense(g, x))
    loss = smooth_loss(g, joined)
    g.train(loss, optimizer)
    if anchored:
        g.anchor(loss, gradient_of(joined), gradient_of(g.weights[-1]))
    repeat_runs(g, 2)
