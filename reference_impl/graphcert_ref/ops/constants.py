"""Ops whose results are known once shapes are."""

from typing import Any

import numpy as np
from onnx import helper

from graphcert.interface import Array
from graphcert_ref.ir import Type
from graphcert_ref.ops.definition import Op, Results
from graphcert_ref.ops.emitter import Emitter
from graphcert_ref.ops.kinds import cast, expand_to
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Declined, Source

_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@loads("Constant")
def load_constant(g: Emitter, source: Source) -> Results:
    for name, content in source.attributes.items():
        if name == "value" or name in _LITERALS:
            return g.constant(content, _LITERALS.get(name))
    raise Declined


@loads("Shape")
def load_shape(g: Emitter, source: Source) -> Results:
    start, end = source.attributes.get("start"), source.attributes.get("end")
    return g.constant(source[0].shape[start:end], np.int64)


@loads("Size")
def load_size(g: Emitter, source: Source) -> Results:
    return g.constant(source[0].size, np.int64)


@loads("ConstantOfShape")
def load_constant_of_shape(g: Emitter, source: Source) -> Results:
    fill = source.attributes.get("value", np.zeros(1, np.float32))
    return expand_to(g.constant(fill.reshape(())), source.ints(0) or ())


@loads("Range")
def load_range(g: Emitter, source: Source) -> Results:
    start, limit, delta = (number(source, position) for position in range(3))
    if delta == 0 or not np.isfinite([start, limit, delta]).all():
        raise ValueError(f"there is no range from {start} to {limit} by {delta}")
    count = (
        int(np.ceil((limit - start) / delta))
        if isinstance(delta, float)
        else -((start - limit) // delta)
    )
    return g(Range(start, delta, max(count, 0), source[0].dtype))


@op()
class Range(Op, frozen=True):
    """An op, not a constant, so that an absurd length is refused before it is allocated."""

    start: float
    delta: float
    count: int
    dtype: np.dtype[Any]

    def infer(self) -> Type:
        return Type(self.dtype, (self.count,))

    def run(self, *, out: Array) -> None:
        out[...] = self.start + np.arange(self.count) * self.delta

    def expand(self, g: Emitter) -> Results:
        return g.constant(self.evaluate([])[0])


@loads("EyeLike")
def load_eye(g: Emitter, source: Source) -> Results:
    rows, columns = source[0].shape
    diagonal = g.constant(np.arange(rows)[:, None] + source.attributes["k"])
    return cast(g.Equal(diagonal, g.constant(np.arange(columns))), chosen_dtype(source))


def number(source: Source, position: int, default: float | None = None) -> Any:
    """A scalar operand that must be constant, as a Python number."""
    if default is not None and source.optional(position) is None:
        return default
    return np.asarray(source.constant(position)).reshape(source[position].size).item()


def chosen_dtype(
    source: Source, attribute: str = "dtype", default: np.dtype[Any] | None = None
) -> np.dtype[Any]:
    """The type that an attribute names, or else `default`, or else that of the first operand."""
    if code := source.attributes.get(attribute):
        return helper.tensor_dtype_to_np_dtype(code)
    return source[0].dtype if default is None else default
