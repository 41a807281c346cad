"""Large tensors, on which the process's own memory shows what the passes did."""

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import uniform
from graphcert.cases.graph_builder import Ref
from graphcert.checks.memory import MeasuredPeak
from graphcert.suite._parts import F32, mixed

ROWS, WIDTH = 1 << 17, 32
TENSOR = 4 * ROWS * WIDTH


def large(g: CaseBuilder, rows: int = ROWS) -> Ref:
    """Made from a small feed. Small cases judge the values; here that would take seconds."""
    g.compare_values = False
    return mixed(g, g.input("x", F32, (rows, 2), uniform(-1, 1)), WIDTH)


def measure(g: CaseBuilder, least: int, values: int) -> None:
    """`least` and `values` count large tensors: the fewest that would do, and all there are."""
    g.check(
        MeasuredPeak("PLAN-5", least=least * TENSOR, limit=2 * values * TENSOR),
        MeasuredPeak("PLAN-6", least=least * TENSOR, limit=least * TENSOR),
    )


def column_sums(g: CaseBuilder, h: Ref) -> Ref:
    result: Ref = g.ReduceSum(h, [0])
    return result
