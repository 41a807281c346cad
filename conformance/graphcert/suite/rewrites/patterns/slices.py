"""Slices, gathers, splits, concatenations, pads and scatters."""

from typing import Any

import numpy as np

from graphcert.cases.data import negative
from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import END, Sketch, several
from graphcert.suite.rewrites.table import miss, pattern

SQUARE = (6, 6)


def _cut(start: int, end: int, axis: int = 0, step: int = 1) -> tuple[Any, ...]:
    return "Slice", [start], [end], [axis], [step]


def _pick(indices: Any, axis: int = 0) -> tuple[Any, ...]:
    return "Gather", np.asarray(indices, "int64"), {"axis": axis}


@pattern(
    SQUARE,
    miss(steps=[_cut(0, END)]),
    exact_end=miss(steps=[_cut(0, 6)]),
    all_but_last=miss(steps=[_cut(0, -1)]),
    from_minus_one=miss(steps=[_cut(-1, END)]),
    every_other=miss(steps=[_cut(0, END, 0, 2)]),
    backward=miss(steps=[_cut(-1, -END, 0, -1)]),
    backward_to_zero=miss(steps=[_cut(5, 0, 0, -1)]),
    end_of_other_axis=miss(shape=(4, 6), steps=[_cut(0, 4, 1)]),
    second_axis_cut=miss(steps=[("Slice", [0, 1], [END, END])]),
    unknown_size=miss(shape=("m", 2), steps=[_cut(0, 2)]),
    twice=miss(steps=[_cut(1, 5), _cut(1, 3)]),
    twice_past_the_end=miss(steps=[_cut(1, 4), _cut(1, END)]),
    twice_from_the_end=miss(steps=[_cut(1, 5), _cut(-3, -1)]),
    twice_strided=miss(steps=[_cut(0, 6, 0, 2), _cut(1, 3)]),
    twice_backward=miss(steps=[_cut(4, 0, 0, -1), _cut(-1, -END, 0, -1)]),
    two_axes=miss(steps=[_cut(1, 5), _cut(2, 4, 1)]),
    one_axis_two_names=miss(steps=[_cut(1, 5, 1), _cut(1, 3, -1)]),
    attributes=miss(opset=9, steps=[("Slice", {"starts": [0], "ends": [-1]})]),
    after_softmax=miss(steps=["Softmax", _cut(1, 3, 1)]),
    after_bias=miss(steps=[("Add", [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), _cut(1, 3)]),
    after_broadcast=miss(shape=(1, 2), steps=[("Add", [[1.0], [2.0], [3.0]]), _cut(1, 3)]),
)
def slice_chain(s: Sketch, x: Ref, steps: Any) -> Any:
    """A Slice of everything can go, and Slices in a row merge."""
    return s.chain(x, *steps)


@pattern(
    (4, 4),
    miss(steps=[_pick([0, 1, 2, 3])]),
    permuted=miss(steps=[_pick([0, 2, 1, 3])]),
    repeated=miss(steps=[_pick([0, 1, 1, 3])]),
    prefix=miss(steps=[_pick([0, 1, 2])]),
    matrix=miss(steps=[_pick([[0, 1], [2, 3]])]),
    strided=miss(steps=[_pick([1, 3], 1)]),
    descending=miss(steps=[_pick([3, 2, 1, 0], -1)]),
    up_to_last=miss(steps=[_pick([-2, -1])]),
    across_zero=miss(steps=[_pick([-1, 0, 1])]),
    scalar=miss(steps=[_pick(2)]),
    scalar_last=miss(steps=[_pick(-1, 1)]),
    only_row=miss(shape=(1, 4), steps=[_pick(0)]),
    only_row_twice=miss(shape=(1, 4), steps=[_pick([0, 0])]),
    twice=miss(steps=[_pick([3, 0, 1]), _pick([-1, 0])]),
    two_axes=miss(steps=[_pick([3, 0, 1]), _pick([2, 0], 1)]),
    scalar_shifts_axes=miss(shape=(3, 3, 3), steps=[_pick(1), _pick(2, 1)]),
    then_unsqueeze=miss(steps=[_pick(2), ("Unsqueeze", [1])]),
    elements=miss(steps=[("GatherElements", [[0, 0], [1, 1], [2, 2], [3, 3]])]),
)
def gather_chain(s: Sketch, x: Ref, steps: Any) -> Any:
    """A Gather of a regular run of indices is a Slice, or nothing."""
    return s.chain(x, *steps)


@pattern(
    SQUARE,
    strided=miss(bounds=(0, 6, 2)),
    from_the_end=miss(bounds=(-3, 0, 1)),
    across_zero=miss(bounds=(-2, 2, 1)),
    down_to_zero=miss(bounds=(3, -1, -1)),
    fed_from_the_end=miss(bounds=(-3, 0, 1), fed=True),
    fed_across_zero=miss(bounds=(-2, 2, 1), fed=True),
    fed_down_to_zero=miss(bounds=(3, -1, -1), fed=True),
    fed_bounds=miss(fed=True),
)
def range_gather(s: Sketch, x: Ref, bounds: Any = (1, 4, 1), fed: bool = False) -> Any:
    """A Gather of a Range is a Slice, unless indices are negative."""
    operands = [s.fed(values=n, dtype="int64") if fed else np.int64(n) for n in bounds]
    return s.Gather(x, s.Range(*operands), axis=1)


@pattern(
    SQUARE,
    miss(parts=[_cut(0, 3), _cut(3, 6)]),
    listed_backward=miss(parts=[_cut(3, 6), _cut(0, 3)]),
    uneven=miss(parts=[_cut(0, 1), _cut(1, END)]),
    overlap=miss(parts=[_cut(0, 4), _cut(2, 6)]),
    overlap_and_gap=miss(parts=[_cut(0, 3), _cut(2, 5)]),
    unknown_short=miss(parts=[_cut(0, 2), _cut(2, 4)], sizes_known=False),
    gap=miss(parts=[_cut(0, 2), _cut(4, 6)]),
    short=miss(parts=[_cut(0, 2), _cut(2, 4)]),
    strided=miss(parts=[_cut(0, 3), _cut(3, 6, 0, 2)]),
    two_axes=miss(parts=[_cut(0, 3), _cut(3, 6, 1)]),
    odd_last_axis=miss(shape=(2, 5), parts=[_cut(0, 2, -1), _cut(2, 5, -1)]),
    gathers=miss(shape=(3, 3), parts=[_pick(1), _pick(0), _pick(-1)]),
    gathers_repeat=miss(shape=(3, 3), parts=[_pick(0), _pick(2), _pick(-1)]),
    gathers_of_two_ranks=miss(shape=(3, 3), parts=[_pick(0), _pick([1]), _cut(2, 3)]),
)
def slices_split(s: Sketch, x: Ref, parts: Any) -> Any:
    """Slices or Gathers that tile an axis are one Split."""
    return [s.chain(x, part) for part in parts]


@pattern(
    SQUARE,
    reordered=miss(order=(1, 2, 0)),
    one_left_out=miss(order=(0, 1)),
    one_twice=miss(order=(0, 1, 1)),
    one_more=miss(order=(0, 1, 2, 0)),
    other_axis=miss(axis=1),
    uneven=miss(sizes=[1, 3, 2]),
    one_part=miss(sizes=[6], order=(0,)),
)
def split_concat(
    s: Sketch, x: Ref, sizes: Any = (2, 2, 2), order: Any = (0, 1, 2), axis: int = 0
) -> Any:
    """A Concat of all the parts of a Split, in order, undoes it."""
    parts = several(s.Split(x, split=list(sizes), axis=0, out=len(sizes)))
    return s.Concat(*(parts[index] for index in order), axis=axis)


@pattern(
    (2, 6),
    other_sizes=miss(sizes=[4, 2]),
    other_axis=miss(axis=-1),
    halves=miss(sizes=None),
    sliced=miss(parts=[_cut(0, 2), _cut(2, 6)]),
    sliced_across=miss(parts=[_cut(1, 3), _cut(0, 4)]),
    sliced_inside=miss(parts=[_cut(3, 5), _cut(-4, END)]),
    sliced_strided=miss(parts=[_cut(0, 2), _cut(2, 6, 0, 2)]),
    sliced_on_other_axis=miss(parts=[_cut(0, 2, 1), _cut(2, 6, 1)]),
    gathered=miss(parts=[_pick(1), _pick(-1), _pick([2])]),
)
def concat_split(s: Sketch, x: Ref, sizes: Any = (2, 4), axis: int = 0, parts: Any = None) -> Any:
    """A Split or Slice at the seams of a Concat gives back its inputs."""
    whole = s.Concat(x, s.fed(4, 6), axis=0)
    if parts:
        return [s.chain(whole, part) for part in parts]
    return s.Split(
        whole, axis=axis, out=2, **({"split": list(sizes)} if sizes else {"num_outputs": 2})
    )


@pattern(
    (2, 2),
    other_axis=miss(inner=1, last=(2, 4)),
    same_axis_two_names=miss(inner=-2),
    inner_last=miss(order=-1),
    empty_part=miss(last=(0, 2)),
    part_of_unknown_size=miss(last=("n", 2)),
    all_empty=miss(shape=(2, 0), last=(3, 0)),
)
def concat_concat(s: Sketch, x: Ref, inner: int = 0, last: Any = (3, 2), order: int = 1) -> Any:
    """Concats on one axis flatten, and empty parts can go."""
    return s.Concat(*[s.Concat(x, s.w(*x.shape), axis=inner), s.fed(*last)][::order], axis=0)


@pattern(
    (2, 3),
    summed=miss(then=[("ReduceSum", {"axes": [0]})]),
    max_of_rows=miss(then=[("ReduceMax", {"axes": [0], "keepdims": 0})]),
    constants_apart=miss(constants=True),
)
def concat_self(s: Sketch, x: Ref, then: Any = (), constants: bool = False) -> Any:
    """A Concat of one value with itself is a Tile, and not a broadcast."""
    return s.chain(s.Concat(*([s.w(1, 3), x, s.w(1, 3)] if constants else [x, x]), axis=0), *then)


@pattern(
    (1, 2, 4, 4),
    columns_first=miss(phases=[(0, 0), (1, 0), (0, 1), (1, 1)]),
    phase_twice=miss(phases=[(0, 0), (0, 1), (0, 1), (1, 1)]),
    unknown_stops_short=miss(shape=(1, 2, 6, 6), end=4, sizes_known=False),
    stops_short=miss(shape=(1, 2, 6, 6), end=4),
)
def slices_to_depth(
    s: Sketch, x: Ref, phases: Any = ((0, 0), (0, 1), (1, 0), (1, 1)), end: int = END
) -> Any:
    """The four phases of an image, joined on the channels, are SpaceToDepth."""
    return s.Concat(*(s.Slice(x, phase, [end, end], [2, 3], [2, 2]) for phase in phases), axis=1)


def _pad(*pads: int, value: float | None = None, mode: str = "constant") -> tuple[Any, ...]:
    return "Pad", list(pads), value, {"mode": mode}


@pattern(
    (4, 4),
    miss(steps=[_pad(1, 0, 0, 1, value=0.0), _pad(0, 2, 1, 0, value=0.0)]),
    nothing=miss(steps=[_pad(0, 0, 0, 0)]),
    shift=miss(steps=[_pad(1, 0, -1, 0)]),
    only_at_the_end=miss(steps=[_pad(0, 0, 0, 1)]),
    other_values=miss(steps=[_pad(1, 0, 0, 1, value=2.0), _pad(0, 1, 1, 0)]),
    reflected_twice=miss(steps=[_pad(0, 1, 0, 1, mode="reflect")] * 2),
    other_modes=miss(steps=[_pad(0, 1, 0, 1), _pad(0, 1, 0, 1, mode="edge")]),
    crop_then_pad=miss(steps=[_pad(-1, 0, 0, -1), _pad(1, 0, 0, 1)]),
    sliced_off=miss(steps=[_pad(1, 0, 1, 0), _cut(1, 5)]),
    sliced_off_centre=miss(steps=[_pad(1, 0, 1, 0), _cut(0, 4)]),
    slice_then_pad=miss(steps=[_cut(1, 3), _pad(1, 0, 1, 0)]),
    then_sigmoid=miss(steps=[_pad(1, 0, 0, 1), "Sigmoid"]),
    then_relu=miss(steps=[_pad(1, 0, 0, 1, value=-1.0), "Relu"]),
    then_shifted=miss(steps=[_pad(1, 0, 0, 1), ("Add", 1.0)]),
    then_mean=miss(steps=[_pad(1, 0, 1, 0), ("ReduceMean", {"axes": [0]})]),
    then_max=miss(values=negative, steps=[_pad(1, 0, 1, 0), ("ReduceMax", {"axes": [0]})]),
)
def pad_chain(s: Sketch, x: Ref, steps: Any) -> Any:
    """Pads merge, cancel with Slices, and move past operators that keep zero."""
    return s.chain(x, *steps)


@pattern(
    (3, 2),
    permuted=miss(rows=[1, 0, 2]),
    some_rows=miss(rows=[0, 1]),
    added=miss(reduction="add"),
    multiplied=miss(reduction="mul"),
    repeated_and_added=miss(rows=[0, 0, 2], reduction="add"),
    read_back=miss(rows=[0, 2], reduction="add", read_back=True),
)
def scatter_all(
    s: Sketch, x: Ref, rows: Any = (0, 1, 2), reduction: Any = None, read_back: bool = False
) -> Any:
    """A ScatterND that replaces every row, in order, is its updates."""
    indices = [[row] for row in rows]
    y = s.ScatterND(x, indices, s.fed(len(rows), 2), reduction=reduction)
    return s.GatherND(y, indices) if read_back else y


@pattern(
    (4, 3),
    from_the_end=miss(position=-1),
    ragged=miss(split=np.int64(3)),
    sizes=miss(split=[1, 3]),
    sizes_keep_their_axis=miss(split=[1, 3], position=0, keepdims=0),
    axis_dropped=miss(keepdims=0),
    joined=miss(position=None),
    stacked=miss(position=None, new_axis=1),
)
def through_sequence(
    s: Sketch, x: Ref, split: Any = None, position: Any = 1, keepdims: int = 1, new_axis: int = 0
) -> Any:
    """A sequence of known length dissolves into Split and Concat."""
    items = s.SplitToSequence(x, *([] if split is None else [split]), keepdims=keepdims)
    if position is None:
        return s.ConcatFromSequence(items, axis=-1, new_axis=new_axis)
    return s.SequenceAt(items, np.int64(position))


@pattern(
    (2, 3),
    reordered=miss(pads=([2, 0, 0, 0], [0, 0, 2, 0])),
    three_reordered=miss(pads=([2, 0, 2, 0], [4, 0, 0, 0], [0, 0, 4, 0])),
    overlapping=miss(pads=([0, 0, 1, 0], [1, 0, 0, 0])),
    gap=miss(pads=([0, 0, 3, 0], [3, 0, 0, 0])),
    short=miss(pads=([0, 0, 3, 0], [2, 0, 1, 0])),
    diagonal=miss(pads=([0, 0, 2, 3], [2, 3, 0, 0])),
    filled=miss(fill=0.5),
)
def padded_sum(
    s: Sketch, x: Ref, pads: Any = ([0, 0, 2, 0], [2, 0, 0, 0]), fill: float = 0.0
) -> Any:
    """A sum of zero-padded pieces that tile one axis is their Concat."""
    pieces = [x, *(s.fed(*x.shape) for _ in pads[1:])]
    return s.Sum(
        *(s.Pad(piece, amounts, fill) for piece, amounts in zip(pieces, pads, strict=True))
    )
