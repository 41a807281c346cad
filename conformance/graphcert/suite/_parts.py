"""Pieces that the structural areas build their graphs from."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import positive, uniform
from graphcert.cases.graph_builder import GraphBuilder, Ref

F32 = "float32"
SQUARE = (4, 4)
"""Square and all alike, so that a wrong operand or buffer gives wrong numbers and no error."""

_Builder = TypeVar("_Builder", bound=Callable[..., Any])
Unary = Callable[[GraphBuilder, Ref], Ref]

# Exposing an inner value can hide a fault, or cause one.
EXPOSED = {"hidden": False, "exposed": True}

ALL_ON: Mapping[str, Any] = {
    "inplace": True,
    "outline": True,
    "outline_threshold": 0.0,
    "patterns": None,
    "merge_duplicates": True,
    "fuse": True,
}
"""The passes that run after recompute and scheduling, and could undo their work."""
OTHER_PASSES: Mapping[str, Mapping[str, Any]] = {"alone": {}, "all_passes": ALL_ON}


def by_name(*builders: _Builder) -> dict[str, _Builder]:
    """An axis whose labels are these functions' names."""
    return {builder.__name__.lstrip("_"): builder for builder in builders}


def names(values: Iterable[Ref]) -> tuple[str, ...]:
    """The nodes that make these values."""
    return tuple(value.node for value in values)


def expose(g: CaseBuilder, exposed: bool, *inner: Ref) -> None:
    if exposed:
        g.output(*(value for value in dict.fromkeys(inner) if value not in g.outputs))


def numbers(g: GraphBuilder, shape: Iterable[int], low: float = -0.9, high: float = 0.9) -> Ref:
    """A constant that differs from every other. Any graph can have one, not just the main one."""
    rng = np.random.default_rng(len(g.shared.constants))
    return g.const(rng.uniform(low, high, tuple(shape)), F32)


def mixed(g: GraphBuilder, x: Ref, width: int | None = None, **options: Any) -> Ref:
    """A product with a constant matrix. Fusion cannot remove it, so its result has a buffer."""
    rows = x.shape[-1]
    limit = 1.5 / rows**0.5
    result: Ref = g.MatMul(x, numbers(g, (rows, width or rows), -limit, limit), **options)
    return result


def temporary(g: CaseBuilder, shape: Iterable[int] = SQUARE, name: str = "x") -> Ref:
    """A value that the backend owns, and may therefore think it can overwrite."""
    return mixed(g, g.input(name, F32, tuple(shape)))


def cut(g: GraphBuilder, x: Ref, axis: int, start: int, end: int, step: int = 1) -> Ref:
    result: Ref = g.Slice(x, [start], [end], [axis], None if step == 1 else [step])
    return result


def flipped(g: GraphBuilder, x: Ref, axis: int = 0) -> Ref:
    return cut(g, x, axis, -1, -x.shape[axis] - 1, -1)


def dense(g: CaseBuilder, x: Ref, width: int | None = None, **options: Any) -> Ref:
    """A product with a new trained matrix."""
    rows = x.shape[-1]
    limit = 1.7 / rows**0.5
    weight = g.weight(f"w{len(g.weights)}", F32, (rows, width or rows), uniform(-limit, limit))
    result: Ref = g.MatMul(x, weight, **options)
    return result


def trained(g: CaseBuilder, shape: Iterable[int], values: Any = None) -> Ref:
    return g.weight(f"w{len(g.weights)}", F32, tuple(shape), values)


def pointwise_conv(g: CaseBuilder, x: Ref, channels: int | None = None, **options: Any) -> Ref:
    shape = (channels or x.shape[1], x.shape[1], 1, 1)
    result: Ref = g.Conv(x, trained(g, shape, uniform(-0.8, 0.8)), **options)
    return result


def batch_norm(g: CaseBuilder, x: Ref, momentum: float = 0.9) -> Ref:
    """In training form, with its own trained scale and bias and its own running statistics."""
    channels, index = (x.shape[1],), len(g.weights)
    scale, bias = trained(g, channels, uniform(0.5, 1.5)), trained(g, channels, uniform(-0.5, 0.5))
    mean = g.filled(f"mean{index}", F32, channels)
    variance = g.filled(f"variance{index}", F32, channels, positive)
    operands = (x, scale, bias, mean, variance)
    result: Ref = g.BatchNormalization(*operands, training_mode=1, momentum=momentum, out=3)[0]
    return result


def smooth_loss(g: CaseBuilder, y: Ref) -> Ref:
    """Mean squared distance from a fixed target: no kinks, and no two gradients alike."""
    error = g.Sub(y, numbers(g, y.shape))
    loss: Ref = g.ReduceMean(g.Mul(error, error), keepdims=0)
    return loss


def repeat_runs(g: CaseBuilder, count: int) -> None:
    for _ in range(count):
        g.run()


def if_else(
    g: GraphBuilder,
    condition: Ref,
    then: Callable[[GraphBuilder], Ref],
    otherwise: Callable[[GraphBuilder], Ref],
) -> Ref:
    branches = {}
    for attribute, build in (("then_branch", then), ("else_branch", otherwise)):
        branches[attribute] = branch = g.subgraph()
        branch.output(build(branch))
    result: Ref = g.If(condition, **branches)
    return result


def both_ways(g: CaseBuilder) -> Ref:
    """A fed condition, with one run that takes each branch."""
    condition = g.input("condition", "bool", ())
    g.run({"condition": True})
    g.run({"condition": False})
    return condition


def loop(
    g: GraphBuilder,
    trips: int,
    carried: Iterable[Ref],
    step: Callable[..., Iterable[Ref]],
) -> tuple[Ref, ...]:
    """`step(body, *carried)` returns the next carried values, and then any to be stacked."""
    body, carried = g.subgraph(), list(carried)
    body.parameter(None, "int64", ())
    again = body.Identity(body.parameter(None, "bool", ()))
    inner = [body.parameter(None, value.dtype, value.shape) for value in carried]
    body.output(again, *step(body, *inner))
    results = g.Loop(np.int64(trips), True, *carried, body=body, out=len(body.outputs) - 1)
    return results if isinstance(results, tuple) else (results,)


def local_function(
    g: GraphBuilder, name: str, like: Iterable[Ref], build: Callable[..., Iterable[Ref]]
) -> Callable[..., Any]:
    """`build(body, *parameters)` returns the function's results."""
    body = g.subgraph()
    body.output(*build(body, *[body.parameter(None, x.dtype, x.shape) for x in like]))
    return g.function(name, body)
