"""In-place work as the process's own memory shows it."""

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import case
from graphcert.checks.memory import DeclaredPeakIsReal
from graphcert.suite._large import column_sums, large, measure
from graphcert.suite._parts import loop


@case("inplace/measured", declared=[False, True])
def elementwise_chain(g: CaseBuilder, declared: bool) -> None:
    """Eight elementwise ops in a row need one buffer."""
    h = large(g)
    for op in ("Relu", "Neg", "Exp", "Sqrt") * 2:
        h = g.op(op, h)
    g.output(column_sums(g, h))
    g.pin(inplace=True)
    if declared:
        g.check(DeclaredPeakIsReal("PLAN-4"))
    else:
        measure(g, least=1, values=9)


@case("inplace/measured-loop")
def loop_that_only_reads(g: CaseBuilder) -> None:
    """A value is updated, read by a loop and updated again. None of that needs a copy."""
    h = g.Relu(large(g))
    (total,) = loop(g, 2, [column_sums(g, h)], lambda b, t: [b.Sub(b.ReduceSum(h, [0]), b.Neg(t))])
    g.output(column_sums(g, g.Mul(h, total)))
    g.pin(inplace=True)
    measure(g, least=1, values=3)
