"""Where values lie. This is what `allocate` leaves for the executor.

After `allocate`, in the main graph and in every subgraph:

- Each value of static shape that a node touches, and each graph input and output, has a `place`.
  A dynamic value has none; the executor holds it by reference.
- An outer value's buffer `is_outer`, and has neither offset nor storage: it is the operand of the
  If or Loop, wherever that lies. The operand is row-major if the subgraph takes views of it.
- A value with `data` (constant, weight, state, accumulator or stash) fills a buffer whose `storage`
  is that very array, row-major, and whose `offset` is None. Views of it, and the results of nodes
  that update it, have places in that same buffer.
- Every other buffer, those of graph inputs included, has an `offset` in its graph's arena, aligned
  to `ALIGNMENT` or, if it is small, to the largest power of two that divides its size.
  The executor fills inputs before the first node and reads outputs after the last.
- A node with `is_view` is not run: its results' places must already hold the right elements. Any
  other node is run on exactly the places given, so in-place means only that two places coincide.
- `node.scratch` is an arena buffer of `op.scratch_bytes(node)` bytes if that is above zero. An If
  or Loop keeps its subgraphs' arenas there, so subgraphs are allocated first.
- `graph.arena_bytes` is the arena's size, and `graph.peak_bytes` the most bytes live at once in
  buffers that are not persistent.
"""

from dataclasses import dataclass
from typing import NamedTuple

from graphcert.interface import Array

ALIGNMENT = 64


class Layout(NamedTuple):
    """Element `i` lies at `offset + sum(i * strides)`. All are in elements, not bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: tuple[int, ...], offset: int = 0) -> "Layout":
        """Row-major with no gaps."""
        strides, step = [], 1
        for size in reversed(shape):
            strides.append(step)
            step *= max(size, 1)
        return cls(shape, tuple(reversed(strides)), offset)

    @property
    def is_dense(self) -> bool:
        dense = Layout.dense(self.shape).strides
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
        )


@dataclass(slots=True, eq=False)
class Buffer:
    """One allocation of `size` bytes: at `offset` in the arena, or else the array `storage`."""

    size: int
    offset: int | None = None
    storage: Array | None = None
    persistent: bool = False
    """Left out of the peak: constants, weights and state, but not accumulators or stashes."""
    is_outer: bool = False


class Place(NamedTuple):
    buffer: Buffer
    layout: Layout
