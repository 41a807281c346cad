"""The geometry of a window that slides over the spatial axes of `[N, C, ...]`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from types import EllipsisType
from typing import NamedTuple

Region = tuple[EllipsisType | slice, ...]


class Tap(NamedTuple):
    """One position of the kernel, and the outputs for which it falls on a real input."""

    position: int
    outputs: Region
    inputs: Region


@dataclass(frozen=True)
class Window:
    """Output `o` reads input `o * stride + k * dilation - before`, for each `k` in the kernel.

    Padding is never stored: a tap covers only the outputs for which it is inside the input.
    """

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]

    @property
    def size(self) -> int:
        return prod(self.kernel)

    @property
    def after(self) -> tuple[int, ...]:
        """How far the last window reaches past the input; negative if it stops short."""
        axes = zip(self.inputs, self.outputs, self.spans, self.strides, self.before, strict=True)
        return tuple((o - 1) * stride + span - before - i for i, o, span, stride, before in axes)

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @cached_property
    def padded(self) -> bool:
        return max(self.before + self.after) > 0

    @cached_property
    def pointwise(self) -> bool:
        """Whether each output reads just the input at its own position."""
        unit = self.size == 1 and prod(self.strides) == 1
        return unit and self.inputs == self.outputs and not any(self.before)

    @cached_property
    def taps(self) -> tuple[Tap, ...]:
        taps = []
        per_axis = [list(self._axis_taps(axis)) for axis in range(len(self.kernel))]
        for position, pairs in enumerate(product(*per_axis)):
            outputs, inputs = zip(*pairs, strict=True)
            if all(part.start < part.stop for part in outputs):
                taps.append(Tap(position, (..., *outputs), (..., *inputs)))
        return tuple(taps)

    @property
    def regular(self) -> bool:
        """Whether padding alone gives these outputs, with no input to crop first."""
        short = zip(self.after, self.strides, strict=True)
        return min(self.before) >= 0 and all(after > -stride for after, stride in short)

    def unpadded(self) -> "Window":
        """The same outputs, over an input that is just what they reach."""
        inputs = tuple(map(sum, zip(self.before, self.inputs, self.after, strict=True)))
        return replace(self, inputs=inputs, before=(0,) * len(inputs))

    def rows(self, start: int, stop: int) -> "Window":
        """The same window, for a range of the first output axis."""
        return replace(
            self,
            outputs=(stop - start, *self.outputs[1:]),
            before=(self.before[0] - start * self.strides[0], *self.before[1:]),
        )

    def _axis_taps(self, axis: int) -> Iterator[tuple[slice, slice]]:
        stride = self.strides[axis]
        for k in range(self.kernel[axis]):
            shift = k * self.dilations[axis] - self.before[axis]
            first = max(0, -(shift // stride))
            last = min(self.outputs[axis] - 1, (self.inputs[axis] - 1 - shift) // stride)
            yield (
                slice(first, last + 1),
                slice(first * stride + shift, last * stride + shift + 1, stride),
            )
