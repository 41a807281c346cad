"""Ties and kinks, where any subgradient is right."""

from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import case
from graphcert.checks.properties import AddsUpTo, Between
from graphcert.interface import gradient_of
from graphcert.suite._sketch import Sketch
from graphcert.suite.gradients.common import differentiate

ROWS = np.array([[3, 1, 3, 3], [2, 2, 2, 2], [0, 5, 4, 5], [1, 7, 2, 3]])
INCOMING = np.array([2.0, -3.0, 0.5, 1.5])


def _of_columns(s: Sketch, x: Any, op: str) -> Any:
    return s.op(op, *s.Split(x, axis=2, num_outputs=4, out=4))


# Each takes [1, 4, 4] to one number for each row.
_CHOOSERS = {
    "reduce_max": lambda s, x: s.ReduceMax(x, axes=[2]),
    "reduce_min": lambda s, x: s.ReduceMin(s.Neg(x), axes=[2]),
    "max": lambda s, x: _of_columns(s, x, "Max"),
    "min": lambda s, x: _of_columns(s, s.Neg(x), "Min"),
    "max_pool": lambda s, x: s.MaxPool(x, kernel_shape=[4]),
    "global_max_pool": lambda s, x: s.GlobalMaxPool(x),
    "top_k": lambda s, x: s.TopK(x, [1], out=2)[0],
}


@case("gradients/tie", "GRD-6", op=list(_CHOOSERS))
def tie(g: CaseBuilder, op: str) -> None:
    """Tied winners share the incoming gradient, in any proportion. They do not each get it all."""
    s = Sketch(g)
    g.compare_values = False
    x = s.fed(1, 4, 4, values=ROWS)
    differentiate(g, [_CHOOSERS[op](s, x)], INCOMING[:, None])
    totals = -INCOMING if op.endswith("min") else INCOMING
    most = (ROWS.max(1, keepdims=True) == ROWS)[None] * totals[:, None]
    rows = np.indices(most.shape)[1]
    g.check(
        AddsUpTo("GRD-6", gradient_of(x), rows.tolist(), totals.tolist()),
        Between("GRD-6", gradient_of(x), np.zeros_like(most).tolist(), most.tolist()),
    )


# The step, the place of its kink, and the slopes on either side.
_KINKS = {
    "relu": ("Relu", 0, 0, 1),
    "abs": ("Abs", 0, -1, 1),
    "leaky_relu": (("LeakyRelu", {"alpha": 0.25}), 0, 0.25, 1),
    "prelu": (("PRelu", [0.5]), 0, 0.5, 1),
    "clip_floor": (("Clip", -1.0, 2.0), -1, 0, 1),
    "clip_ceiling": (("Clip", -1.0, 2.0), 2, 1, 0),
    "hard_swish": ("HardSwish", 3, 1.5, 1),
    "square_at_zero": (("Pow", 2.0), 0, 0, 0),
    "first_power_at_zero": (("Pow", 1.0), 0, 1, 1),
}


@case("gradients/kink", "GRD-6", kink=_KINKS)
def on_a_kink(g: CaseBuilder, kink: tuple[Any, float, float, float]) -> None:
    """At a kink the slope lies between those on its two sides, and is never NaN."""
    step, place, left, right = kink
    s = Sketch(g)
    g.compare_values = False
    x = s.fed(4, values=place)
    differentiate(g, [s.chain(x, step)], INCOMING)
    g.check(
        Between("GRD-6", gradient_of(x), (INCOMING * left).tolist(), (INCOMING * right).tolist())
    )


@case("gradients/max-of-itself", "GRD-6", op=["Max", "Min"])
def max_of_itself(g: CaseBuilder, op: str) -> None:
    """Max(x, x) is x, so however the tie is split, the gradient passes once."""
    s = Sketch(g)
    g.compare_values = False
    x = s.fed(4)
    differentiate(g, [s.op(op, x, x)], INCOMING)
    g.check(Between("GRD-6", gradient_of(x), INCOMING.tolist(), INCOMING.tolist()))
