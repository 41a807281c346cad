"""Turns a recipe into a case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.case import Case
from graphcert.cases.graph_builder import Ref, Shared, tensor_type
from graphcert.interface import Capability, Description, gradient_of
from graphcert.interface.models import names_read
from graphcert_tools.fuzz.corpus import deal
from graphcert_tools.fuzz.draft import Draft, Move, Term
from graphcert_tools.fuzz.moves import MOVES
from graphcert_tools.fuzz.planting import plant, seedling_of
from graphcert_tools.fuzz.recipes import Recipe
from graphcert_tools.fuzz.requests import (
    draw_batching,
    draw_optimizer,
    draw_switches,
    with_other_switches,
    with_other_values,
)
from graphcert_tools.universal_checks import value_checks, with_universal_checks

# Square shapes turn a loud shape error into a silent wrong answer, so both kinds are here.
_SHAPES = (
    *((3, 3), (4, 4), (2, 3), (3, 4), (1, 4), (3, 1), (6,), (4,), (1,), ()),
    *((2, 3, 4), (3, 3, 3), (1, 4, 4), (2, 1, 3), (2, 2, 2)),
    *((1, 2, 4, 4), (2, 3, 3, 4), (1, 3, 3, 3), (2, 2, 2, 2), (1, 4, 3, 1)),
)
_ALWAYS = ("binary",)  # joins branches, so that fan-out has consequences
_WORTH_RECOMPUTING = ("matmul", "batch_norm", "layer_norm", "squash")


@dataclass(frozen=True)
class Specimen:
    case: Case
    planted: Case | None = None
    """The case of the suite that it started from."""


class _OwnNames(Shared):
    """Names that cannot clash with those of a planted case."""

    def fresh(self, stem: str) -> str:
        return super().fresh(f"{stem}_f")


def generate(recipe: Recipe, backend: Description) -> Specimen:
    rng = Random(f"{recipe.seed}/{recipe.index}")
    case_id = f"fuzz/seed{recipe.seed}/{recipe.index}"
    dealt = None if recipe.turn is None else deal(recipe.seed, recipe.turn, backend)
    seedling = seedling_of(dealt) if dealt else None
    if dealt and not seedling and (checks := value_checks(dealt, backend)):
        request = with_other_switches(dealt.request, rng, backend)
        case = Case(case_id, dealt.model, request, dealt.runs, checks)
        return Specimen(with_universal_checks(case, backend), dealt)
    recipe = replace(recipe, training=recipe.training and not seedling)
    g = CaseBuilder(seed=rng.getrandbits(32))
    g.shared = _OwnNames(opset=seedling.opset if seedling else recipe.opset)
    d = Draft(g, g, rng, _moves(recipe, g.opset), recipe.training, backend.dtypes)
    kept = list(plant(d, seedling)) if seedling else []
    if not d.pool:
        _start(d, recipe)
    if recipe.training:
        d.add("Mul", d.pool[0], d.parameter(d.pool[0], d.pool[0].shape[-1:]), bound=4)
    d.grow(max(2, recipe.nodes - len(g.nodes)))
    if not g.nodes:
        d.move_data("Neg", d.pool[0])
    _choose_results(d, kept, backend)
    draw_batching(g, rng, backend)
    draw_switches(g, rng, backend)
    _add_runs(d, backend)
    case = g.case(case_id)
    if seedling is None and rng.random() < 0.2:
        case = _with_symbolic_sizes(case, rng)
    return Specimen(with_universal_checks(case, backend), seedling.case if seedling else None)


def _moves(recipe: Recipe, opset: int) -> list[Move]:
    always = _ALWAYS + (_WORTH_RECOMPUTING[recipe.index % 4],) * recipe.training
    chosen = [MOVES[name] for name in (*recipe.moves, *always)]
    return [m for m in chosen if m.since <= opset and (m.differentiable or not recipe.training)]


def _start(d: Draft, recipe: Recipe) -> None:
    """Of a few shapes, feed the one that the most moves can start from."""
    dtype = "float32" if recipe.training and recipe.dtype != "float64" else recipe.dtype
    probe = Ref("", tensor_type(dtype, ()))

    def fit(shape: tuple[int, ...]) -> int:
        return sum(move.accepts(Term(probe, np.dtype(dtype), shape, 1, True)) for move in d.moves)

    d.feed(dtype, max(d.rng.sample(_SHAPES, 3), key=fit))


def _choose_results(d: Draft, kept: Sequence[Ref], backend: Description) -> None:
    g = d.root
    made = {name for node in g.nodes for name in node.output}
    read = {name for node in g.nodes for name in names_read(node)}
    terms = list({term.ref: term for term in d.pool if term.ref in made}.values())
    ends = [term for term in terms if term.ref not in read and term.ref not in kept]
    inner = [term.ref for term in terms if term.ref in read and d.chance(0.08)]
    if d.training:
        _add_loss(d, [term for term in ends if term.is_float] or terms[-1:])
    else:
        g.output(*kept, *(term.ref for term in ends if d.chance(0.95)))  # a few stay dead
        if not g.outputs:
            g.output(terms[-1].ref)
    inner = [ref for ref in inner if ref not in g.outputs]
    if Capability.ANCHORS in backend.capabilities and (d.training or d.chance(0.5)):
        trained = list(g.request.trainable or ())
        gradients = [gradient_of(name) for name in trained if d.chance(0.3)]
        g.anchor(*g.outputs, *inner, *gradients, *(name for name in trained if d.chance(0.1)))
    else:
        g.output(*inner)


def _add_loss(d: Draft, ends: Sequence[Term]) -> None:
    """Unequal factors, so that a gradient that lands in the wrong place shows."""
    g, loss = d.root, None
    for end in ends[-3:]:
        end = d.tamed(end, 100)
        factors = g.filled(g.shared.fresh("factors"), end.dtype, end.shape)
        part = d.emit("ReduceMean", g.op("Mul", end.ref, factors), keepdims=0)
        loss = part if loss is None else g.op("Add", loss, part)
    assert loss is not None
    reached = {str(loss)}
    for node in reversed(g.nodes):
        if reached.intersection(node.output) and node.op_type != "Shape":
            reached.update(names_read(node))
    g.weights = [weight for weight in g.weights if weight in reached]
    if d.chance(0.25):  # so that an op owes a gradient to only some of its operands
        g.weights = [weight for weight in g.weights if d.chance(0.5)] or g.weights[-1:]
    if g.weights:
        g.train(loss, draw_optimizer(d.rng, [str(weight) for weight in g.weights]))
    else:
        g.output(loss)


def _add_runs(d: Draft, backend: Description) -> None:
    optimizer = d.root.request.optimizer
    d.root.run()
    if d.chance(0.5 if optimizer else 0.15):
        change = Capability.SET_OPTIMIZER in backend.capabilities and d.chance(0.5)
        weights = d.root.request.trainable or ()
        changed = with_other_values(optimizer, d.rng, weights) if optimizer and change else None
        d.root.run(optimizer=changed)


def _with_symbolic_sizes(case: Case, rng: Random) -> Case:
    """Hide some of the sizes. Passes take other paths when they cannot know them."""
    graph, shapes = case.model.graph, {}
    for value in graph.input:
        dims = value.type.tensor_type.shape.dim
        shapes[value.name] = tuple(dim.dim_value for dim in dims)
        for dim in dims:
            if rng.random() < 0.5:
                dim.dim_param = f"n{dim.dim_value}"
    for value in graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    if rng.random() < 0.5:
        return case
    return replace(case, request=case.request.replace(input_shapes=shapes))
