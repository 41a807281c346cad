"""Writes a whole case: the graph, its feeds, the request and the checks."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphcert.cases.case import Case, Run
from graphcert.cases.data import default_filler
from graphcert.cases.graph_builder import GraphBuilder, Ref, Shape
from graphcert.checks.base import Check
from graphcert.checks.values import RightValues
from graphcert.interface import SGD, Array, Hint, Optimizer, Request

ALL_OFF: Mapping[str, Any] = {
    "recompute": "none",
    "recompute_form": "implicit",
    "inplace": False,
    "outline": False,
    "outline_threshold": 1.0,
    "outline_trim": True,
    "patterns": (),
    "merge_duplicates": False,
    "fuse": False,
    "merge_updates": "none",
    "pipeline": False,
}


class CaseBuilder(GraphBuilder):
    """Data depends only on `seed` and on each tensor's name, so variants share expected values.

    `values` is a filler from `graphcert.cases.data`, or the numbers themselves.
    """

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.seed = seed
        self.request = Request()
        self.checks: list[Check] = []
        self.weights: list[Ref] = []
        self.settled = ""
        self.compare_values = True
        """Turn off for a case that is refused, never runs, or has only properties to check."""
        self._feeds: dict[Ref, Any] = {}
        self._runs: list[dict[str, Any]] = []

    def input(self, name: str, dtype: Any, shape: Shape, values: Any = None) -> Ref:
        """A fed input. A filler gives new numbers for each run and micro-batch."""
        ref = self.parameter(name, dtype, shape)
        self._feeds[ref] = values
        return ref

    def array(self, name: str, dtype: Any, shape: Any, values: Any = None) -> Array:
        dtype, shape = np.dtype(dtype), tuple(shape)
        if values is None:
            values = default_filler(dtype)
        if callable(values):
            values = values(np.random.default_rng([self.seed, zlib.crc32(name.encode())]), shape)
        return np.broadcast_to(values, shape).astype(dtype, order="C")

    def filled(self, name: str, dtype: Any, shape: Shape, values: Any = None) -> Ref:
        """A constant of drawn numbers."""
        return self.const(self.array(name, dtype, shape, values), name=name)

    def weight(self, name: str, dtype: Any, shape: Shape, values: Any = None) -> Ref:
        """An initializer that `train` trains."""
        self.weights.append(self.filled(name, dtype, shape, values))
        return self.weights[-1]

    def ask(self, **fields: Any) -> None:
        """Set fields of the request."""
        self.request = self.request.replace(**fields)

    def pin(self, **switches: Any) -> None:
        """Turn every switch off but these, so that no backend's default can alter the case."""
        self.ask(**{**ALL_OFF, **switches})

    def hint(self, node: str, **fields: Any) -> None:
        """Advise on a node, given by its name or by one of its results."""
        name = node.node if isinstance(node, Ref) else node
        hint = self.request.hints.get(name, Hint()).replace(**fields)
        self.ask(hints={**self.request.hints, name: hint})

    def anchor(self, *names: str) -> None:
        """Ask for these in place of the graph's outputs."""
        self.ask(anchors=(*(self.request.anchors or ()), *map(str, names)))

    def train(self, loss: Ref, optimizer: Optimizer | None = None) -> None:
        """Train every weight made so far. The loss becomes a graph output, but not an anchor."""
        if loss not in self.outputs:
            self.output(loss)
        trainable = tuple(map(str, self.weights))
        self.ask(loss=str(loss), optimizer=optimizer or SGD(lr=0.01), trainable=trainable)

    def run(
        self,
        feeds: Mapping[str, Any] | None = None,
        sizes: Mapping[str, int] | None = None,
        optimizer: Optimizer | None = None,
    ) -> None:
        """Add a run, where the default single one will not do. `sizes` binds symbolic axes."""
        self._runs.append({"given": feeds or {}, "sizes": sizes or {}, "optimizer": optimizer})

    def check(self, *checks: Check) -> None:
        self.checks.extend(checks)

    def case(self, case_id: str, rule: str = "VAL-1", summary: str = "") -> Case:
        """`rule` is the one that a wrong value breaks."""
        runs = [self._run(index, **run) for index, run in enumerate(self._runs or [{}])]
        if self.request.stop_after is not None:
            runs = []
        values = [RightValues(rule)] if self.compare_values and runs else []
        checks = (*values, *self.checks)
        return Case(case_id, self.model(), self.request, runs, checks, summary, self.settled)

    def _run(
        self,
        index: int,
        given: Mapping[str, Any] | None = None,
        sizes: Mapping[str, int] | None = None,
        optimizer: Optimizer | None = None,
    ) -> Run:
        feeds = {}
        for ref, values in self._feeds.items():
            if given and ref in given:
                feeds[str(ref)] = np.asarray(given[ref], ref.dtype)
                continue
            shape = [(sizes or {}).get(size, size) for size in ref.shape]
            shape = [*self.request.leading_shape, *self.request.input_shapes.get(ref, shape)]
            feeds[str(ref)] = self.array(f"{ref}/{index}", ref.dtype, shape, values)
        return Run(feeds, optimizer)
