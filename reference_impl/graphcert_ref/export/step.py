"""The whole step as one standard ONNX model, which any inference engine can train with.

Inputs are the model's own, with the step's leading axes, and one for each entry of
`Program.state()`, under its key. Outputs are the anchors, and `new:KEY` for each entry. An anchor
that has an input's name, such as a weight, comes out as `anchor:NAME`. The optimizer's values are
constants.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from graphcert.interface import Array, Request
from graphcert.interface.models import check_node_count
from graphcert_ref.export.writer import GraphWriter, Library, value_info
from graphcert_ref.ir import Module, Names, Node, Type, Value
from graphcert_ref.ir.calls import nest
from graphcert_ref.ir.graph import MICRO_BATCH, UPDATES
from graphcert_ref.runtime.anchors import returned

IR_VERSION = 10
PRODUCER = "graphcert step"


def exportable(request: Request) -> Request:
    """The same result, without the passes that work on memory and devices: ONNX has neither."""
    return request.replace(
        recompute="all" if request.recompute == "pipeline" else request.recompute,
        memory_budget=None,
        inplace=False,
        fuse=False,
        merge_updates="none",
        devices=None,
        pipeline=False,
        hints={name: hint.replace(device=None, stage=None) for name, hint in request.hints.items()},
        stop_after=None,
    )


def export_step(module: Module, state: Mapping[str, Array], source: ModelProto) -> ModelProto:
    check_node_count(len(module.main.nodes) * math.prod(module.request.leading_shape))
    return _Step(module, state, source).model()


class _Step:
    def __init__(self, module: Module, state: Mapping[str, Array], source: ModelProto) -> None:
        self._module, self._state, self._request = module, state, module.request
        self._declared = {info.name: info for info in (*source.graph.input, *source.graph.output)}
        taken = {*state, *(value.name for value in module.main.inputs)}
        self._results = {a: f"anchor:{a}" if a in taken else a for a in module.anchors}
        self._names = Names([*taken, *self._results.values(), *(f"new:{key}" for key in state)])
        self._library = Library()
        self._w = GraphWriter(self._library, self._names, self._stored)
        self._initializers: dict[str, Array] = {}
        # What each stored array holds by now, by the array's identity.
        self._current = {id(array): key for key, array in state.items()}
        self._clock = id(module.main.clock.data)
        self._first_clock = self._current[self._clock]

    def _stored(self, value: Value) -> str | None:
        """None for a literal, which is written where it is used."""
        assert value.data is not None
        if id(value.data) not in self._current:
            if value.is_dynamic or value.size <= 1:
                return None
            name = self._current[id(value.data)] = self._names.fresh(value.name)
            self._initializers[name] = value.data
        return self._current[id(value.data)]

    def model(self) -> ModelProto:
        graph, request, w = self._module.main, self._request, self._w
        seen: dict[str, list[str]] = {anchor: [] for anchor in self._module.anchors}
        for batch in range(request.batches_per_step):
            self._batch(batch, seen)
        self._set_clock(request.batches_per_step * request.accumulation, request.batches_per_step)

        inputs = [self._info(v.name, v.name, v.type, request.leading_shape) for v in graph.inputs]
        outputs = []
        for anchor, value in zip(self._module.anchors, graph.outputs, strict=True):
            name = self._results[anchor]
            w.protos.append(
                helper.make_node("Identity", [self._gathered(anchor, seen[anchor])], [name])
            )
            outputs.append(self._info(name, anchor, value.type, returned(request, anchor).leading))
        for key, array in self._state.items():
            w.protos.append(
                helper.make_node("Identity", [self._current[id(array)]], [f"new:{key}"])
            )
            inputs.append(value_info(key, Type(array.dtype, array.shape)))
            outputs.append(value_info(f"new:{key}", Type(array.dtype, array.shape)))
        for function in self._library.functions.values():
            function.opset_import.extend(self._library.imports())
        initializers = [numpy_helper.from_array(a, name) for name, a in self._initializers.items()]
        return helper.make_model(
            helper.make_graph(w.protos, "step", inputs, outputs, initializers),
            ir_version=IR_VERSION,
            opset_imports=self._library.imports(),
            functions=self._library.functions.values(),
            producer_name=PRODUCER,
        )

    def _batch(self, batch: int, seen: dict[str, list[str]]) -> None:
        graph, request, w = self._module.main, self._request, self._w
        anchors = list(zip(self._module.anchors, graph.outputs, strict=True))
        for value in graph.values():
            if value.kind == "accumulator" and value.data is not None:
                zero = w.constant(0, value.dtype)
                self._current[id(value.data)] = w.node("Expand", zero, w.constant(value.shape))
        for micro_batch in range(batch * request.accumulation, (batch + 1) * request.accumulation):
            self._set_clock(micro_batch, batch)
            w.bound = {value: self._feed(value.name, micro_batch) for value in graph.inputs}
            self._write([node for node in graph.nodes if not node.once_per_batch])
            for anchor, value in anchors:
                if value.kind != "weight":
                    seen[anchor].append(w.name_of(value))
        self._write([node for node in graph.nodes if node.once_per_batch])
        for anchor, value in anchors:
            if value.kind == "weight":
                seen[anchor] += [w.name_of(value)] * request.accumulation

    def _write(self, nodes: list[Node]) -> None:
        self._w.write(nest(nodes))
        for node in nodes:
            for result, operand in node.op.updates().items():
                self._current[id(node.inputs[operand].data)] = self._w.bound[node.outputs[result]]

    def _set_clock(self, micro_batches: int, batches: int) -> None:
        if micro_batches:
            passed = np.zeros(4, np.int64)
            passed[MICRO_BATCH], passed[UPDATES] = micro_batches, batches
            passed[UPDATES] *= self._request.optimizer is not None
            now = self._w.node("Add", self._first_clock, self._w.constant(passed))
            self._current[self._clock] = now

    def _feed(self, name: str, micro_batch: int) -> str:
        leading = self._request.leading_shape
        for index in np.unravel_index(micro_batch, leading) if leading else ():
            name = self._w.node("Gather", name, self._w.constant(index))
        return name

    def _gathered(self, anchor: str, seen: list[str]) -> str:
        w, wanted = self._w, returned(self._request, anchor)
        pieces = [seen[micro_batch] for micro_batch in wanted.micro_batches]
        if wanted.is_sum:
            return functools.reduce(functools.partial(w.node, "Add"), pieces)
        for size in reversed(wanted.leading):
            rows = [w.node("Unsqueeze", piece, w.constant([0])) for piece in pieces]
            pieces = [
                w.node("Concat", *rows[i : i + size], axis=0) for i in range(0, len(rows), size)
            ]
        return pieces[0]

    def _info(
        self, name: str, original: str, type: Type, leading: tuple[int, ...]
    ) -> ValueInfoProto:
        if type.shape is not None:
            return value_info(name, Type(type.dtype, leading + type.shape))
        if original in self._declared and not leading:
            return ValueInfoProto(name=name, type=self._declared[original].type)
        return value_info(name, type)
