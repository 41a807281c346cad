"""Nodes that do nothing, in each place where taking them out needs care."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.suite._sketch import END, Sketch, type_code

NO_OPS = {
    "identity": "Identity",
    "dropout": "Dropout",
    "cast": ("Cast", {"to": type_code("float32")}),
    "reshape": ("Reshape", [3, 3]),
    "expand": ("Expand", [3, 3]),
    "slice": ("Slice", [0], [END], [0]),
    "transpose": ("Transpose", {"perm": [0, 1]}),
    "add_zero": ("Add", 0.0),
    "concat": ("Concat", {"axis": 0}),
}


def _read_in_branch(s: Sketch, x: Ref, no_op: Any) -> list[Ref]:
    y = s.chain(s.Neg(x), no_op)
    then, otherwise = s.g.subgraph(), s.g.subgraph()
    then.output(then.Abs(y))
    otherwise.output(otherwise.Identity(y))
    return [s.If(s.fed(dtype="bool", values=False), then_branch=then, else_branch=otherwise)]


def _whole_branch(s: Sketch, x: Ref, no_op: Any) -> list[Ref]:
    branches = {"then_branch": s.g.subgraph(), "else_branch": s.g.subgraph()}
    for branch, outer in zip(branches.values(), (s.Neg(x), x), strict=True):
        branch.output(Sketch(s.g, scope=branch).chain(outer, no_op))
    return [s.If(s.fed(dtype="bool", values=True), **branches)]


PLACES: dict[str, Callable[[Sketch, Ref, Any], list[Ref]]] = {
    "input_to_output": lambda s, x, no_op: [s.chain(x, no_op)],
    "constant_to_output": lambda s, x, no_op: [s.chain(s.w(3, 3), no_op), s.Neg(x)],
    "output_to_output": lambda s, x, no_op: [y := s.Neg(x), s.chain(y, no_op)],
    "two_outputs": lambda s, x, no_op: [s.chain(y := s.Neg(x), no_op), s.chain(y, no_op)],
    "read_twice": lambda s, x, no_op: [s.Sub(s.Mul(y := s.chain(x, no_op, no_op), y), y)],
    "second_result": lambda s, x, no_op: [
        s.chain(s.Split(s.Tile(s.Add(x, s.w(3)), [1, 2]), axis=1, num_outputs=2, out=2)[1], no_op)
    ],
    "read_in_branch": _read_in_branch,
    "whole_branch": _whole_branch,
}


@case("rewrites/remove", "REW-10", no_op=NO_OPS, place=PLACES)
def remove(g: CaseBuilder, no_op: Any, place: Callable[..., list[Ref]]) -> None:
    """When a node goes, each reader and each output name must still be served."""
    s = Sketch(g)
    g.output(*place(s, s.fed(3, 3), no_op))


NEIGHBOURS: dict[str, Callable[[Sketch, Ref], Any]] = {
    "times_folded_one": lambda s, y: s.Mul(s.Div(1.0, 1.0), y),
    "times_inverse": lambda s, y: s.Mul(y, s.Div(1.0, s.fed(3, 3))),
    "as_bias": lambda s, y: s.Add(s.MatMul(s.fed(3, 3), s.w(3, 3)), y),
    "under_not_where": lambda s, y: s.Where(s.Not(s.fed(3, dtype="bool")), y, s.fed(3)),
    "as_gemm_term": lambda s, y: s.Sum(s.Gemm(s.Transpose(s.fed(3, 3)), s.w(3, 3)), y),
}


@case(
    "rewrites/remove-and-fuse",
    "REW-10",
    no_op=["identity", "dropout", "cast", "add_zero"],
    neighbour=NEIGHBOURS,
)
def remove_and_fuse(g: CaseBuilder, no_op: str, neighbour: Callable[[Sketch, Ref], Any]) -> None:
    """One rewrite takes away a value that another, in the same round, has just rewired."""
    s = Sketch(g)
    for source in (s.fed(3, 3), s.Neg(s.fed(3, 3))):
        g.output(neighbour(s, s.chain(source, NO_OPS[no_op])))


@case(
    "rewrites/dropout-mask",
    "REW-10",
    mode=["default", "off", "zero_ratio", "fed_off"],
    read=["mask", "both"],
)
def dropout_mask(g: CaseBuilder, mode: str, read: str) -> None:
    """A Dropout that drops nothing still has a mask, which is all true."""
    s = Sketch(g)
    operands: dict[str, Callable[[], list[Any]]] = {
        "default": list,
        "off": lambda: [0.5, False],
        "zero_ratio": lambda: [0.0, True],
        "fed_off": lambda: [0.5, s.fed(dtype="bool", values=False)],
    }
    y, mask = s.Dropout(s.Neg(s.fed(3, 4)), *operands[mode](), out=2)
    g.output(s.Where(mask, y if read == "both" else s.fed(4), 7.0))


@case(
    "rewrites/unread-result",
    "REW-10",
    op=["Split", "TopK", "MaxPool", "LayerNormalization"],
    kept=[0, 1],
)
def unread_result(g: CaseBuilder, op: str, kept: int) -> None:
    """A node with one unread result is not dead, and its other results keep their places."""
    s = Sketch(g)
    rest: dict[str, tuple[Any, ...]] = {
        "Split": ([1, 3], {"axis": -1, "out": 2}),
        "TopK": ([2], {"out": 2}),
        "MaxPool": ({"kernel_shape": [2], "out": 2},),
        "LayerNormalization": (np.ones(4, "float32"), {"out": 3}),
    }
    g.output(s.Neg(s.chain(s.fed(1, 2, 4), (op, *rest[op]))[kept]))


@case(
    "rewrites/dead-code", "REW-10", form=["unread_input", "input_is_output", "constant_is_output"]
)
def dead_code(g: CaseBuilder, form: str) -> None:
    """Pruning keeps the model's inputs and outputs, even those that no live node touches."""
    s = Sketch(g)
    x, idle, constant = s.fed(3), s.fed(3), s.w(3)
    s.Add(s.Exp(idle), constant)
    g.output(s.Neg(x), *{"input_is_output": [idle], "constant_is_output": [constant]}.get(form, []))
