"""Feeds for a user's model: read from a file, or made up to suit what each input is used for."""

import math
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import ModelProto

from graphcert.cases.data import is_float
from graphcert.cases.graph_builder import Ref
from graphcert.fixtures.reading import fed_inputs
from graphcert.interface import Array, BadInput
from graphcert.interface.errors import unknown_name
from graphcert_tools.reduce.surgery import dims_of

MAX_FEED_BYTES = 1 << 31
_BATCH, _LENGTH, _PIXELS = 2, 16, 64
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


def read_feeds(path: Path) -> dict[str, Array]:
    """The arrays in an .npz file. Pickled ones are refused, and never loaded."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FEED_BYTES:
                raise ValueError("it unpacks to more than the limit of 2 GiB")
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), False)
                for name in archive.namelist()
            }
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise BadInput(f"{path} is not an .npz file of plain arrays: {error}") from error


def complete_feeds(
    model: ModelProto, given: Mapping[str, Array], sizes: Mapping[str, int], seed: int = 0
) -> dict[str, Array]:
    """Check the given feeds, and make up the rest. `sizes` binds symbolic axes by name."""
    declared = {value.name: Ref(value.name, value.type) for value in model.graph.input}
    symbols = {size for ref in declared.values() for size in ref.shape if isinstance(size, str)}
    for name in sizes.keys() - symbols:
        raise unknown_name("symbolic size", name, symbols)
    bound = dict(sizes)
    for name, feed in given.items():
        if name not in declared:
            raise unknown_name("input", name, declared)
        _check_feed(declared[name], feed, bound)
    wanted = [declared[value.name] for value in fed_inputs(model) if value.name not in given]
    shapes = {str(ref): _shape_for(ref, bound) for ref in wanted}
    known = _all_shapes(model, shapes | {name: feed.shape for name, feed in given.items()})
    rng, limits = np.random.default_rng(seed), _index_limits(model, known)
    for name, feed in given.items():
        limit = limits.get(name)
        if limit and feed.size and not -limit <= feed.min() <= feed.max() < limit:
            raise BadInput(f"input {name!r} holds indices, and these must be below {limit}")
    made = {str(ref): _made_up(ref, shapes[ref], limits.get(ref), rng) for ref in wanted}
    return {**given, **made}


def _require_tensor(ref: Ref) -> None:
    if not ref.type.HasField("tensor_type") or ref.dtype.kind == "O":
        raise BadInput(
            f"input {str(ref)!r} is not a tensor of numbers; use a fixture for such feeds"
        )


def _check_feed(ref: Ref, feed: Array, bound: dict[str, int]) -> None:
    _require_tensor(ref)
    if feed.dtype != ref.dtype:
        raise BadInput(f"input {str(ref)!r} must have dtype {ref.dtype}, but has {feed.dtype}")
    wanted = [
        bound.setdefault(size, seen) if isinstance(size, str) else seen if size is None else size
        for size, seen in zip(ref.shape, feed.shape, strict=False)
    ]
    if feed.ndim != len(ref.shape) or wanted != list(feed.shape):
        expected = [bound.get(size, size) for size in ref.shape]
        raise BadInput(f"input {str(ref)!r} must have shape {expected}, but has {list(feed.shape)}")


def _shape_for(ref: Ref, bound: dict[str, int]) -> tuple[int, ...]:
    _require_tensor(ref)
    shape = []
    for axis, size in enumerate(ref.shape):
        default = _BATCH if axis == 0 else _PIXELS if len(ref.shape) == 4 and axis > 1 else _LENGTH
        if isinstance(size, str):
            size = bound.setdefault(size, default)
        shape.append(default if size is None or size < 0 else size)
    return tuple(shape)


def _all_shapes(
    model: ModelProto, feeds: Mapping[str, Sequence[int]]
) -> dict[str, Sequence[object]]:
    """What ONNX can infer from the feeds' shapes. Refuses a model that would not fit in memory."""
    model = deepcopy(model)
    for value in model.graph.input:
        for dim, size in zip(dims_of(value), feeds.get(value.name, ()), strict=False):
            dim.dim_value = size
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    counts = {v.name: math.prod(max(dim.dim_value, 1) for dim in dims_of(v)) for v in values}
    if (needed := 8 * sum(counts.values())) > psutil.virtual_memory().total:  # as float64
        raise BadInput(
            f"judging the model would need {needed / 2**30:,.0f} GiB, more than this machine has; "
            f"its largest tensor is {max(counts, key=counts.__getitem__)!r}"
        )
    shapes = {value.name: Ref(value.name, value.type).shape for value in values}
    return {**shapes, **{tensor.name: tuple(tensor.dims) for tensor in graph.initializer}}


def _index_limits(model: ModelProto, shapes: Mapping[str, Sequence[object]]) -> dict[str, int]:
    """For each value that ends up as indices, the size of the shortest axis that they index."""
    found: dict[str, list[int]] = defaultdict(list)
    for node in reversed(model.graph.node):
        if node.op_type in ("Gather", "GatherElements"):
            axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
            shape = shapes.get(node.input[0])
            if shape and isinstance(size := shape[axis], int):
                found[node.input[1]].append(size)
        elif node.op_type in _KEEPS_INDICES:
            found[node.input[0]] += found[node.output[0]]
    return {name: min(limits) for name, limits in found.items() if limits}


def _made_up(
    ref: Ref, shape: tuple[int, ...], limit: int | None, rng: np.random.Generator
) -> Array:
    values: Array
    if limit:
        values = rng.integers(0, limit, shape)
    elif "mask" in ref.lower():  # all ones but for some padding, so that no row is empty
        values = np.ones(shape)
        if len(shape) > 1:
            values[1:, ..., shape[-1] - shape[-1] // 4 :] = 0
    elif is_float(ref.dtype):
        values = rng.uniform(-1, 1, shape)
    else:  # whatever such numbers mean, one is the least likely to be out of range
        values = rng.integers(0, 2, shape) if len(shape) > 1 else np.ones(shape)
    return np.asarray(values).astype(ref.dtype)
