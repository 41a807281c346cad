"""Runs the plan: one arena, real views, real overwrites. A wrong plan gives wrong numbers."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphcert.interface import Array, GraphcertError
from graphcert_ref.ir import Module
from graphcert_ref.ir.graph import ITERATION, MICRO_BATCH, UPDATES
from graphcert_ref.ops.definition import Trait
from graphcert_ref.ops.foreign import put
from graphcert_ref.runtime.anchors import Collector
from graphcert_ref.runtime.engine import Engine
from graphcert_ref.runtime.frame import Frame, Stretch, Trace


class Stage(NamedTuple):
    """Without pipelining, a micro-batch is one stage."""

    stretches: list[Stretch]
    anchors: list[Collector]


class Executor:
    def __init__(self, module: Module, engine: Engine, arena: Array) -> None:
        graph, self._request = module.main, module.request
        self.trace = Trace()
        self._frame = frame = Frame(graph, arena, engine, self.trace)
        repeated = (node for node in graph.nodes if not node.once_per_batch)
        groups = itertools.groupby(repeated, lambda node: node.stage if module.pipelined else None)
        stages = {number: Stage(frame.bind(nodes), []) for number, nodes in groups}
        self._stages = list(stages.values()) or [Stage([], [])]
        self._closing = Stage(frame.bind(node for node in graph.nodes if node.once_per_batch), [])
        self._accumulators = [
            value.data
            for value in graph.values()
            if value.kind == "accumulator" and value.data is not None
        ]
        self._spares = [(array, np.empty_like(array)) for array in _changed_early(module)]
        self._anchors = []
        for name, value, array in zip(module.anchors, graph.outputs, frame.outputs, strict=True):
            stage = self._closing if value.kind == "weight" else self._stages[0]
            if module.pipelined and value.producer and stage is not self._closing:
                stage = stages[value.producer.stage]
            self._anchors.append(Collector(name, array, module.request))
            stage.anchors.append(self._anchors[-1])

    def run(self, feeds: Sequence[Any]) -> dict[str, Any]:
        """One step, on feeds in the order of the graph's inputs."""
        request, clock = self._request, self._frame.clock
        total = request.batches_per_step * request.accumulation
        # The pipeline drains before each update, so no micro-batch sees stale weights.
        in_flight = total if request.optimizer is None else request.accumulation
        clock[ITERATION] = 0  # in case the last step was interrupted inside a loop
        self.trace.entries.clear()
        self.trace.first_micro_batch = first = int(clock[MICRO_BATCH])
        for anchor in self._anchors:
            anchor.clear()
        with np.errstate(all="ignore"):
            for start in range(0, total, in_flight):
                for array, spare in self._spares:
                    spare[...] = array
                try:
                    self._run_batch(range(start, start + in_flight), feeds, first)
                except GraphcertError:
                    for array, spare in self._spares:
                        array[...] = spare
                    clock[MICRO_BATCH], clock[ITERATION] = first + start, 0
                    raise
        clock[MICRO_BATCH] = first + total
        return {anchor.name: anchor.result() for anchor in self._anchors}

    def _run_batch(self, micro_batches: range, feeds: Sequence[Any], first: int) -> None:
        frame, clock = self._frame, self._frame.clock
        for accumulator in self._accumulators:
            accumulator[...] = 0
        for tick in range(len(micro_batches) + len(self._stages) - 1):
            for position in reversed(range(len(self._stages))):
                if 0 <= tick - position < len(micro_batches):
                    micro_batch, stage = micro_batches[tick - position], self._stages[position]
                    clock[MICRO_BATCH] = first + micro_batch
                    if position == 0:
                        self._feed(feeds, micro_batch)
                    frame.run(stage.stretches)
                    for anchor in stage.anchors:
                        anchor.collect(micro_batch)
        frame.run(self._closing.stretches)
        for anchor, micro_batch in itertools.product(self._closing.anchors, micro_batches):
            anchor.collect(micro_batch)
        clock[UPDATES] += self._request.optimizer is not None

    def _feed(self, feeds: Sequence[Any], micro_batch: int) -> None:
        leading = self._request.leading_shape
        index = (*np.unravel_index(micro_batch, leading), ...) if leading else None
        for array, feed in zip(self._frame.inputs, feeds, strict=True):
            put(array, feed if index is None else feed[index])


def _changed_early(module: Module) -> list[Array]:
    """The weights and state that a batch changes while a kernel may still refuse its data.

    Most updates wait for the loss, and so for every check. Running statistics do not, nor do the
    weights of one head while another's labels are still to be read.
    """
    nodes = module.main.nodes
    checks = [
        at
        for at, node in enumerate(nodes)
        if node.role == "forward" and Trait.CHECKS_DATA in node.op.traits
    ]
    if not checks:
        return []
    early = nodes[: checks[-1]] if module.request.accumulation == 1 else nodes
    updated = (
        node.inputs[operand]
        for node in early
        if not node.once_per_batch
        for operand in node.op.updates().values()
    )
    return [x.data for x in updated if x.data is not None and x.kind in ("weight", "state")]
