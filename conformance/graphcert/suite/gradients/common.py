"""How a gradient case is set up."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import is_float
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.interface import gradient_of
from graphcert.suite._sketch import Sketch, several

Forward = Callable[[Sketch], Any]


def differentiate(g: CaseBuilder, results: Iterable[Ref], weights: Any = None) -> None:
    """Ask for the gradient of every float input.

    The loss weighs each element of the results differently. Under a plain sum, a gradient that
    lands on the wrong element would still be right, and that of a Softmax would be zero.
    """
    s = Sketch(g)
    terms = [
        s.ReduceSum(s.Mul(y, s.w(*y.shape, values=weights, dtype=y.dtype)), keepdims=0)
        for y in results
    ]
    loss = terms[0] if len(terms) == 1 else s.Sum(*terms)
    g.output(loss)
    g.ask(loss=str(loss))
    g.anchor(loss, *(gradient_of(x) for x in g.inputs if is_float(x.dtype)))


def family(
    name: str, rule: str, summary: str, forwards: Mapping[str, Forward], opset: int = 18
) -> None:
    """One case for each forward graph."""

    def write(g: CaseBuilder, forward: Forward) -> None:
        g.opset = opset
        differentiate(g, several(forward(Sketch(g))))

    write.__doc__ = summary
    case(f"gradients/{name}", rule, forward=forwards)(write)


def on(op_type: str, *shapes: tuple[int, ...], values: Any = None, **attributes: Any) -> Forward:
    """One operator, on new inputs of these shapes."""
    return lambda s: s.op(
        op_type, *(s.fed(*shape, values=values) for shape in shapes), **attributes
    )
