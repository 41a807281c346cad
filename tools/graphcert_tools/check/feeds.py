"""Feeds for a user's model: read from a file, or made up to suit what each input is used for."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import psutil
from onnx import ModelProto

from graphcert.cases.data import is_float
from graphcert.cases.graph_builder import Ref
from graphcert.cases.vetting import (
    all_shapes,
    check_feed,
    check_indices,
    element_count,
    index_limits,
)
from graphcert.interface import Array, BadInput
from graphcert.interface.errors import unknown_name
from graphcert.models import fed_inputs

MAX_FEED_BYTES = 1 << 31
_BATCH, _LENGTH, _PIXELS = 2, 16, 64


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
    except OSError:
        raise
    except Exception as error:  # zipfile and numpy raise a dozen kinds for a damaged file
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
        _require_tensor(declared[name])
        check_feed(declared[name], feed, bound)
    wanted = [declared[value.name] for value in fed_inputs(model) if value.name not in given]
    shapes = {str(ref): _shape_for(ref, bound) for ref in wanted}
    known = all_shapes(model, shapes | {name: feed.shape for name, feed in given.items()})
    _require_room(known)
    rng, limits = np.random.default_rng(seed), index_limits(model, known)
    check_indices(given, limits)
    made = {str(ref): _made_up(ref, shapes[ref], limits.get(ref), rng) for ref in wanted}
    return {**given, **made}


def _require_tensor(ref: Ref) -> None:
    if not ref.type.HasField("tensor_type") or ref.dtype.kind == "O":
        raise BadInput(
            f"input {str(ref)!r} is not a tensor of numbers; use a fixture for such feeds"
        )


def _shape_for(ref: Ref, bound: dict[str, int]) -> tuple[int, ...]:
    _require_tensor(ref)
    shape = []
    for axis, size in enumerate(ref.shape):
        default = _BATCH if axis == 0 else _PIXELS if len(ref.shape) == 4 and axis > 1 else _LENGTH
        if isinstance(size, str):
            size = bound.setdefault(size, default)
        shape.append(default if size is None or size < 0 else size)
    return tuple(shape)


def _require_room(shapes: Mapping[str, Sequence[object]]) -> None:
    counts = {name: element_count(shape) for name, shape in shapes.items()}
    if (needed := 8 * sum(counts.values())) > psutil.virtual_memory().total:  # as float64
        raise BadInput(
            f"judging the model would need {needed / 2**30:,.0f} GiB, more than this machine has; "
            f"its largest tensor is {max(counts, key=counts.__getitem__)!r}"
        )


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
