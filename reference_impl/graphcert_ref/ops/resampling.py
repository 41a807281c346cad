"""Resizing, and the other ops that are a sparse linear map along each of some axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.kernels.blocks import FLOATS, wide
from graphcert_ref.kernels.resampling import (
    Taps,
    filter_taps,
    nearest_taps,
    resample,
    source_positions,
)
from graphcert_ref.ops.definition import Backward, Op, Results
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import along, axis_of, cast, one_of
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Declined, Source

# Above the length of any real axis, and low enough that its table of taps is cheap to make.
MAX_RESIZED_LENGTH = 1 << 26


@op()
class Resample(Op, frozen=True):
    maps: tuple[tuple[int, Taps], ...]

    def attributes(self) -> dict[str, Any]:
        return {f"axis{axis}": repr(taps) for axis, taps in self.maps}

    def infer(self, x: Value) -> Type:
        lengths = {axis: taps.length for axis, taps in self.maps}
        return Type(x.dtype, tuple(lengths.get(axis, n) for axis, n in enumerate(x.shape)))

    def run(self, x: Array, *, out: Array) -> None:
        resample(x, self.maps, out)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        shape = at.inputs[0].shape
        maps = tuple((axis, taps.transposed(shape[axis])) for axis, taps in reversed(self.maps))
        return [g(Resample(maps), at.grad)]

    def is_identity(self, node: Node) -> bool:
        return all(taps.keeps(node.inputs[0].shape[axis]) for axis, taps in self.maps)

    def expand(self, g: Emitter, x: Tensor) -> Results:
        y = cast(x, wide(x.dtype))
        for axis, taps in self.maps:
            if taps.selects:
                y = g.Gather(y, g.constant(taps.indices[0]), axis=axis)
                continue
            weights = taps.weights.reshape(*taps.weights.shape, *[1] * (x.ndim - axis - 1))
            terms = g.Gather(y, g.constant(taps.indices), axis=axis) * g.constant(weights, y.dtype)
            y = g.ReduceSum(terms, axes=(axis,), keepdims=False)
        return g.Identity(cast(y, x.dtype))

    def cost(self, node: Node) -> float:
        return super().cost(node) * sum(2 * len(taps.indices) for _, taps in self.maps)


@op("Resize", "Upsample")
class Resize(Resample, frozen=True):
    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, given = source[0], source.attributes
        mode = one_of(
            source,
            "mode",
            {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic"},
        )
        if mode != "nearest" and x.dtype not in FLOATS:
            raise Declined
        axes = [axis_of(axis, x.ndim) for axis in given.get("axes") or range(x.ndim)]
        placement = given.get("coordinate_transformation_mode", "asymmetric")
        cropping = placement == "tf_crop_and_resize"
        region = _floats(source, 1) if cropping else []
        region = region or [0.0] * len(axes) + [1.0] * len(axes)
        maps, outside = [], np.zeros((), bool)
        for i, (axis, (length, scale)) in enumerate(zip(axes, _targets(source, axes), strict=True)):
            inputs = x.shape[axis]
            if not 0 <= length <= MAX_RESIZED_LENGTH or (length and not inputs):
                raise ValueError(f"cannot resize an axis of {inputs} to {length}")
            if length == inputs and scale == 1 and not cropping:
                continue
            positions = source_positions(
                placement, inputs, length, scale, (region[i], region[len(axes) + i])
            )
            if mode == "nearest":
                # Before opset 11 there was no choice: up rounds down, and down rounds up.
                taps = nearest_taps(
                    positions, inputs, given.get("nearest_mode", "ceil" if scale < 1 else "floor")
                )
            else:
                cubic = given["cubic_coeff_a"] if mode == "cubic" else None
                stretch = 1 / scale if given.get("antialias") and 0 < scale < 1 else 1.0
                taps = filter_taps(
                    positions, inputs, cubic, stretch, bool(given.get("exclude_outside"))
                )
            maps.append((axis, taps))
            if cropping:
                outside = outside | along((positions < 0) | (positions > inputs - 1), axis, x.ndim)
        y = g(cls(tuple(maps)), x)
        return g.Where(g.constant(outside), given["extrapolation_value"], y) if outside.any() else y


def _floats(source: Source, position: int) -> list[float]:
    content = source.constant(position)
    return [] if content is None else content.astype(np.float64).ravel().tolist()


def _targets(source: Source, axes: list[int]) -> list[tuple[int, float]]:
    """The new length of each axis, and its scale."""
    lengths, given = [source[0].shape[axis] for axis in axes], source.attributes
    sizes = source.ints(3)
    early = source.op_type == "Upsample" or source.opset < 11
    scales = given.get("scales") or _floats(source, 1 if early else 2)
    if len(sizes or scales) != len(axes) or (sizes and scales):
        raise ValueError(f"it needs either sizes or scales, one for each of {len(axes)} axes")
    if not sizes:
        if not all(0 < scale < np.inf for scale in scales):
            raise ValueError(f"scales must be positive, but are {list(scales)}")
        # In single precision, as ONNX's shape inference does it.
        return [
            (int(np.float32(scale) * np.float32(n)), scale)
            for n, scale in zip(lengths, scales, strict=True)
        ]
    scales = [size / n if n else 1.0 for size, n in zip(sizes, lengths, strict=True)]
    given.setdefault("keep_aspect_ratio_policy", "stretch")
    policies = {"stretch": None, "not_larger": min(scales), "not_smaller": max(scales)}
    if (common := one_of(source, "keep_aspect_ratio_policy", policies)) is None:
        return list(zip(sizes, scales, strict=True))
    return [(int(common * n + 0.5), common) for n in lengths]


@loads("LRN")
def load_local_response_norm(g: Emitter, source: Source) -> Results:
    x, given = cast(source[0], wide(source[0].dtype)), source.attributes
    size, channels = given["size"], x.shape[1]
    if size < 1:
        raise ValueError(f"size must be positive, but is {size}")
    near = np.arange(channels) + np.arange(size)[:, None] - (size - 1) // 2
    taps = Taps.from_table(near, ((near >= 0) & (near < channels)) * given["alpha"] / size)
    energy = g(Resample(((1, taps),)), x * x) + given["bias"]
    return cast(x * energy ** -given["beta"], source[0].dtype)
