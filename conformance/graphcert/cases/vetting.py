"""Checks a case that comes from outside, so that no backend is blamed for bad input."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import psutil
from onnx import ModelProto

from graphcert.cases.case import Case, Run
from graphcert.cases.graph_builder import Ref
from graphcert.interface import Array, BadInput, Request
from graphcert.interface.errors import unknown_name
from graphcert.interface.models import check_model, inferred
from graphcert.interface.request import GRADIENT_PREFIX
from graphcert.models import all_nodes, fed_inputs

_KEEPS_INDICES = frozenset(
    {
        "Cast",
        "Expand",
        "Flatten",
        "Identity",
        "Reshape",
        "Slice",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    }
)


def check_case(case: Case) -> None:
    check_model(case.model)
    check_request(case.model, case.request)
    for run in case.runs:
        _check_run(case.model, run, case.request.leading_shape)


def check_request(model: ModelProto, request: Request) -> None:
    """Every name in it must be the model's."""
    graph = model.graph
    values = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    values.update(name for node in graph.node for name in node.output if name)
    if request.loss is not None and request.loss not in values:
        raise unknown_name("loss", request.loss, values)
    for anchor in request.anchors or ():
        if values.isdisjoint({anchor, anchor.removeprefix(GRADIENT_PREFIX)}):
            raise unknown_name("anchor", anchor, values)
    named = {name for pair in request.ordering or () for name in (pair.before, pair.after)}
    nodes = {node.name for node in all_nodes(model)}
    for name in sorted((named | request.hints.keys()) - nodes):
        raise unknown_name("node", name, nodes)


def _check_run(model: ModelProto, run: Run, leading: tuple[int, ...]) -> None:
    declared = {value.name: Ref(value.name, value.type) for value in model.graph.input}
    for name in run.feeds.keys() - declared:
        raise unknown_name("input", name, declared)
    for value in fed_inputs(model):
        if value.name not in run.feeds and not value.type.HasField("optional_type"):
            raise BadInput(f"input {value.name!r} is not fed")
    tensors = {k: v for k, v in run.feeds.items() if declared[k].type.HasField("tensor_type")}
    for name, feed in tensors.items():
        check_feed(declared[name], feed, {}, leading)
    shapes = all_shapes(model, {name: feed.shape[len(leading) :] for name, feed in tensors.items()})
    for name, shape in shapes.items():
        if (count := element_count(shape)) > psutil.virtual_memory().total:
            raise BadInput(f"{name!r} has {count:,} elements, too many for this machine's memory")
    if run.answer is None:  # stated results show that the indices can be used
        check_indices(tensors, index_limits(model, shapes))


def check_feed(ref: Ref, feed: Any, bound: dict[str, int], leading: Sequence[int] = ()) -> None:
    """`bound` holds the symbolic sizes that are settled, and gains those that this feed settles."""
    if not isinstance(feed, np.ndarray | np.generic):
        raise BadInput(f"input {str(ref)!r} must be a tensor")
    if feed.dtype != ref.dtype:
        raise BadInput(f"input {str(ref)!r} must have dtype {ref.dtype}, but has {feed.dtype}")
    shape: list[Any] = [None if isinstance(n, int) and n < 0 else n for n in (*leading, *ref.shape)]
    wanted = [
        bound.setdefault(size, seen) if isinstance(size, str) else seen if size is None else size
        for size, seen in zip(shape, feed.shape, strict=False)
    ]
    if feed.ndim != len(shape) or wanted != list(feed.shape):
        expected = [bound.get(size, size) for size in shape]
        raise BadInput(f"input {str(ref)!r} must have shape {expected}, but has {list(feed.shape)}")


def check_indices(feeds: Mapping[str, Array], limits: Mapping[str, int]) -> None:
    for name, feed in feeds.items():
        limit = limits.get(name)
        if limit and feed.size and not -limit <= feed.min() <= feed.max() < limit:
            raise BadInput(f"input {name!r} holds indices, and these must be below {limit}")


def all_shapes(
    model: ModelProto, feeds: Mapping[str, Sequence[int]]
) -> dict[str, Sequence[object]]:
    """What ONNX can infer from the feeds' shapes."""
    model = deepcopy(model)
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        for dim, size in zip(dims, feeds.get(value.name, ()), strict=False):
            dim.dim_value = size
    graph = inferred(model)
    values = [*graph.input, *graph.value_info, *graph.output]
    shapes = {value.name: Ref(value.name, value.type).shape for value in values}
    return {**shapes, **{tensor.name: tuple(tensor.dims) for tensor in graph.initializer}}


def element_count(shape: Sequence[object]) -> int:
    """A size that is not known counts as 1."""
    return math.prod(size for size in shape if isinstance(size, int) and size >= 0)


def index_limits(model: ModelProto, shapes: Mapping[str, Sequence[object]]) -> dict[str, int]:
    """For each value that ends up as indices, the size of the shortest axis that they index."""
    found: dict[str, list[int]] = defaultdict(list)
    for node in reversed(model.graph.node):
        if node.op_type in ("Gather", "GatherElements"):
            axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
            shape = shapes.get(node.input[0])
            if shape and -len(shape) <= axis < len(shape) and isinstance(size := shape[axis], int):
                found[node.input[1]].append(size)
        elif node.op_type in _KEEPS_INDICES:
            found[node.input[0]] += found[node.output[0]]
    return {name: min(limits) for name, limits in found.items() if limits}
