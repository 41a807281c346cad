"""Edits that make tensors smaller and their numbers rounder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import ModelProto, numpy_helper

from graphcert.cases.case import Case, Run
from graphcert.cases.data import is_float
from graphcert.interface import Array
from graphcert.models import stored_tensors
from graphcert_tools.reduce.graph_edits import Attempts
from graphcert_tools.reduce.surgery import (
    declared_values,
    dims_of,
    edited,
    forget_result_sizes,
    lists_sizes,
)

Change = Callable[[str, Array, int], Array]
"""From a tensor's name, its numbers, and how many of its axes count batches, to new numbers."""


def _fed(run: Run) -> dict[str, Array]:
    return {name: feed for name, feed in run.feeds.items() if isinstance(feed, np.ndarray)}


def _stored(case: Case) -> list[tuple[str, Array]]:
    return [(tensor.name, numpy_helper.to_array(tensor)) for tensor in stored_tensors(case.model)]


def _changed(case: Case, change: Change, redeclare: Callable[[ModelProto], None] | None) -> Case:
    def edit(model: ModelProto) -> None:
        for tensor in stored_tensors(model):
            array = change(tensor.name, numpy_helper.to_array(tensor), 0)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        if redeclare:
            redeclare(model)
            forget_result_sizes(model)

    leading, runs = len(case.request.leading_shape), []
    for run in case.runs:
        arrays = {name: change(name, feed, leading) for name, feed in _fed(run).items()}
        runs.append(Run({**run.feeds, **arrays}, run.optimizer))
    shapes = {name: runs[0].feeds[name].shape[leading:] for name in case.request.input_shapes}
    return edited(replace(case, runs=runs, request=case.request.replace(input_shapes=shapes)), edit)


def _shapes(case: Case) -> dict[str, tuple[int, ...]]:
    leading = len(case.request.leading_shape)
    shapes = {name: feed.shape[leading:] for run in case.runs for name, feed in _fed(run).items()}
    return shapes | {name: array.shape for name, array in _stored(case) if not lists_sizes(array)}


def shrink_sizes(case: Case) -> Attempts:
    """Shrink a size wherever it occurs, so that the shapes still agree."""
    sizes = {size for shape in _shapes(case).values() for size in shape}
    lists = [array.ravel() for _, array in _stored(case) if lists_sizes(array)]
    listed = {size for sizes_list in lists for size in sizes_list.tolist() if size > 1}
    sizes |= {factor for factor in listed if any(size % factor == 0 for size in sizes)}
    for old in sorted(sizes, reverse=True):
        for new in sorted(size for size in {1, 2, 3, old // 2} if 0 < size < old):
            yield partial(_resized, case, {old: new})
            if multiples := {n: n // old * new for n in sizes if n > old and n % old == 0}:
                yield partial(_resized, case, {old: new, **multiples})  # as when heads are split


def _resized(case: Case, sizes: dict[int, int]) -> Case:
    fed, largest = {value.name for value in case.model.graph.input}, max(sizes)

    def change(name: str, array: Array, leading: int) -> Array:
        if lists_sizes(array) and name not in fed:
            listed = [sizes.get(size, size) for size in array.ravel().tolist()]
            return np.array(listed, np.int64).reshape(array.shape)
        kept = [slice(sizes.get(size, size)) for size in array.shape[leading:]]
        array = np.array(array[(*[slice(None)] * leading, *kept)])
        if array.dtype.kind == "i" and array.size and sizes[largest] <= array.max() < largest:
            return np.asarray(array % sizes[largest])  # most likely indices into what has shrunk
        return array

    def redeclare(model: ModelProto) -> None:
        for dim in (dim for value in declared_values(model) for dim in dims_of(value)):
            if dim.dim_value in sizes:
                dim.dim_value = sizes[dim.dim_value]

    return _changed(case, change, redeclare)


def shrink_axes(case: Case) -> Attempts:
    """Shrink one axis of one tensor, for sizes that are equal only by chance."""

    def cut(target: str, axis: int, new: int) -> Case:
        def change(name: str, array: Array, leading: int) -> Array:
            return array.take(range(new), leading + axis) if name == target else array

        def redeclare(model: ModelProto) -> None:
            for value in model.graph.input:
                if value.name == target and dims_of(value)[axis].HasField("dim_value"):
                    dims_of(value)[axis].dim_value = new

        return _changed(case, change, redeclare)

    for name, shape in _shapes(case).items():
        for axis, size in enumerate(shape if name else ()):
            yield from (partial(cut, name, axis, new) for new in (1, 2) if new < size)


def fix_sizes(case: Case) -> Attempts:
    """Put numbers in the place of symbolic sizes."""
    shapes = _shapes(case)

    def edit(model: ModelProto) -> None:
        for value in model.graph.input:
            for dim, size in zip(dims_of(value), shapes.get(value.name, ()), strict=False):
                dim.dim_value = size

    if len(case.runs) == 1:
        yield partial(edited, replace(case, request=case.request.replace(input_shapes={})), edit)


def round_numbers(case: Case) -> Attempts:
    """Single constants stay, since they are often what a pattern looks for."""

    def change(decimals: int, name: str, array: Array, leading: int) -> Array:
        if not is_float(array.dtype) or (array.size == 1 and name not in case.runs[0].feeds):
            return array
        wide = array.astype(np.float64)
        rounded = np.round(wide, decimals)
        return np.where(rounded == 0, np.sign(wide) / 10**decimals, rounded).astype(array.dtype)

    # Whole numbers make ties, and there a gradient has more than one right value.
    for decimals in (0, 1, 2) if case.request.loss is None else (2,):
        yield partial(_changed, case, partial(change, decimals), None)
