"""Cuts nodes out of a case, and mends its inputs, outputs and request around the hole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    ValueInfoProto,
    helper,
    numpy_helper,
    shape_inference,
)

from graphcert.cases.case import Case, Run
from graphcert.cases.graph_builder import Ref, tensor_type
from graphcert.interface import Array, Optimizer, Request
from graphcert.interface.models import bodies, graphs_of, names_read
from graphcert.interface.request import GRADIENT_PREFIX
from graphcert.models import all_nodes, stored_tensors
from graphcert_tools.inner_values import inner_values

_SHAPE_LIKE_ELEMENTS = 8


class Cutter:
    """Makes smaller cases from one case. What a removed node gave is fed, or becomes a constant."""

    def __init__(self, case: Case) -> None:
        self._case = case
        graph = case.model.graph
        self._nodes = list(graph.node)
        self._reads = [names_read(node) for node in self._nodes]
        self._made = {name for node in self._nodes for name in node.output if name}
        self._used = {*case.anchors, *(value.name for value in graph.output)}.union(*self._reads)
        self._varying = {value.name for value in graph.input}
        for node, reads in zip(self._nodes, self._reads, strict=True):
            if self._varying.intersection(reads):
                self._varying.update(node.output)

    @cached_property
    def values(self) -> list[dict[str, Array]]:
        return inner_values(self._case)

    def keeping(self, indices: Sequence[int]) -> Case | None:
        """None if the cut would cross a value that is no tensor, or would lose the loss."""
        case, old = self._case, self._case.model.graph
        nodes = [self._nodes[index] for index in indices]
        made = dict.fromkeys(name for node in nodes for name in node.output if name)
        read = dict.fromkeys(name for index in indices for name in self._reads[index])
        gone = self._made - made.keys()
        missing = [name for name in read if name in gone]
        outputs = [value for value in old.output if value.name not in gone]
        needed = {*read, *(value.name for value in outputs)}
        # Only values that nothing else reads are exposed, so patterns stay as the backend saw them.
        ends = [name for name in made if name in self._used and name not in needed]
        if case.request.loss is not None:
            ends = []
        if case.request.loss in gone or not all(n in self.values[0] for n in (*missing, *ends)):
            return None
        stored = [tensor for tensor in old.initializer if tensor.name in needed]
        inputs, feeds = list(old.input), [dict(run.feeds) for run in case.runs]
        for name in missing:
            if self._is_constant(name):
                stored.append(numpy_helper.from_array(self._one(name), name))
            else:
                inputs.append(self._as_input(name))
                for run_feeds, values in zip(feeds, self.values, strict=True):
                    run_feeds[name] = values[name]
        model = ModelProto(ir_version=max(case.model.ir_version, 4))  # lets constants be no inputs
        model.opset_import.extend(case.model.opset_import)
        model.functions.extend(case.model.functions)
        outputs += map(self._as_output, ends)
        model.graph.CopyFrom(helper.make_graph(nodes, old.name, inputs, outputs, stored))
        model.graph.value_info.extend(info for info in old.value_info if info.name in made)
        request = case.request
        if request.anchors is not None:
            request = request.replace(anchors=tuple(dict.fromkeys([*request.anchors, *ends])))
        runs = [Run(new, run.optimizer) for new, run in zip(feeds, case.runs, strict=True)]
        return mended(replace(case, model=model, request=request, runs=runs))

    def _one(self, name: str, run: int = 0) -> Array:
        first_batch = (0,) * len(self._case.request.leading_shape)
        return np.asarray(self.values[run][name][first_batch])

    def _in_each_run(self, name: str) -> list[Array]:
        return [self._one(name, run) for run in range(len(self.values))]

    def _is_constant(self, name: str) -> bool:
        """Shapes and axes are better as constants, since passes need to know them."""
        first, *others = self._in_each_run(name)
        if lists_sizes(first):
            return all(np.array_equal(other, first) for other in others)
        return name not in self._varying

    def _as_input(self, name: str) -> ValueInfoProto:
        shapes = [value.shape for value in self._in_each_run(name)]
        sizes = [axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=False)]
        return helper.make_value_info(name, tensor_type(self._one(name).dtype, sizes))

    def _as_output(self, name: str) -> ValueInfoProto:
        value = self._one(name)
        return helper.make_value_info(name, tensor_type(value.dtype, [None] * value.ndim))


def edited(case: Case, edit: Callable[[ModelProto], object]) -> Case:
    """The case with a copy of its model changed in place."""
    model = deepcopy(case.model)
    edit(model)
    return mended(replace(case, model=model))


def declared_values(model: ModelProto) -> Iterator[ValueInfoProto]:
    for graph in graphs_of(model.graph):
        yield from (*graph.input, *graph.output, *graph.value_info)


def lists_sizes(array: Array) -> bool:
    """Whether it looks like a shape, or a list of axes."""
    return bool(array.dtype == np.int64 and array.ndim <= 1 and array.size <= _SHAPE_LIKE_ELEMENTS)


def dims_of(value: ValueInfoProto) -> Any:
    return value.type.tensor_type.shape.dim


def forget_result_sizes(model: ModelProto) -> None:
    del model.graph.value_info[:]
    for value in model.graph.output:
        for dim in dims_of(value):
            dim.Clear()


def loops_agree(model: ModelProto) -> bool:
    """Whether carried values have the sizes that bodies declare. ONNX's checker does not look."""
    if all(node.op_type != "Loop" for node in all_nodes(model)):
        return True
    inferred = shape_inference.infer_shapes(model, data_prop=True)
    shapes = {v.name: Ref(v.name, v.type).shape for v in declared_values(inferred)}
    shapes |= {t.name: tuple(t.dims) for t in stored_tensors(model)}
    pairs = [
        (shapes.get(operand, ()), Ref(parameter.name, parameter.type).shape)
        for node in all_nodes(model)
        if node.op_type == "Loop"
        for operand, parameter in zip(node.input[2:], bodies(node)[0].input[2:], strict=False)
    ]
    sizes = [pair for given, declared in pairs for pair in zip(given, declared, strict=False)]
    return all(a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int))


def mended(case: Case) -> Case:
    """Drop what nothing reads, and every mention of what is gone. Changes the model in place."""
    model, graph = case.model, case.model.graph
    used = _names_used(graph)
    called = {(node.domain, node.op_type) for node in all_nodes(model)}
    domains = {"", *(domain for domain, _ in called)}
    _retain(graph.input, lambda value: value.name in used)
    for inner in graphs_of(graph):
        _drop_unread_constants(inner)
    _retain(model.functions, lambda function: (function.domain, function.name) in called)
    _retain(model.opset_import, lambda entry: entry.domain in domains)
    weights = {tensor.name for tensor in graph.initializer}
    runs = [Run(_only(run.feeds, used), _for(weights, run.optimizer)) for run in case.runs]
    return replace(case, request=_mended_request(case.request, graph, weights), runs=runs)


def _names_used(graph: GraphProto) -> set[str]:
    return {value.name for value in graph.output}.union(*map(names_read, graph.node))


def _drop_unread_constants(graph: GraphProto) -> None:
    used = _names_used(graph)
    _retain(graph.initializer, lambda tensor: tensor.name in used)


def _retain(entries: Any, keep: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(entries))):
        if not keep(entries[index]):
            del entries[index]


def _mended_request(request: Request, graph: GraphProto, weights: set[str]) -> Request:
    values = weights.union((v.name for v in graph.input), *(node.output for node in graph.node))
    nodes = {node.name for node in graph.node}
    anchors = request.anchors and [
        name for name in request.anchors if name.removeprefix(GRADIENT_PREFIX) in values
    ]
    return request.replace(
        anchors=anchors,
        returns=_only(request.returns, values if anchors is None else set(anchors)),
        input_shapes=_only(request.input_shapes, values),
        hints=_only(request.hints, nodes),
        trainable=request.trainable and [name for name in request.trainable if name in weights],
        ordering=[o for o in request.ordering or () if {o.before, o.after} <= nodes] or None,
        optimizer=_for(weights, request.optimizer),
    )


def _only(by_name: Mapping[str, object], names: set[str]) -> dict[str, object]:
    return {name: item for name, item in by_name.items() if name in names}


def _for(weights: set[str], optimizer: Optimizer | None) -> Optimizer | None:
    if optimizer is None:
        return None
    return msgspec.structs.replace(optimizer, per_weight=_only(optimizer.per_weight, weights))
