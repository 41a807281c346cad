"""What a step hands back for an anchor, given its value in each micro-batch."""

import copy
from typing import Any, NamedTuple

import numpy as np

from graphcert.interface import Array, BadInput, Request
from graphcert_ref.ir.node import is_float
from graphcert_ref.ops.updates import working_dtype


class Returned(NamedTuple):
    micro_batches: range | list[int]
    """Those that count."""
    leading: tuple[int, ...]
    """The axes that they are stacked along, unless they are summed."""
    is_sum: bool = False


def returned(request: Request, anchor: str) -> Returned:
    kind = request.returns.get(anchor, "all")
    batches, each = request.batches_per_step, request.accumulation
    everything = range(batches * each)
    if kind == "final":
        return Returned(everything[-1:], ())
    if isinstance(kind, str):
        return Returned(everything, request.leading_shape if kind == "all" else (), kind == "sum")
    leading = (
        (batches // kind, *request.leading_shape[1:]) if batches > 1 else request.leading_shape
    )
    return Returned([m for m in everything if (m // each + 1) % kind == 0], leading)


class Collector:
    """Copies one anchor out of the arena, so that results outlive the next run."""

    def __init__(self, name: str, source: Array, request: Request) -> None:
        self.name, self._source = name, source
        self._returned = returned(request, name)
        self._wanted = frozenset(self._returned.micro_batches)
        self._pieces: list[Any] = []

    def clear(self) -> None:
        self._pieces = []

    def collect(self, micro_batch: int) -> None:
        if micro_batch not in self._wanted:
            return
        source = self._source
        piece = copy.deepcopy(source[()]) if source.dtype.hasobject else source.copy()
        if not self._returned.is_sum or not self._pieces:
            self._pieces.append(piece)
            return
        self._require_alike([self._pieces[0], piece])
        dtype = working_dtype(piece.dtype) if is_float(piece.dtype) else piece.dtype
        self._pieces = [np.add(self._pieces[0], piece, dtype=dtype)]
        if micro_batch == self._returned.micro_batches[-1]:
            self._pieces = [np.asarray(self._pieces[0], piece.dtype)]

    def result(self) -> Any:
        pieces, self._pieces = self._pieces, []
        if not self._returned.leading:
            return pieces[0]
        self._require_alike(pieces)
        return np.stack(pieces).reshape(self._returned.leading + pieces[0].shape)

    def _require_alike(self, pieces: list[Any]) -> None:
        shapes = {getattr(piece, "shape", None) for piece in pieces}
        if len(shapes) > 1 or None in shapes:
            raise BadInput(
                f"anchor {self.name!r} is not a tensor of one shape in all micro-batches, "
                'so its return type must be "final"'
            )
