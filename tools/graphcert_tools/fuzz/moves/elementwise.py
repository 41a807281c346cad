"""Moves that work element by element."""

from typing import Any

import numpy as np
from onnx import helper

from graphcert.cases.data import mixed_signs, positive
from graphcert_tools.fuzz.draft import Draft, Term
from graphcert_tools.fuzz.moves.table import exact, floating, move, not_double, rank

_FLOAT_TYPES = ("float32", "float32", "float64", "float16")
_INTEGER_TYPES = ("int64", "int32")


@move(floating)
def relu(d: Draft, x: Term) -> Term:
    return d.move_data("Relu", x)


@move()
def sign_change(d: Draft, x: Term) -> None:
    d.move_data(d.choose(["Neg", "Neg", "Abs"]), x)


@move(floating)
def squash(d: Draft, x: Term) -> Term:
    return d.add(d.choose(["Sigmoid", "Tanh", "Sigmoid", "Tanh", "Sin", "Cos"]), x, bound=1)


@move(not_double)
def activation(d: Draft, x: Term) -> None:
    ops = ["LeakyRelu", "Elu", "HardSigmoid", "Softplus", "Softsign", "Erf", "Selu"]
    op = d.choose(ops + ["HardSwish"] * (d.graph.opset >= 14) + ["Gelu"] * (d.graph.opset >= 20))
    settings: dict[str, Any] = {}
    if op in ("LeakyRelu", "Elu", "HardSigmoid"):
        settings["alpha"] = d.choose([None, 0.3, 1 / 6, 1.5])
    if op == "Gelu":
        settings["approximate"] = d.choose(["none", "tanh"])
    x = d.tamed(x, 8) if op == "Softplus" else x  # its textbook form overflows float16
    d.add(op, x, bound=1.5 * x.bound + 1, **settings)


@move(not_double)
def prelu(d: Draft, x: Term) -> None:
    d.add("PRelu", x, d.parameter(x, d.choose([x.shape[-1:], x.shape])), bound=2 * x.bound)


@move(floating)
def gate(d: Draft, x: Term) -> None:
    inner = x
    if factor := d.choose([0, 0, 1.702, -1.0]):
        inner = d.add("Mul", x, d.scalar(x, factor), bound=2 * x.bound)
    opening = d.add("Sigmoid", inner, bound=1)
    d.add("Mul", *d.choose([(x, opening), (opening, x)]), bound=x.bound)


@move(floating)
def exponential(d: Draft, x: Term) -> None:
    x = d.tamed(x, 4)
    d.add("Exp", x, bound=float(np.exp(x.bound)))


def _above_zero(d: Draft, x: Term) -> Term:
    """At least a quarter."""
    op = d.choose(["Abs", "Relu", "Sigmoid"])
    lifted = d.add(op, x, bound=max(x.bound, 1))
    return d.add("Add", lifted, d.scalar(x, d.choose([0.25, 1.0])), bound=lifted.bound + 1)


@move(floating)
def needs_positive(d: Draft, x: Term) -> None:
    x = _above_zero(d, x)
    d.add(d.choose(["Sqrt", "Log", "Reciprocal"]), x, bound=max(4, x.bound**0.5))


@move(floating)
def power(d: Draft, x: Term) -> None:
    exponent = d.choose([2, 2, 3, 1, 0.5, -1, -0.5])
    x = d.tamed(x, 8) if exponent >= 1 else _above_zero(d, x)
    d.add("Pow", x, d.scalar(x, exponent), bound=max(4, x.bound**exponent))


@move(floating, since=12)
def clip(d: Draft, x: Term) -> None:
    low, high = d.choose([None, -1.0, 0.0, 0.5, -0.75]), d.choose([None, 0.625, 1.0, 6.0])
    d.add("Clip", x, min=low, max=high, bound=max(x.bound, 1), exact=x.exact)


def _arithmetic(d: Draft, op: str, a: Term, b: Term) -> Term:
    bound = a.bound * b.bound if op == "Mul" else a.bound + b.bound
    return d.add(op, *d.choose([(a, b), (a, b), (b, a)]), bound=bound)


@move()
def binary(d: Draft, x: Term) -> Term:
    return _arithmetic(d, d.choose(["Add", "Add", "Mul", "Mul", "Sub"]), x, d.partner(x))


@move()
def with_scalar(d: Draft, x: Term) -> None:
    """Zero and one invite an optimiser to drop the node."""
    value = d.choose([0, 1, 1, -1, 2, 0.5] if x.is_float else [0, 1, -1, 2])
    scalar = d.scalar(x, value, d.choose([0, 0, 0, 1, min(x.rank + 1, 5)]))
    _arithmetic(d, d.choose(["Add", "Mul", "Sub"]), x, scalar)


@move()
def divide(d: Draft, x: Term) -> None:
    kind = d.choose(["scalar", "tensor", "computed", "reciprocal"]) if x.is_float else "scalar"
    if kind == "scalar":
        op = "Div" if x.is_float else d.choose(["Div", "Mod"])
        d.add(op, x, d.scalar(x, d.choose([1, 2, -3, 4])), bound=max(x.bound, 4))
    elif kind == "tensor":
        divisor = d.parameter(x, x.shape[-1:], d.choose([positive, mixed_signs]))
        d.add("Div", x, divisor, bound=4 * x.bound)
    elif kind == "computed":
        d.add("Div", x, _above_zero(d, d.partner(x)), bound=4 * x.bound)
    else:
        inverse = d.add("Div", d.scalar(x, 1), _above_zero(d, x), bound=4)
        _arithmetic(d, "Mul", inverse, d.partner(inverse))


@move(floating)
def variadic(d: Draft, x: Term) -> None:
    operands = [x] + [d.partner(x, x.shape) for _ in range(d.choose([0, 1, 1, 2]))]
    op = d.choose(["Sum", "Max", "Min"] + ["Mean"] * not_double(x))
    if op in ("Max", "Min"):
        d.move_data(op, *operands)
    else:
        d.add(op, *operands, bound=sum(term.bound for term in operands))


@move()
def no_op(d: Draft, x: Term) -> None:
    op = d.choose(["Identity", "Cast"] + ["Dropout"] * x.is_float)
    d.move_data(op, x, to=helper.np_dtype_to_tensor_dtype(x.dtype) if op == "Cast" else None)


@move()
def fold_me(d: Draft, x: Term) -> None:
    """A computation on constants alone, whose result joins the graph."""
    known = d.move_data(d.choose(["Neg", "Abs", "Identity"]), d.parameter(x, x.shape))
    if d.chance(0.5):
        known = _arithmetic(d, d.choose(["Add", "Mul"]), known, d.parameter(x, x.shape[-1:]))
    _arithmetic(d, d.choose(["Add", "Mul", "Sub"]), x, d.tamed(known))


def _cast(d: Draft, x: Term, dtype: str) -> Term:
    to = np.dtype(dtype)
    lossless = x.exact and (not x.is_float or to.itemsize >= x.dtype.itemsize)
    return d.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(to), bound=x.bound, exact=lossless)


@move(differentiable=False)
def cast(d: Draft, x: Term) -> None:
    for _ in range(d.choose([1, 2, 2])):
        x = _cast(d, x, d.choose_dtype(_FLOAT_TYPES + _INTEGER_TYPES * x.exact))


@move(exact, differentiable=False)
def through_bool(d: Draft, x: Term) -> None:
    source = _cast(d, x, d.choose_dtype(_INTEGER_TYPES)) if d.chance(0.5) else x
    truth = d.emit("Cast", source, to=helper.np_dtype_to_tensor_dtype(np.dtype(bool)))
    d.add("Cast", truth, to=helper.np_dtype_to_tensor_dtype(x.dtype), bound=1, exact=True)


@move(exact, floating, differentiable=False)
def to_whole(d: Draft, x: Term) -> None:
    d.add(d.choose(["Floor", "Ceil", "Round", "Sign"]), x, bound=x.bound + 1, exact=True)


@move()
def where(d: Draft, x: Term) -> None:
    other = d.partner(x, d.choose([x.shape, x.shape[-1:], ()]))
    if x.exact and not d.training:
        against = other if other.exact and d.chance(0.5) else d.scalar(x, d.choose([0, 1]))
        tests = ["Greater", "Less", "Equal"] + ["GreaterOrEqual"] * (d.graph.opset >= 16)
        mask = d.emit(d.choose(tests), x, against)
    else:
        mask = d.constant(d.root.array(d.root.shared.fresh("mask"), bool, x.shape))
    for _ in range(d.choose([0, 0, 1, 2])):
        mask = d.emit("Not", mask)
    bound, same_bits = max(x.bound, other.bound), x.exact and other.exact
    d.add("Where", mask, *d.choose([(x, other), (other, x)]), bound=bound, exact=same_bits)


@move(floating, rank(1))
def twin_operands(d: Draft, x: Term) -> None:
    """One op on two stored operands that are equal, or differ in their last number or shape."""
    first = d.root.array(d.root.shared.fresh("twin"), x.dtype, d.choose([x.shape, x.shape[-1:]]))
    second = first.copy()
    kind = d.choose(["equal", "last", "shape"])
    if kind == "last":
        second.flat[-1] *= -1
    if kind == "shape" and first.ndim == 1 and x.shape[-2:] == first.shape * 2:
        first, second = first[None], second[:, None]
    op = d.choose(["Add", "Mul"])
    for array in (first, second):
        if d.training and not d.closed:
            ref = d.root.weight(d.root.shared.fresh("w"), x.dtype, array.shape, array)
        else:
            ref = d.constant(array)
        d.add(op, x, ref, bound=2 * x.bound + 2)
