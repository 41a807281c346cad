"""GridSample, as a weighted sum of Gathers, which gives it both of its gradients."""

import functools
import operator
from itertools import product
from math import prod

import numpy as np

from graphcert_ref.kernels.blocks import FLOATS, wide
from graphcert_ref.ops.definition import Results
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import along, cast, one_of
from graphcert_ref.ops.registry import loads
from graphcert_ref.ops.source import Declined, Source
from graphcert_ref.ops.views import narrow

_INT64 = np.dtype(np.int64)


def _reflected(g: Emitter, position: Tensor, low: float, high: float) -> Tensor:
    if high == low:
        return position * 0 + low
    return high - g.Abs(g.Mod(position - low, 2 * (high - low)) - (high - low))


def _neighbours(
    g: Emitter, source: Source, coordinate: Tensor, length: int
) -> list[tuple[Tensor, Tensor]]:
    """The indices along one axis that a point is made from, each with its weight."""
    given = source.attributes
    nearest = one_of(source, "mode", {"nearest": True, "linear": False, "bilinear": False})
    padding = one_of(
        source, "padding_mode", {name: name for name in ("zeros", "border", "reflection")}
    )
    margin = 0.0 if given["align_corners"] else 0.5
    position = (coordinate + 1) * ((length - 1) / 2 + margin) - margin
    if padding == "reflection":
        position = _reflected(g, position, -margin, length - 1 + margin)
    if padding != "zeros":
        position = g.Clip(position, 0, length - 1)
    below = g.Round(position) if nearest else g.Floor(position)
    above = position - below
    pairs = (
        [(below, g.constant(1, position.dtype))]
        if nearest
        else [(below, 1 - above), (below + 1, above)]
    )
    neighbours = []
    for index, weight in pairs:
        inside = (index >= 0) & (index < length)
        neighbours.append((cast(g.Where(inside, index, 0), _INT64), g.Where(inside, weight, 0)))
    return neighbours


@loads("GridSample")
def load_grid_sample(g: Emitter, source: Source) -> Results:
    x, grid = source[0], source[1]
    if x.dtype not in FLOATS or "cubic" in source.attributes["mode"]:
        raise Declined
    batch, channels, *lengths = x.shape
    if grid.shape[:1] + grid.shape[x.ndim - 1 :] != (batch, len(lengths)):
        raise ValueError(f"the grid {list(grid.shape)} does not suit the input {list(x.shape)}")
    dtype, area, points = wide(x.dtype), prod(lengths), grid.shape[1:-1]
    rows = cast(x, dtype).transpose((0, *range(2, x.ndim), 1)).reshape((batch * area, channels))
    flat = cast(grid, wide(grid.dtype)).reshape((batch, prod(points), len(lengths)))
    # The grid lists the innermost axis first.
    coordinates = [narrow(flat, 2, i, i + 1) for i in reversed(range(len(lengths)))]
    axes = [_neighbours(g, source, *pair) for pair in zip(coordinates, lengths, strict=True)]
    terms = []
    for corner in product(*axes):
        places = g.constant(along(np.arange(batch), 0, 3))
        for (index, _), length in zip(corner, lengths, strict=True):
            places = places * length + index
        weight = functools.reduce(operator.mul, [weight for _, weight in corner])
        terms.append(g.Gather(rows, places.reshape(flat.shape[:2]), axis=0) * cast(weight, dtype))
    y = functools.reduce(operator.add, terms).transpose((0, 2, 1))
    return cast(y.reshape((batch, channels, *points)), x.dtype)
