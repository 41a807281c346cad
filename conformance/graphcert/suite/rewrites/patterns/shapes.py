"""Reshapes, broadcasts, shape arithmetic and reductions."""

from typing import Any

import numpy as np

from graphcert.cases.data import integers, negative, positive
from graphcert.cases.graph_builder import Ref, tensor_type
from graphcert.suite._sketch import Sketch, type_code
from graphcert.suite.rewrites.table import miss, pattern

ALLOW_ZERO = {"allowzero": 1}


def _reshape(*sizes: int) -> tuple[str, list[int]]:
    return "Reshape", list(sizes)


def _on(op_type: str, *axes: int) -> tuple[str, dict[str, Any]]:
    return op_type, {"axes": list(axes)}


@pattern(
    (2, 3, 4),
    miss(steps=[_reshape(6, 4), _reshape(4, 6)]),
    zero_copies_middle=miss(steps=[_reshape(4, 6), _reshape(0, -1)]),
    zero_copies_second_axis=miss(steps=[_reshape(4, 2, 3), _reshape(-1, 0)]),
    zero_beyond_first_rank=miss(shape=(24,), steps=[_reshape(2, 3, 4), _reshape(6, 1, 0)]),
    zero_in_first=miss(steps=[_reshape(0, -1), _reshape(3, -1)]),
    there_and_back=miss(steps=[_reshape(6, 4), _reshape(2, 3, 4)]),
    same_rank=miss(steps=[_reshape(4, 3, 2)]),
    unknown_same_rank=miss(steps=[_reshape(-1, 0, 2)], sizes_known=False),
    same_shape=miss(steps=[_reshape(0, -1, 4)]),
    same_but_longer=miss(steps=[_reshape(2, 3, 4, 1)]),
    to_scalar=miss(shape=(1, 1), steps=[_reshape(1), _reshape()]),
    empty_allow_zero=miss(
        shape=(0, 6), steps=[_reshape(-1, 2, 3), ("Reshape", [3, 0], ALLOW_ZERO)]
    ),
    empty_all_zero=miss(
        shape=(0, 6, 2), steps=[_reshape(3, 2, -1), ("Reshape", [0, 0, 4], ALLOW_ZERO)]
    ),
    empty_allow_zero_first=miss(
        shape=(2, 0), steps=[("Reshape", [0, 5], ALLOW_ZERO), _reshape(0, 3)]
    ),
    softmax_between=miss(steps=[_reshape(4, 6), "Softmax", _reshape(2, 3, 4)]),
    relu_between=miss(steps=[_reshape(4, 6), "Relu", _reshape(0, 2, 3)]),
    bias_between=miss(steps=[_reshape(8, 3), ("Add", [1.0, 2.0, 3.0]), _reshape(2, 3, 4)]),
    transpose_between=miss(steps=[_reshape(4, 6), "Transpose", _reshape(2, 3, 4)]),
    flatten_first=miss(steps=[("Flatten", {"axis": 2}), _reshape(0, 2, 2)]),
    flatten_last=miss(steps=[_reshape(4, 3, 2), "Flatten"]),
    unsqueeze_first=miss(steps=[_on("Unsqueeze", 0), _reshape(0, 0, -1)]),
    squeeze_first=miss(shape=(1, 3, 4), steps=["Squeeze", _reshape(0, -1)]),
    flatten_axis_zero=miss(shape=(3, 4), steps=[("Flatten", {"axis": 0})]),
    flatten_past_last=miss(shape=(3, 4), steps=[("Flatten", {"axis": 2})]),
    flatten_negative_axis=miss(steps=[("Flatten", {"axis": -1})]),
    flatten_empty=miss(shape=(2, 3, 0), steps=[("Flatten", {"axis": 1})]),
    flatten_empty_front=miss(shape=(2, 0, 3), steps=[("Flatten", {"axis": 2})]),
)
def reshape_chain(s: Sketch, x: Ref, steps: Any) -> Any:
    """Reshapes in a row are the last one, unless a zero in it copies a size."""
    return s.chain(x, *steps)


@pattern(
    (3, 1, 3),
    miss(steps=[_on("Squeeze", 1), _on("Unsqueeze", 1)]),
    other_axis=miss(steps=[_on("Squeeze", 1), _on("Unsqueeze", 0)]),
    same_negative_axis=miss(steps=[_on("Squeeze", -2), _on("Unsqueeze", -2)]),
    unsqueeze_first=miss(steps=[_on("Unsqueeze", 0), _on("Squeeze", 0)]),
    unsqueeze_first_other_axis=miss(steps=[_on("Unsqueeze", 0), _on("Squeeze", 2)]),
    squeeze_all=miss(steps=[_on("Unsqueeze", 0), "Squeeze"]),
    squeeze_some=miss(steps=[_on("Unsqueeze", 0, 4), _on("Squeeze", 0)]),
    unsqueeze_before=miss(steps=[_on("Unsqueeze", 3), _on("Unsqueeze", 0)]),
    unsqueeze_after=miss(steps=[_on("Unsqueeze", 0), _on("Unsqueeze", 4)]),
    unsqueeze_same=miss(steps=[_on("Unsqueeze", 0), _on("Unsqueeze", 0)]),
    unsqueeze_negative=miss(steps=[_on("Unsqueeze", -1), _on("Unsqueeze", -3)]),
    unsqueeze_unsorted=miss(steps=[_on("Unsqueeze", 4, 0)]),
    squeeze_twice=miss(shape=(1, 3, 1, 1, 2), steps=[_on("Squeeze", 0), _on("Squeeze", 1)]),
)
def squeeze_chain(s: Sketch, x: Ref, steps: Any) -> Any:
    """Squeezes and Unsqueezes cancel or merge."""
    return s.chain(x, *steps)


@pattern(
    (3, 4),
    ones=miss(steps=[("Expand", [1, 1])]),
    shorter=miss(steps=[("Expand", [4])]),
    adds_unit_axis=miss(steps=[("Expand", [1, 3, 4])]),
    grows=miss(shape=(3, 1)),
    unknown_grows=miss(shape=(3, 1), sizes_known=False),
    same_size_crosswise=miss(shape=(3, 1), steps=[("Expand", [1, 3])]),
    to_empty=miss(shape=(3, 1), steps=[("Expand", [3, 0])]),
    twice=miss(shape=(1, 1), steps=[("Expand", [3, 1]), ("Expand", [1, 4])]),
    then_sum=miss(shape=(3, 1), steps=[("Expand", [3, 4]), _on("ReduceSum", 1)]),
    then_softmax=miss(shape=(3, 1), steps=[("Expand", [3, 4]), "Softmax"]),
    tile_ones=miss(steps=[("Tile", [1, 1])]),
    tile_one_axis=miss(steps=[("Tile", [1, 2])]),
    tile_unit_axis=miss(shape=(3, 1), steps=[("Tile", [1, 4])]),
    tile_twice=miss(steps=[("Tile", [2, 1]), ("Tile", [3, 2])]),
    tile_none=miss(steps=[("Tile", [1, 0])]),
    resize_by_one=miss(steps=[("Resize", None, [1.0, 1.0])]),
    resize_down_and_up=miss(steps=[("Resize", None, [1.0, 0.5]), ("Resize", None, [1.0, 2.0])]),
    resize_twice=miss(steps=[("Resize", None, [1.0, 2.0], {"mode": "linear"})] * 2),
)
def expand(s: Sketch, x: Ref, steps: Any = (("Expand", [3, 4]),)) -> Any:
    """An Expand, Tile or Resize that changes nothing can go."""
    return s.chain(x, *steps)


@pattern(
    (3, 1),
    other_is_narrow=miss(other=(3, 1)),
    unknown_other_is_narrow=miss(other=(3, 1), sizes_known=False),
    adds_axis=miss(grow=("Expand", [2, 3, 4])),
    adds_unit_axis=miss(grow=("Expand", [1, 3, 4])),
    tiled=miss(shape=(3, 2), grow=("Tile", [1, 2])),
    matmul=miss(op="MatMul", other=(4, 2)),
    prelu=miss(op="PRelu"),
)
def expand_operand(
    s: Sketch, x: Ref, grow: Any = ("Expand", [3, 4]), op: str = "Sub", other: Any = (3, 4)
) -> Any:
    """An operator that broadcasts needs no Expand before it, if the other operand is as large."""
    return s.op(op, s.chain(x, grow), s.fed(*other))


@pattern(
    (2, 3, 4),
    swapped_sizes=miss(picks=(1, 0)),
    negative_index=miss(picks=(-1, 1)),
    size_twice=miss(shape=(2, 3, 4), picks=(0, 0)),
    of_other_tensor=miss(source=(3, 2, 4)),
    from_second_axis=miss(start=1),
    after_constant=miss(head=[[1]]),
    doubled=miss(picks=(0,), factor=2),
    unknown=miss(shape=("n", "m", 4)),
    unknown_swapped=miss(shape=("n", "m", 4), picks=(1, 0)),
    unknown_of_other_tensor=miss(shape=("n", "m", 4), source=("m", "n", 4)),
    unknown_from_second_axis=miss(shape=("n", "m", 4), start=1),
    unknown_doubled=miss(shape=("n", "m", 4), picks=(0,), factor=2),
)
def computed_reshape(
    s: Sketch,
    x: Ref,
    picks: Any = (0, 1),
    source: Any = None,
    start: Any = None,
    head: Any = (),
    factor: int | None = None,
) -> Any:
    """A target shape gathered from the input's own becomes a constant with zeros."""
    shape = s.Shape(s.fed(*source) if source else x, start=start)
    sizes = [s.Gather(shape, np.int64(pick)) for pick in picks]
    sizes = [s.Unsqueeze(s.Mul(size, factor) if factor else size, axes=[0]) for size in sizes]
    rank = len(head) + len(picks) + 1
    target = s.Concat(*head, *sizes, [-1], axis=0)
    return s.Reshape(x, target, types=[tensor_type(x.dtype, [None] * rank)])


@pattern(
    (2, 3, 4),
    start=miss(steps=[("Shape", {"start": 1})]),
    end=miss(steps=[("Shape", {"end": -1})]),
    clamped=miss(steps=[("Shape", {"start": -9, "end": 9})]),
    start_then_gather=miss(steps=[("Shape", {"start": 1}), ("Gather", [-1, 0])]),
    reversed=miss(steps=["Shape", ("Slice", [-1], [-9], [0], [-1])]),
    size=miss(steps=["Size"]),
    rank=miss(steps=["Shape", "Shape"]),
    of_scalar=miss(shape=(), steps=["Shape"]),
    of_cast=miss(steps=[("Cast", {"to": type_code("int32")}), "Shape"]),
    of_broadcast=miss(shape=(3, 1), steps=[("Add", [1.0, 2.0]), "Shape"]),
    of_non_zero=miss(values=[0, 1, 0, 2], steps=["NonZero", "Shape"]),
    unknown=miss(shape=("n", 3, "m"), steps=["Shape"]),
    unknown_size=miss(shape=("n", 3, "m"), steps=["Size"]),
    unknown_gathered=miss(shape=("n", 3, "m"), steps=["Shape", ("Gather", [1, -1])]),
    unknown_less_a_lot=miss(
        shape=("n", "m"), steps=["Shape", ("Gather", [0]), ("Add", [-9]), "Abs"]
    ),
    unknown_as_bool=miss(
        shape=("n", "m"),
        steps=["Shape", ("Cast", {"to": type_code("bool")}), ("Cast", {"to": type_code("int64")})],
    ),
)
def shape_of(s: Sketch, x: Ref, steps: Any = ("Neg", "Shape")) -> Any:
    """Shape and Size fold to constants where the sizes are known, and only there."""
    return s.chain(x, *steps)


def _dropping(op_type: str, *axes: int) -> tuple[str, dict[str, Any]]:
    return op_type, {"axes": list(axes), "keepdims": 0}


@pattern(
    (3, 3, 3),
    miss(steps=[_on("ReduceSum", 0), _on("ReduceSum", 2)]),
    axes_shift=miss(steps=[_dropping("ReduceSum", 0), _dropping("ReduceSum", 1)]),
    same_axis_twice=miss(steps=[_dropping("ReduceSum", 0)] * 2),
    negative_axes=miss(steps=[_dropping("ReduceMax", -1)] * 2),
    kept_then_dropped=miss(steps=[_on("ReduceMean", 0), _dropping("ReduceMean", 1)]),
    **{
        f"{first}_{second}".lower(): miss(
            steps=[_on(f"Reduce{first}", 0), _on(f"Reduce{second}", 1)]
        )
        for first, second in [
            ("Max", "Min"),
            ("Sum", "Mean"),
            ("SumSquare", "SumSquare"),
            ("L2", "L2"),
            ("LogSumExp", "LogSumExp"),
        ]
    },
    int_means=miss(
        dtype="int32",
        values=integers(0, 9),
        steps=[_on("ReduceSum", 0), ("Div", 3), _on("ReduceSum", 1), ("Div", 3)],
    ),
    then_unsqueeze=miss(steps=[_dropping("ReduceSum", 1), _on("Unsqueeze", 1)]),
    then_unsqueeze_elsewhere=miss(steps=[_dropping("ReduceSum", 1), _on("Unsqueeze", 0)]),
    then_squeeze=miss(steps=[_on("ReduceSum", 0, 1), _on("Squeeze", 1)]),
    after_unsqueeze=miss(steps=[_on("Unsqueeze", 1), _dropping("ReduceSum", 2)]),
    after_reshape=miss(steps=[_reshape(3, 9), _dropping("ReduceMax", 1)]),
    over_count=miss(steps=[_on("ReduceSum", 1), ("Div", 3.0)]),
    over_other_count=miss(shape=(2, 3, 4), steps=[_on("ReduceSum", 1), ("Div", 4.0)]),
    over_one_count_of_two=miss(steps=[_on("ReduceSum", 0, 1), ("Div", 3.0)]),
    max_of_negated=miss(steps=["Neg", _on("ReduceMax", 1)]),
    max_of_scaled=miss(steps=[("Mul", -2.0), _on("ReduceMax", 1)]),
    arg_max_of_scaled=miss(steps=[("Mul", -2.0), "ArgMax"]),
    arg_max_of_relu=miss(values=negative, steps=["Relu", "ArgMax"]),
    last_arg_max_of_negated=miss(
        values=[1, 1, 2], steps=["Neg", ("ArgMax", {"axis": 2, "select_last_index": 1})]
    ),
    sum_of_shifted=miss(steps=[("Add", 2.0), _on("ReduceSum", 1)]),
    sum_of_weighted=miss(steps=[("Mul", [1.0, 2.0, 3.0]), _on("ReduceSum", 2)]),
    sum_of_squares=miss(steps=[("Pow", 2.0), _on("ReduceSum", 1), "Sqrt"]),
    sum_of_cubes=miss(steps=[("Pow", 3.0), _on("ReduceSum", 1)]),
    sum_of_sizes=miss(steps=["Abs", _dropping("ReduceSum", 1)]),
    log_sum_exp=miss(steps=["Exp", _dropping("ReduceSum", 1), "Log"]),
    log_mean_exp=miss(steps=["Exp", _on("ReduceMean", 1), "Log"]),
)
def reduce_chain(s: Sketch, x: Ref, steps: Any) -> Any:
    """Reductions merge with each other and with their neighbours."""
    return s.chain(x, *steps)


@pattern(
    (3, 1, 2),
    **{op.lower(): miss(op=f"Reduce{op}") for op in ("L1", "L2", "SumSquare", "LogSumExp")},
    log_sum=miss(op="ReduceLogSum", values=positive),
    dropped=miss(keepdims=0),
    no_axes=miss(axes=None),
    empty_axes=miss(axes=[]),
    empty_axes_no_op=miss(axes=[], noop_with_empty_axes=1),
    softmax=miss(op="Softmax", axes=None, axis=1),
    arg_max=miss(op="ArgMax", axes=None, axis=1),
    image=miss(shape=(2, 2, 3, 3), op="ReduceMean", axes=[2, 3]),
    image_dropped=miss(shape=(2, 2, 3, 3), op="ReduceMean", axes=[2, 3], keepdims=0),
    part_of_volume=miss(shape=(1, 2, 2, 3, 3), op="ReduceMean", axes=[2, 3]),
)
def trivial_reduce(
    s: Sketch, x: Ref, op: str = "ReduceSum", axes: Any = (1,), **attributes: Any
) -> Any:
    """A reduction over one element can go, and one over an image is a global pool."""
    return s.op(op, x, axes=axes, **attributes)
