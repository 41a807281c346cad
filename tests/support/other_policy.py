"""Correct compilers that decide differently from the reference. No core check may fail them.

They borrow its importer, gradients and executor, and replace its order, its sums and the way that
its plan is told. To run one on the whole suite:

    pytest --backend=py:other_policy:Eager
"""

import itertools
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from math import prod
from unittest.mock import patch
from zlib import crc32

import numpy as np
from msgspec.structs import replace

import graphcert_ref
from graphcert import Backend, BadInput, Capability, Hint, Program
from graphcert_ref.passes.base import Pass
from graphcert_ref.passes.schedule import outermost
from graphcert_ref.runtime.engine import Engine


@dataclass(frozen=True)
class Shuffled(Pass):
    """Takes any ready step, blind to memory and ties, except that reruns wait their turn."""

    name = "schedule"

    def run(self, module, log):
        for graph in module.graphs():
            units = [
                list(nodes)
                for _, nodes in itertools.groupby(graph.nodes, lambda n: outermost(n.call) or n)
            ]
            unit_of = {node: at for at, unit in enumerate(units) for node in unit}
            waits = [
                {unit_of[earlier] for node in unit for earlier in node.predecessors()} - {at}
                for at, unit in enumerate(units)
            ]
            followers = defaultdict(list)
            for at, earlier in enumerate(waits):
                for other in earlier:
                    followers[other].append(at)
            keys = [_key(module, unit, at) for at, unit in enumerate(units)]
            ready = [key for key, earlier in zip(keys, waits, strict=True) if not earlier]
            heapify(ready)
            order = []
            while ready:
                at = heappop(ready)[-1]
                order += units[at]
                for later in followers[at]:
                    waits[later].discard(at)
                    if not waits[later]:
                        heappush(ready, keys[later])
            if len(order) < len(graph.nodes):
                raise BadInput("no order is legal")
            graph.nodes = order


def _key(module, unit, at):
    first = unit[0]
    stage = (first.stage or 0) if module.pipelined else 0
    is_rerun = any(part.role == "recompute" for node in unit for part in node.body or [node])
    priority = first.hint.schedule_priority or 0
    draw = 0 if is_rerun else crc32(repr([value.name for value in first.outputs]).encode())
    return first.once_per_batch, stage, -priority, is_rerun, draw, at


class BackwardSums(Engine):
    """Adds the terms of a product, sum or mean one by one, from the last to the first."""

    def bind(self, node, inputs, outputs, scratch):
        (out, *_), name = outputs or [None], type(node.op).__name__
        formula = _FORMULAS.get(name)
        if formula is None or out.dtype.kind != "f" or not 0 < out.size <= 1 << 16:
            return super().bind(node, inputs, outputs, scratch)
        if any(x.dtype == object or not 0 < x.size <= 1 << 20 for x in inputs):
            return super().bind(node, inputs, outputs, scratch)
        wide = np.promote_types(out.dtype, np.float32)

        def kernel():
            out[...] = formula(node.op, *(x.astype(wide) for x in inputs)).reshape(out.shape)

        return kernel


def _matmul(op, a, b):
    a, b = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    return sum(a[..., k, None] * b[..., None, k, :] for k in reversed(range(a.shape[-1])))


def _total(op, x):
    terms = np.moveaxis(x, op.axes, range(len(op.axes)))
    return np.cumsum(terms.reshape(-1, *terms.shape[len(op.axes) :])[::-1], axis=0)[-1]


def _mean(op, x):
    return _total(op, x * x.dtype.type(1 / prod(x.shape[axis] for axis in op.axes)))


_FORMULAS = {
    "MatMul": _matmul,
    "Sum": lambda op, *terms: sum(reversed(terms)),
    "ReduceSum": _total,
    "ReduceMean": _mean,
}


@contextmanager
def _own_parts():
    with (
        patch("graphcert_ref.compiler.Schedule", Shuffled),
        patch("graphcert_ref.program.new_engine", lambda *_, **__: BackwardSums()),
    ):
        yield


class _Program(Program):
    def __init__(self, model, request):
        with _own_parts():
            self.inner = graphcert_ref.compile(model, request, engine="numpy")
        for method in ("plan", "trace", "weights", "set_optimizer", "state", "load_state"):
            if getattr(type(self), method) is getattr(Program, method):
                setattr(self, method, getattr(self.inner, method))

    def run(self, feeds):
        with _own_parts():
            return self.inner.run(feeds)


class _OpaqueProgram(_Program):
    """Its steps have names of their own, fused steps hide their parts, and there is no arena."""

    def plan(self):
        plan = self.inner.plan()
        graphs = [replace(graph, steps=list(map(_opaque, graph.steps))) for graph in plan.graphs]
        buffers = {name: replace(each, arena_offset=None) for name, each in plan.buffers.items()}
        return replace(plan, graphs=graphs, buffers=buffers)


def _opaque(step):
    hides = step.kind == "fused" and len({part.role for part in step.body}) == 1
    body = [] if hides else list(map(_opaque, step.body))
    return replace(step, op=f"kernel_{step.op.lower()}", body=body)


_WITHOUT_SWITCH = {
    Capability.INPLACE,
    Capability.INPLACE_PRIORITY,
    Capability.FUSE,
    Capability.PATTERNS,
    Capability.MERGE_DUPLICATES,
}


class Eager(Backend):
    """Never works in place, and always fuses and simplifies."""

    name = "eager"
    capabilities = set(Capability) - _WITHOUT_SWITCH - {"reference_policy", "trace", "stop_after"}

    def compile(self, model, request):
        return _OpaqueProgram(model, request.replace(inplace=False, fuse=True))


class Contrary(Backend):
    """Has every switch, prefers the earliest node for in-place, and outlines all that repeats."""

    name = "contrary"
    capabilities = set(Capability) - {"reference_policy"}

    def compile(self, model, request):
        hints = dict(request.hints)
        for at, node in enumerate(model.graph.node):
            hint = hints.get(node.name, Hint())
            if node.name and hint.inplace_priority is None and request.fuse is False:
                hints[node.name] = hint.replace(inplace_priority=1 / (1 + at))
        return _Program(model, request.replace(hints=hints, outline_trim=False))
