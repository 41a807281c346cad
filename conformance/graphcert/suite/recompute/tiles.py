"""Budgets that reruns alone cannot meet, so a compiler may work on a few rows at a time."""

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.memory import BudgetKeptOrRefused
from graphcert.interface import SGD
from graphcert.suite._parts import F32, batch_norm, dense, flipped, numbers, smooth_loss
from graphcert.suite.recompute.marks import Layer
from graphcert.suite.recompute.savings import BUDGET

ROWS, TOKENS, WIDE = 4, 8, 16


def _attention(g: CaseBuilder, h: Ref) -> Ref:
    result: Ref = g.MatMul(g.Softmax(g.MatMul(h, g.Transpose(h, perm=[0, 2, 1]))), h)
    return result


def _rows_merged(g: CaseBuilder, h: Ref) -> Ref:
    """The first axis is still there, but no longer holds the rows."""
    result: Ref = g.Reshape(g.Softmax(g.Reshape(h, [2, -1])), list(h.shape))
    return result


# What happens to the wide value. In the first three each row stands alone, and in the rest not.
MIDDLES: dict[str, Layer] = {
    "elementwise": lambda g, h: g.Sin(h),
    "attention": _attention,
    "constant_for_each_row": lambda g, h: g.Mul(h, numbers(g, (ROWS, 1, 1))),
    "softmax_over_rows": lambda g, h: g.Softmax(h, axis=0),
    "mean_of_rows": lambda g, h: g.Sub(h, g.ReduceMean(h, [0])),
    "running_sum": lambda g, h: g.CumSum(h, np.int64(0)),
    "rows_reversed": flipped,
    "rows_gathered": lambda g, h: g.Gather(h, [1, 1, 3, 0]),
    "rows_merged": _rows_merged,
    "batch_norm": batch_norm,
}


def _ask_for_less(g: CaseBuilder) -> None:
    g.pin(recompute="auto", inplace=True, fuse=True)
    g.check(BudgetKeptOrRefused("REC-15", fraction=0.7, needs=BUDGET))


@case(
    "recompute/budget-wide",
    rule="REC-1",
    middle=MIDDLES,
    training=[False, True],
    where=lambda middle, training: training or middle is not batch_norm,
)
def wide_chain(g: CaseBuilder, middle: Layer, training: bool) -> None:
    """One wide layer sets the peak. It may be cut into rows only where they do not meet."""
    h = g.Tanh(dense(g, g.input("x", F32, (ROWS, TOKENS, 2)), WIDE))
    y = dense(g, g.Sin(dense(g, middle(g, h))), 1)
    g.output(y)
    if training:
        g.train(smooth_loss(g, y), SGD(lr=0.2))
    _ask_for_less(g)


def _cross_entropy(g: CaseBuilder, scores: Ref, **attributes: int) -> Ref:
    labels = np.random.default_rng(0).integers(0, WIDE, scores.shape[:2])
    labels[0, 1:] = 3  # if these are ignored, the first row counts for less than the others
    fed = g.input("labels", "int64", labels.shape, labels)
    loss: Ref = g.SoftmaxCrossEntropyLoss(g.Transpose(scores, perm=[0, 2, 1]), fed, **attributes)
    return loss


LOSSES: dict[str, Layer] = {
    "cross_entropy": _cross_entropy,
    "some_labels_ignored": lambda g, h: _cross_entropy(g, h, ignore_index=3),
    "largest": lambda g, h: g.ReduceMax(g.Sin(h), keepdims=0),
    "root_of_the_sum": lambda g, h: g.ReduceL2(g.Sin(h), keepdims=0),
}


@case(
    "recompute/budget-wide-loss",
    rule="REC-1",
    loss=LOSSES,
    rows=[ROWS, 5],
    where=lambda loss, rows: rows == ROWS or loss is _cross_entropy,
)
def wide_loss(g: CaseBuilder, loss: Layer, rows: int) -> None:
    """The loss of all the rows need not be the sum, or the mean, of the losses of some."""
    x = g.input("x", F32, (rows, TOKENS, 2))
    g.train(loss(g, dense(g, g.Tanh(dense(g, x)), WIDE)), SGD(lr=0.2))
    _ask_for_less(g)
