"""Recompute as the process's own memory shows it."""

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import case
from graphcert.checks.memory import MeasuredPeakFalls
from graphcert.interface import Capability
from graphcert.suite._large import ROWS, large
from graphcert.suite._parts import dense


@case("recompute/measured")
def checkpointed_chain(g: CaseBuilder) -> None:
    """Of sixteen activations, only every fourth is kept for the backward pass."""
    h = dense(g, large(g, ROWS // 4))
    for index in range(1, 17):
        h = g.Tanh(h)
        g.hint(h, recompute="recompute" if index % 4 else "checkpoint")
    g.train(g.ReduceMean(h, keepdims=0))
    g.pin(recompute="manual", inplace=True)
    manual = (Capability.RECOMPUTE_MANUAL,)
    g.check(MeasuredPeakFalls("REC-10", changes={"recompute": "none"}, ratio=0.9, needs=manual))
