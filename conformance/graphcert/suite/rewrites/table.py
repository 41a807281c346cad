"""Turns a pattern of a few lines into a family of cases.

Besides the near misses that a pattern states, it gets those that `edits` and `SETTINGS` derive.
Which of them give a valid model with one right answer is recorded in derived.toml, so that listing
the cases builds nothing. `python -m graphcert_tools.suite_data near-misses` writes that file.
"""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import resources
from inspect import getdoc
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.case import Case
from graphcert.cases.data import default_filler
from graphcert.cases.graph_builder import DEFAULT_OPSET, Ref, tensor_type
from graphcert.cases.registry import register
from graphcert.suite._sketch import Sketch, several
from graphcert.suite.rewrites.edits import EDITS, Edit, Recorder

DERIVED = resources.files("graphcert.suite.rewrites") / "derived.toml"
_OWN_FIELDS = ("shape", "dtype", "values", "opset", "sizes_known")
_RULES = {"dtype": "REW-3", "opset": "REW-4", "sizes_known": "REW-9"}
SIZES = ({"n": 2, "m": 3}, {"n": 3, "m": 1})  # the runs of a pattern with symbolic axes


@dataclass(frozen=True)
class Pattern:
    """`write(s, x, **arguments)` adds the nodes, for an input `x` as the other fields describe."""

    name: str
    write: Callable[..., Any]
    shape: tuple[Any, ...]
    dtype: str = "float32"
    values: Any = None
    opset: int = DEFAULT_OPSET
    sizes_known: bool = True
    """Whether the model states the sizes of its inputs and outputs."""
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def but(self, **changes: Any) -> "Pattern":
        own = {key: changes.pop(key) for key in _OWN_FIELDS if key in changes}
        return replace(self, arguments={**self.arguments, **changes}, **own)

    def add(self, s: Sketch, before: bool = False, after: bool = False) -> list[Ref]:
        """Write one copy, perhaps between Negs: rewrites treat the edge of a graph apart."""
        if before and _can_negate(np.dtype(self.dtype)):
            fill = default_filler(s.dtype) if self.values is None else self.values
            negated = (lambda *draw: -fill(*draw)) if callable(fill) else -np.asarray(fill)
            x = s.Neg(s.fed(*self.shape, values=negated))
        else:
            x = s.fed(*self.shape, values=self.values)
        results = several(self.write(s, x, **self.arguments))
        return [s.scope.Neg(y) if after and _can_negate(y.dtype) else y for y in results]


PATTERNS: dict[str, Pattern] = {}


def _can_negate(dtype: np.dtype[Any]) -> bool:
    return dtype.name in ("float32", "float64", "float16", "int32", "int64")


def _sizeless(ref: Ref) -> Ref:
    return Ref(ref, tensor_type(ref.dtype, [None] * len(ref.shape)))


def _case(pattern: Pattern, variant: str, rule: str, write: Callable[..., None], note: str) -> Case:
    g = CaseBuilder()
    g.opset = pattern.opset
    write(g, pattern)
    if any(isinstance(size, str) for ref in g.inputs for size in ref.shape):
        for sizes in SIZES:
            g.run(sizes=sizes)
    g.outputs = list(dict.fromkeys(g.outputs))
    if not pattern.sizes_known:
        g.inputs, g.outputs = list(map(_sizeless, g.inputs)), list(map(_sizeless, g.outputs))
    summary = " ".join(f"{getdoc(pattern.write)} {note}".split())
    return g.case(f"rewrites/{pattern.name}/{variant}", rule, summary)


def _plain(g: CaseBuilder, pattern: Pattern) -> None:
    for inside in (False, True):
        g.output(*pattern.add(Sketch(g, pattern.dtype), before=inside, after=inside))


def _once(g: CaseBuilder, pattern: Pattern) -> None:
    g.output(*pattern.add(Sketch(g, pattern.dtype), after=True))


def _in_branches(g: CaseBuilder, pattern: Pattern) -> None:
    """One branch of an If holds the pattern, whose constants are outside. The other reads, by
    name alone, every inner value of a copy that stands outside."""
    outside = Recorder(g, pattern.dtype)
    g.output(*pattern.add(outside, after=True))
    then, otherwise = g.subgraph(), g.subgraph()
    inside = Recorder(g, pattern.dtype, then)
    pattern.add(inside)
    g.initializers += then.initializers
    then.initializers = []
    # The branches must agree in their results' types. Only the last is the pattern's own.
    then.output(*map(then.Identity, [*outside.made[:-1], inside.made[-1]]))
    otherwise.output(*map(otherwise.Identity, outside.made))
    taken = g.input("taken", "bool", [], True)
    g.output(*several(g.If(taken, then_branch=then, else_branch=otherwise, out=len(then.outputs))))


def _shared_constants(g: CaseBuilder, pattern: Pattern) -> None:
    """Two copies of the pattern share their constants, and each constant has one more reader."""
    _once(g, pattern)
    constants = list(g.initializers)
    _once(g, pattern)
    first = {
        new.name: old.name
        for old, new in zip(constants, g.initializers[len(constants) :], strict=True)
    }
    for node in g.nodes:
        node.input[:] = [first.get(name, name) for name in node.input]
    g.initializers = constants
    for tensor in constants:
        if tensor.data_type == tensor.FLOAT:
            constant = Ref(tensor.name, tensor_type("float32", tensor.dims))
            g.output(g.Sub(constant, Sketch(g).fed()))


@dataclass(frozen=True)
class Setting:
    """Another place for the whole of a pattern."""

    rule: str
    write: Callable[..., None] = _once
    changes: Mapping[str, Any] = field(default_factory=dict)


SETTINGS = {
    "float64": Setting("REW-3", changes={"dtype": "float64"}),
    "float16": Setting("REW-3", changes={"dtype": "float16"}),
    "opset11": Setting("REW-4", changes={"opset": 11}),
    "shared": Setting("REW-7", _shared_constants),
    "in-branch": Setting("REW-8", _in_branches),
    "symbolic": Setting("REW-9", changes={"sizes_known": False}),
}


def _edited(edit: type[Edit], sites: Sequence[int], g: CaseBuilder, pattern: Pattern) -> None:
    for site in sites:
        s = edit(g, pattern.dtype, site)
        g.output(*pattern.add(s, before=edit.between_neighbours, after=True))


def count_sites(pattern: Pattern, edit_name: str) -> int:
    g, edit = CaseBuilder(), EDITS[edit_name]
    g.opset = pattern.opset
    pattern.add(s := edit(g, pattern.dtype, None), before=edit.between_neighbours)
    return s.sites


def derived_case(pattern: Pattern, variant: str, sites: Sequence[int] = ()) -> Case:
    """`variant` names a setting, or an edit that makes one copy of the pattern for each site."""
    if edit := EDITS.get(variant):
        return _case(pattern, variant, edit.rule, partial(_edited, edit, sites), getdoc(edit) or "")
    setting = SETTINGS[variant]
    note = getdoc(setting.write) or f"Variant: {variant}."
    return _case(pattern.but(**setting.changes), variant, setting.rule, setting.write, note)


@cache
def derived() -> Mapping[str, Mapping[str, Sequence[int]]]:
    return tomllib.loads(DERIVED.read_text(encoding="utf-8"))


def miss(**changes: Any) -> Mapping[str, Any]:
    """A near miss: other values for fields of `Pattern`, or for the arguments of `write`."""
    return changes


def pattern(
    shape: tuple[Any, ...], base: Mapping[str, Any] | None = None, /, **misses: Mapping[str, Any]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a pattern, on an input of `shape`. Its docstring names the rewrite that it invites.

    `base` sets fields and arguments for the true pattern, and each near miss starts from those.
    """

    def decorate(write: Callable[..., Any]) -> Callable[..., Any]:
        name = write.__name__.replace("_", "-")
        true = PATTERNS[name] = Pattern(name, write, shape).but(**(base or {}))
        builds = [("plain", partial(_case, true, "plain", "REW-1", _plain, ""))]
        for key, changes in misses.items():
            label = key.replace("_", "-")
            rule = next((rule for own, rule in _RULES.items() if own in changes), "REW-2")
            note = f"Near miss: {key.replace('_', ' ')}."
            builds.append((label, partial(_case, true.but(**changes), label, rule, _once, note)))
        for variant, sites in derived().get(name, {}).items():
            builds.append((variant, partial(derived_case, true, variant, sites)))
        for variant, build in builds:
            register(f"rewrites/{name}/{variant}", build)
        return write

    return decorate
