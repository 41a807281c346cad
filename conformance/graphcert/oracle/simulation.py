"""Plays all the runs of a case once, in float64: batches, accumulation, updates and anchors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from graphcert.cases.case import Case, Run
from graphcert.cases.data import is_float
from graphcert.interface import Array, Optimizer, Request, Unsupported
from graphcert.interface.request import GRADIENT_PREFIX, gradient_of
from graphcert.models import all_nodes, running_statistics
from graphcert.oracle.borrowed import enter
from graphcert.oracle.interpreter import Block, Context, Scope, stack
from graphcert.oracle.real import STEP, Real, gradients
from graphcert.oracle.rounding import Sample
from graphcert.oracle.training import Trained

Masks = Sequence[Mapping[str, Array]]
"""For each micro-batch of each run in turn."""


@dataclass
class Played:
    """For each run, its anchors and then its weights; for each micro-batch, its forward values."""

    anchors: list[dict[str, Any]] = field(default_factory=list)
    weights: list[dict[str, Real]] = field(default_factory=list)
    forward: list[dict[str, Any]] = field(default_factory=list)


def micro_batches(request: Request, run: Run) -> Iterator[dict[str, Any]]:
    for index in np.ndindex(request.leading_shape):
        yield {name: feed[(*index, ...)] if index else feed for name, feed in run.feeds.items()}


class Simulation:
    def __init__(self, case: Case, masks: Masks = ()) -> None:
        self._case, self._request, self._masks = case, case.request, masks
        self._block = Block(case.model, case.model.graph)
        training = self._request.optimizer is not None
        self._statistics = running_statistics(case.model) if training else {}
        self._trainable = self._chosen_weights() if training else []
        self._anchored_gradients = [
            name.removeprefix(GRADIENT_PREFIX)
            for name in case.anchors
            if name.startswith(GRADIENT_PREFIX)
        ]
        self._branches = any(node.op_type in ("If", "Loop") for node in all_nodes(case.model))
        self._watched = list(dict.fromkeys(self._trainable + self._anchored_gradients))
        made = {name for node in case.model.graph.node for name in node.output}
        asked = dict.fromkeys([*case.anchors, self._request.loss or ""])
        self.forward_names = [name for name in asked if name and name in made]

    def play(self, sample: Sample) -> Played:
        request, played, optimizer = self._request, Played(), self._request.optimizer
        names = [*self._trainable, *self._statistics]
        weights = {name: enter(self._block.constants[name], sample) for name in names}
        memory = {name: Trained(weights[name].rounding) for name in self._trainable}
        for run in self._case.runs:
            optimizer = run.optimizer or optimizer
            seen: list[dict[str, Any]] = []
            found: list[dict[str, Real]] = []
            for feeds in micro_batches(request, run):
                scope = self._forward(
                    sample, weights | self._fed(feeds, sample), len(played.forward)
                )
                found.append(self._backward(scope, optimizer.loss_scale if optimizer else 1.0))
                played.forward.append({name: _loose(scope[name]) for name in self.forward_names})
                seen.append({name: _loose(scope[name]) for name in self._case.anchors})
                weights |= {old: _loose(scope[new]) for old, new in self._statistics.items()}
                if optimizer is not None and len(found) == request.accumulation:
                    self._update(weights, memory, found, optimizer)
                    for anchors in seen[-len(found) :]:
                        anchors |= {name: weights[name] for name in anchors.keys() & weights.keys()}
                    found = []
            played.anchors.append({name: self._returned(name, seen) for name in self._case.anchors})
            played.weights.append(dict(weights))
        return played

    def gradient_doubt(self) -> str:
        """Compares the chained slopes with central differences of the whole model."""
        if not self._watched or not self._case.runs:
            return ""
        sample = Sample(smooth=True)
        feeds = self._fed(next(micro_batches(self._request, self._case.runs[0])), sample)
        scope = self._forward(sample, dict(feeds), 0)
        found, loss = self._backward(scope, 1.0), scope[self._request.loss or ""].data.sum()
        rng = np.random.default_rng(0)
        directions = {
            name: rng.standard_normal(scope[name].shape)
            * np.minimum(1, abs(scope[name].data) + 0.01)
            for name in found
            if name in feeds or name in self._block.constants
        }
        terms = [found[name].data * direction for name, direction in directions.items()]

        def slope(step: float) -> float:
            moved = {name: scope[name] + step * along for name, along in directions.items()}
            return (
                float(
                    self._forward(sample, feeds | moved, 0)[self._request.loss or ""].data.sum()
                    - loss
                )
                / step
            )

        left, right = slope(-STEP), slope(STEP)
        chained, size = sum(t.sum() for t in terms), sum(np.abs(t).sum() for t in terms)
        allowed = 1e-4 * size + abs(right - left) + 1e-7 * (1 + abs(loss))
        if abs((left + right) / 2 - chained) > allowed:
            return f"the loss has slopes {left:.6g} and {right:.6g}, but gradient {chained:.6g}"
        return ""

    def _chosen_weights(self) -> list[str]:
        if (trainable := self._request.trainable) is None:
            raise Unsupported("the request leaves the choice of weights to the backend")

        def among(name: str, globs: Sequence[str]) -> bool:
            return name in globs or any(fnmatchcase(name, glob) for glob in globs)

        return [
            name
            for name, array in self._block.constants.items()
            if is_float(array.dtype) and name not in self._statistics
            if among(name, trainable) and not among(name, self._request.freeze)
        ]

    def _fed(self, feeds: Mapping[str, Any], sample: Sample) -> dict[str, Any]:
        return {name: enter(feed, sample) for name, feed in feeds.items()}

    def _forward(self, sample: Sample, scope: dict[str, Any], number: int) -> Scope:
        context = Context(sample, self._masks[number] if self._masks else {})
        return self._block.evaluate(context, scope, set(self._watched))

    def _backward(self, scope: Scope, seed: float) -> dict[str, Real]:
        """The gradients of the watched values that the loss uses. It adds anchors to `scope`."""
        if not self._watched:
            return {}
        values = [scope[name] for name in self._watched]
        totals = gradients(scope[self._request.loss or ""], seed, values)
        found = {}
        for name, value, total in zip(self._watched, values, totals, strict=True):
            gradient = Real(
                np.zeros(value.shape) if total is None else total, value.rounding.backward
            )
            gradient.computed = True
            scope[gradient_of(name)] = gradient
            # A weight in a branch not taken has no gradient in some frameworks, and zero in others.
            if total is not None or (self._branches and value.rounding.sample.side > 0):
                found[name] = gradient
        return found

    def _update(
        self,
        weights: dict[str, Real],
        memory: dict[str, Trained],
        found: list[dict[str, Real]],
        optimizer: Optimizer,
    ) -> None:
        mean = self._request.accumulation_reduction == "mean"
        divisor = optimizer.loss_scale * (len(found) if mean else 1)
        for name in self._trainable:
            if parts := [gradients[name] for gradients in found if name in gradients]:
                weight, total = weights[name], reduce(add, parts).data / divisor
                change = memory[name].change(weight.data, total, optimizer.for_weight(name))
                weights[name] = weight.derive(weight.rounding.store(weight.data + change))

    def _returned(self, name: str, seen: list[dict[str, Any]]) -> Any:
        request, values = self._request, [anchors[name] for anchors in seen]
        kind = request.returns.get(name, "all")
        if kind == "final" or not request.leading_shape:
            return values[-1]
        if kind == "sum":
            return reduce(add, values)
        every, size = 1 if isinstance(kind, str) else kind, request.accumulation
        kept = [value for at, value in enumerate(values) if (at // size + 1) % every == 0]
        leading = [len(kept) // size] * (request.batches_per_step > 1) + [size] * (size > 1)
        return stack(kept, 0).reshape(*leading, *kept[0].shape)


def _loose(value: Any) -> Any:
    """The value without the record of how it was made, which would keep every tensor alive."""
    if not isinstance(value, Real) or not value.watched:
        return value
    result = Real(value.data, value.rounding)
    result.computed = value.computed
    return result
