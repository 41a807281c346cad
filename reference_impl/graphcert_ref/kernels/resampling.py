"""Linear maps along one axis, in which each output is a weighted sum of a few inputs.

Resizing, average pooling and padding by reflection are all products of such maps. The transpose
of one is another, so their gradients need no kernel of their own.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphcert.interface import Array
from graphcert_ref.kernels.blocks import blocks, widened


@dataclass(frozen=True, eq=False, repr=False)
class Taps:
    """`y[o] = sum(weights[t, o] * x[indices[t, o]] for t in taps)`."""

    indices: Array
    weights: Array

    @classmethod
    def of(cls, sources: Array, targets: Array, weights: Array, length: int) -> "Taps":
        """The map with these matrix entries, and `length` outputs."""
        kept = np.flatnonzero(weights)
        kept = kept[np.argsort(targets[kept], kind="stable")]
        sources, targets, weights = sources[kept], targets[kept], weights[kept]
        rank = np.arange(len(targets)) - np.searchsorted(targets, targets)
        indices = np.zeros((rank.max(initial=0) + 1, length), np.int64)
        table = np.zeros(indices.shape)
        indices[rank, targets], table[rank, targets] = sources, weights
        return cls(indices, table)

    @classmethod
    def from_table(cls, indices: Array, weights: Array) -> "Taps":
        """From `[taps, outputs]` tables, whose indices may be anything where the weight is zero."""
        targets = np.broadcast_to(np.arange(indices.shape[1]), indices.shape)
        return cls.of(indices.ravel(), targets.ravel(), weights.ravel(), indices.shape[1])

    @classmethod
    def selecting(cls, indices: Array) -> "Taps":
        return cls(indices.astype(np.int64)[None], np.ones((1, len(indices))))

    def transposed(self, inputs: int) -> "Taps":
        outputs = np.broadcast_to(np.arange(self.indices.shape[1]), self.indices.shape)
        return Taps.of(outputs.ravel(), self.indices.ravel(), self.weights.ravel(), inputs)

    @property
    def length(self) -> int:
        return int(self.indices.shape[1])

    @cached_property
    def selects(self) -> bool:
        """Whether the map only copies elements."""
        return len(self.weights) == 1 and bool((self.weights == 1).all())

    def keeps(self, inputs: int) -> bool:
        return self.selects and np.array_equal(self.indices[0], np.arange(inputs))

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self.indices.tobytes() + self.weights.tobytes()).hexdigest()[:32]

    def __repr__(self) -> str:
        """Tells maps apart, since ops are compared by their text."""
        return f"Taps({len(self.indices)}x{self.length}, {self._digest})"

    def apply(self, x: Array, axis: int) -> Array:
        if self.selects:
            return np.asarray(x.take(self.indices[0], axis))
        terms = widened(x).take(self.indices, axis)
        terms *= self.weights.astype(terms.dtype).reshape(
            *self.weights.shape, *[1] * (x.ndim - axis - 1)
        )
        # Zero times infinity must not be NaN.
        terms[(slice(None),) * axis + (self.weights == 0,)] = 0
        result: Array = terms.sum(axis)
        return result


def resample(x: Array, maps: Sequence[tuple[int, Taps]], y: Array) -> None:
    """Apply a map to each of some axes."""
    if not x.size:
        y[...] = 0
        return
    larger = [max(pair) for pair in zip(x.shape, y.shape, strict=True)]
    for block in blocks(larger, whole=[axis for axis, _ in maps]):
        piece = x[block]
        for axis, taps in maps:
            piece = taps.apply(piece, axis)
        y[block] = piece


def source_positions(
    mode: str, inputs: int, outputs: int, scale: float, crop: tuple[float, float]
) -> Array:
    """Where each output of Resize lies in the input, by `coordinate_transformation_mode`."""
    steps = np.arange(outputs, dtype=np.float64)
    centred = (steps + 0.5) / scale - 0.5
    match mode:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + inputs / 2 * (1 - outputs / (scale * inputs))
        case "pytorch_half_pixel":
            return centred if outputs > 1 else np.zeros(outputs)
        case "align_corners":
            return steps * (inputs - 1) / (outputs - 1) if outputs > 1 else np.zeros(outputs)
        case "asymmetric":
            return steps / scale
        case "tf_half_pixel_for_nn":
            return (steps + 0.5) / scale
        case "tf_crop_and_resize":
            start, end = crop
            fraction = steps / (outputs - 1) if outputs > 1 else np.full(outputs, 0.5)
            return (start + fraction * (end - start)) * (inputs - 1)
    raise ValueError(f"unknown coordinate_transformation_mode {mode!r}")


def nearest_taps(positions: Array, inputs: int, rounding: str) -> Taps:
    # A position that is whole, or a half, but for the rounding of a division, is taken as exact.
    positions = positions.round(9)
    rounded = {
        "round_prefer_floor": np.ceil(positions - 0.5),
        "round_prefer_ceil": np.floor(positions + 0.5),
        "floor": np.floor(positions),
        "ceil": np.ceil(positions),
    }
    if rounding not in rounded:
        raise ValueError(f"unknown nearest_mode {rounding!r}")
    return Taps.selecting(rounded[rounding].clip(0, inputs - 1))


def filter_taps(
    positions: Array, inputs: int, cubic: float | None, stretch: float, exclude_outside: bool
) -> Taps:
    """A tent filter, or Keys' with the coefficient `cubic`, widened `stretch` times."""
    reach = int(np.ceil((1 if cubic is None else 2) * stretch))
    indices = np.floor(positions).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    d = np.abs(indices - positions) / stretch
    if cubic is None:
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, cubic * (d - 1) * (d - 2) ** 2
        weights = np.where(d < 1, near, np.where(d < 2, far, 0))
    if exclude_outside:
        weights *= (indices >= 0) & (indices < inputs)
    total = weights.sum(0)
    return Taps.from_table(indices.clip(0, inputs - 1), weights / np.where(total == 0, 1, total))
