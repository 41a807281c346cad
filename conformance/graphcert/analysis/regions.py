"""The bytes that a value occupies, and whether two values share any."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (registers bfloat16 and the like with numpy)
import numpy as np

from graphcert.interface import Array, Plan, Value
from graphcert.judge.observation import BackendError

MAX_RUNS = 1 << 24


class Region(NamedTuple):
    """Runs of `run` bytes, repeated along `axes` (count, stride), from `start` up to `end`."""

    space: str | None
    """The buffer, or None for the arena."""
    start: int
    end: int
    run: int
    axes: tuple[tuple[int, int], ...] = ()

    def starts(self) -> Array:
        if prod(count for count, _ in self.axes) > MAX_RUNS:
            raise BackendError(
                f"a value of the plan lies in over {MAX_RUNS:,} separate runs of bytes"
            )
        starts: Array = np.array([self.start])
        for count, stride in self.axes:
            starts = np.add.outer(np.arange(count) * stride, starts).ravel()
        return np.sort(starts)

    def overlaps(self, other: "Region") -> bool:
        if self.space != other.space or self.end <= other.start or other.end <= self.start:
            return False
        if self.start == other.start or not (self.axes or other.axes):
            return True
        ours, theirs = self.starts(), other.starts()
        ending_later = np.searchsorted(theirs + other.run, ours, side="right")
        return bool(np.any(ending_later < np.searchsorted(theirs, ours + self.run)))

    def lies_within(self, others: Sequence["Region"]) -> bool:
        """Whether each of its bytes belongs to one of the others."""
        others = [other for other in others if other.space == self.space]
        if any(
            o == self or (not o.axes and o.start <= self.start <= self.end <= o.end) for o in others
        ):
            return True
        if not others:
            return False
        runs = [other.starts() for other in others]
        starts = np.concatenate(runs)
        ends = np.concatenate([s + other.run for s, other in zip(runs, others, strict=True)])
        order = np.argsort(starts)
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        gap = starts[1:] > reach[:-1]
        starts, reach = starts[np.r_[True, gap]], reach[np.r_[gap, True]]
        ours = self.starts()
        holder = np.searchsorted(starts, ours, side="right") - 1
        return bool(np.all((holder >= 0) & (ours + self.run <= reach[holder])))


def item_size(dtype: str) -> int | None:
    """None for a name that numpy does not know."""
    return np.dtype(dtype).itemsize if dtype in np.sctypeDict else None


def strides_of(value: Value) -> list[int]:
    """In bytes, for a value with a place and a shape."""
    assert value.place is not None and value.shape is not None
    if value.place.strides is not None:
        return list(value.place.strides)
    size = item_size(value.dtype) or 0
    return [size * prod(value.shape[axis + 1 :]) for axis in range(len(value.shape))]


def region_in_buffer(value: Value) -> Region | None:
    """None for a value with no place, no known shape or no elements."""
    place, run = value.place, item_size(value.dtype)
    if place is None or value.shape is None or not run or 0 in value.shape:
        return None
    start = place.offset
    if place.strides is None:
        run *= prod(value.shape)
        return Region(place.buffer, start, start + run, run)
    pairs = list(zip(place.strides, value.shape, strict=True))
    start += sum(stride * (count - 1) for stride, count in pairs if stride < 0)
    axes: list[tuple[int, int]] = []
    for stride, count in sorted((abs(stride), count) for stride, count in pairs if count > 1):
        if not axes and stride <= run:
            run += stride * (count - 1)
        else:
            axes.append((count, stride))
    end = start + run + sum(stride * (count - 1) for count, stride in axes)
    return Region(place.buffer, start, end, run, tuple(axes))


def regions_of(plan: Plan) -> dict[str, Region]:
    """Where each value lies. Buffers in the arena share one space, so they can collide."""
    regions = {}
    for name, value in plan.values.items():
        if value.place is not None and (region := region_in_buffer(value)) is not None:
            if (base := plan.buffers[value.place.buffer].arena_offset) is not None:
                region = Region(None, base + region.start, base + region.end, *region[3:])
            regions[name] = region
    return regions


class RegionIndex:
    """Named regions, kept sorted by space, size class and start, so a query looks at few."""

    def __init__(self, regions: dict[str, Region]) -> None:
        self._regions = regions
        self._spaces: dict[str | None, dict[int, list[tuple[int, str]]]] = {}

    def _row(self, region: Region) -> list[tuple[int, str]]:
        width = 1 << (region.end - region.start - 1).bit_length()
        return self._spaces.setdefault(region.space, {}).setdefault(width, [])

    def add(self, name: str) -> None:
        region = self._regions[name]
        insort(self._row(region), (region.start, name))

    def discard(self, name: str) -> None:
        region = self._regions[name]
        row, entry = self._row(region), (region.start, name)
        at = bisect_left(row, entry)
        if row[at : at + 1] == [entry]:
            del row[at]

    def overlapping(self, region: Region) -> Iterator[str]:
        for width, row in self._spaces.get(region.space, {}).items():
            first = bisect_left(row, (region.start - width + 1,))
            for _, name in row[first : bisect_left(row, (region.end,), first)]:
                if region.overlaps(self._regions[name]):
                    yield name
