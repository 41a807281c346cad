"""Ops that pick elements by position or by rank."""

from collections.abc import Sequence

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.kernels.blocks import blocks, widened
from graphcert_ref.ops.constants import number
from graphcert_ref.ops.definition import Backward, Op, Results, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.indexing import element_places, gather_elements, scatter_flat
from graphcert_ref.ops.kinds import along, axis_of, cast, expand_to, resized
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Source
from graphcert_ref.ops.views import narrow

_INT64 = np.dtype(np.int64)


@op("TopK")
class TopK(Op, frozen=True):
    """Always sorted. Of equal elements, the earlier comes first."""

    axis: int
    k: int
    largest: bool

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, given = source[0], source.attributes
        axis, k = axis_of(given["axis"], x.ndim), given["k"] if "k" in given else number(source, 1)
        if not 0 <= k <= x.shape[axis]:
            raise ValueError(f"cannot take {k} of {x.shape[axis]} elements")
        return g.emit(cls(axis, k, bool(given.get("largest", 1))), x)

    def infer(self, x: Value) -> list[Type]:
        shape = resized(x.shape, self.axis, self.k)
        return [Type(x.dtype, shape), Type(_INT64, shape)]

    def run(self, x: Array, *, out: tuple[Array, Array]) -> None:
        x, values, indices = (np.moveaxis(a, self.axis, -1) for a in (x, *out))
        for block in blocks(x.shape, whole=[x.ndim - 1]):
            rows = widened(x[block])
            if self.largest:
                order = rows.shape[-1] - 1 - rows[..., ::-1].argsort(kind="stable")[..., ::-1]
            else:
                order = rows.argsort(kind="stable")
            indices[block] = order[..., : self.k]
            values[block] = np.take_along_axis(rows, indices[block], -1)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        (x,) = at.inputs
        places = element_places(x.shape, at.outputs[1], self.axis)
        return [scatter_flat(g.full(x.shape, 0, x.dtype), places, at.grad)]

    def export(self, w: Writer, node: Node, *inputs: str) -> Sequence[str]:
        return w.nodes(
            "TopK", 2, *inputs, w.constant([self.k]), axis=self.axis, largest=int(self.largest)
        )


@loads("Trilu")
def load_trilu(g: Emitter, source: Source) -> Results:
    x, k = source[0], source.optional(1)
    rows, columns = x.shape[-2:]
    above = g.constant(np.arange(columns)) - g.constant(np.arange(rows)[:, None])
    diagonal = k.reshape(()) if k else 0
    return g.Where(above >= diagonal if source.attributes["upper"] else above <= diagonal, x, 0)


@loads("OneHot")
def load_one_hot(g: Emitter, source: Source) -> Results:
    indices, depth, values = cast(source[0], _INT64), int(number(source, 1)), source[2]
    if depth < 0 or values.shape != (2,):
        raise ValueError(
            f"depth {depth} and values {list(values.shape)} are not a count and a pair"
        )
    axis = axis_of(source.attributes["axis"], indices.ndim + 1)
    indices = indices.reshape((*indices.shape[:axis], 1, *indices.shape[axis:]))
    if source.opset >= 11:
        indices = g.Where(indices < 0, indices + depth, indices)
    classes = g.Range(start=0, delta=1, count=depth, dtype=_INT64)
    hot = g.Equal(indices, classes.reshape((depth, *[1] * (indices.ndim - axis - 1))))
    return g.Where(hot, narrow(values, 0, 1, 2), narrow(values, 0, 0, 1))


@loads("ReverseSequence")
def load_reverse_sequence(g: Emitter, source: Source) -> Results:
    x, time_axis = source[0], source.attributes["time_axis"]
    if {time_axis, source.attributes["batch_axis"]} != {0, 1}:
        raise ValueError("time_axis and batch_axis must be 0 and 1, in either order")
    times = g.constant(along(np.arange(x.shape[time_axis]), time_axis, x.ndim))
    lengths = source[1].reshape((x.shape[1 - time_axis], *[1] * (x.ndim - 2 + time_axis)))
    sources = g.Where(times < lengths, lengths - 1 - times, times)
    return gather_elements(x, expand_to(sources, x.shape), time_axis)
