"""Linear quantisation to and from ordinary integers. Narrower types are borrowed."""

import numpy as np

from graphcert_ref.kernels.blocks import FLOATS, wide
from graphcert_ref.ops.constants import chosen_dtype
from graphcert_ref.ops.definition import Results
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import axis_of, cast
from graphcert_ref.ops.registry import loads
from graphcert_ref.ops.source import Declined, Source


def _spread(source: Source, parameter: Tensor) -> Tensor:
    """A scale or zero point, whether for the tensor, an axis or blocks, laid against the input."""
    x, block = source[0], source.attributes.get("block_size", 0)
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_of(source.attributes.get("axis", 1), x.ndim)
    if block:
        return x.g.Gather(parameter, x.g.constant(np.arange(x.shape[axis]) // block), axis=axis)
    return parameter.reshape((x.shape[axis], *[1] * (x.ndim - axis - 1)))


@loads("QuantizeLinear")
def load_quantize(g: Emitter, source: Source) -> Results:
    x, scale, zero = source[0], source[1], source.optional(2)
    to = zero.dtype if zero else chosen_dtype(source, "output_dtype", np.dtype(np.uint8))
    precision = chosen_dtype(source, "precision", scale.dtype)
    if to.kind not in "iu" or precision not in FLOATS:
        raise Declined
    ratio = cast(x, precision) / cast(_spread(source, scale), precision)
    steps = cast(g.Round(ratio), wide(precision))
    if zero:
        steps += cast(_spread(source, zero), steps.dtype)
    return cast(g.Clip(steps, np.iinfo(to).min, np.iinfo(to).max), to)


@loads("DequantizeLinear")
def load_dequantize(g: Emitter, source: Source) -> Results:
    x, scale, zero = source[0], source[1], source.optional(2)
    if x.dtype.kind not in "iu" or scale.dtype not in FLOATS:
        raise Declined
    dtype = wide(scale.dtype)
    steps = cast(x, dtype) - cast(_spread(source, zero), dtype) if zero else cast(x, dtype)
    y = steps * cast(_spread(source, scale), dtype)
    return cast(y, chosen_dtype(source, "output_dtype", scale.dtype))
