"""Transposes: merged, removed, and pushed through other operators."""

from typing import Any

import numpy as np

from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import Sketch, type_code
from graphcert.suite.rewrites.table import miss, pattern

CUBE = (3, 3, 3)
ROTATE, ROTATE_BACK = [1, 2, 0], [2, 0, 1]  # neither is its own inverse


@pattern(
    CUBE,
    same_rotation=miss(perms=[ROTATE, ROTATE]),
    order_matters=miss(perms=[[0, 2, 1], [1, 0, 2]]),
    order_matters_oblong=miss(shape=(2, 3, 4), perms=[[0, 2, 1], ROTATE]),
    default_first=miss(perms=[None, ROTATE]),
    default_second=miss(perms=[ROTATE, None]),
    both_default=miss(perms=[None, None]),
    three=miss(perms=[ROTATE, [0, 2, 1], ROTATE]),
    one_unmoved=miss(perms=[[0, 1, 2]]),
    one_default=miss(perms=[None]),
    one_keeps_shape=miss(perms=[[0, 2, 1]]),
    one_moves_unit_axis=miss(shape=(3, 1, 2), perms=[[1, 0, 2]]),
    one_crosses_unit_axis=miss(shape=(3, 1, 3), perms=[[2, 1, 0]]),
    one_with_unit_batch=miss(shape=(1, 2, 3), perms=[[0, 2, 1]]),
)
def transpose_chain(s: Sketch, x: Ref, perms: Any = (ROTATE, ROTATE_BACK)) -> Any:
    """Transposes compose, and one that moves only axes of size 1 is a Reshape."""
    return s.chain(x, *(("Transpose", {"perm": perm}) for perm in perms))


_THROUGH = {
    "cast": ("Cast", {"to": type_code("float64")}),
    "softmax": ("Softmax", {"axis": 0}),
    "softmax_default": "Softmax",
    "log_softmax": ("LogSoftmax", {"axis": -2}),
    "hardmax": ("Hardmax", {"axis": 1}),
    "cumsum": ("CumSum", np.int64(0)),
    "lp_norm": ("LpNormalization", {"axis": 0}),
    "trilu": "Trilu",
    "sum_kept": ("ReduceSum", {"axes": [0]}),
    "max_kept": ("ReduceMax", {"axes": [-1, 0]}),
    "sum_all": "ReduceSum",
    "sum_none": ("ReduceSum", {"noop_with_empty_axes": 1}),
    "arg_max": ("ArgMax", {"axis": 1}),
    "arg_min_default": "ArgMin",
    "pad": ("Pad", [1, 0, 2, 0, 1, 0]),
    "pad_axes": ("Pad", [1, 0, 2, 1], None, [0, -1]),
    "slice": ("Slice", [1], [3], [-1]),
    "slice_default_axes": ("Slice", [1, 0], [3, 1]),
    "slice_backward": ("Slice", [2, 0], [-9, 3], [0, 2], [-1, 2]),
    "tile": ("Tile", [1, 2, 3]),
    "gather": ("Gather", [2, 0], {"axis": 1}),
    "expand": ("Expand", [3, 1, 1]),
    "resize": ("Resize", None, [1.0, 2.0, 3.0]),
    "resize_sizes": ("Resize", None, None, [3, 6, 9]),
    "resize_axes": ("Resize", None, [2.0], {"axes": [0]}),
    "reshape_same": ("Reshape", [3, 3, 3]),
    "prelu": ("PRelu", [0.5, 2.0, -1.0]),
    "layer_norm": ("LayerNormalization", [0.5, 2.0, -1.0]),
    "matmul": ("MatMul", [[1.0, 2.0], [3.0, 5.0], [-1.0, 0.5]]),
}


@pattern(
    CUBE,
    **{name: miss(step=step) for name, step in _THROUGH.items()},
    not_undone=miss(back=ROTATE),
    softmax_opset11=miss(opset=11, step=("Softmax", {"axis": 1})),
    softmax_last_opset11=miss(opset=11, step=("Softmax", {"axis": 2})),
    pad_opset10=miss(opset=10, step=("Pad", {"pads": [1, 0, 2, 0, 1, 0]})),
    slice_opset9=miss(opset=9, step=("Slice", {"starts": [1, 0], "ends": [3, 1]})),
    sum_dropped=miss(step=("ReduceSum", {"axes": [1], "keepdims": 0}), back=[1, 0]),
    mean_dropped=miss(step=("ReduceMean", {"axes": [-1], "keepdims": 0}), back=[1, 0]),
    arg_max_dropped=miss(step=("ArgMax", {"axis": 0, "keepdims": 0}), back=[1, 0]),
    gather_scalar=miss(step=("Gather", np.int64(1)), back=[1, 0]),
    gather_matrix=miss(step=("Gather", [[2, 0], [1, 1]]), back=[3, 0, 1, 2]),
    squeeze=miss(shape=(3, 1, 3), step=("Squeeze", [0]), back=[1, 0]),
    squeeze_all=miss(shape=(3, 1, 3), step="Squeeze", back=[1, 0]),
    unsqueeze=miss(step=("Unsqueeze", [-2]), back=[3, 0, 1, 2]),
    flatten=miss(step="Flatten", back=[1, 0]),
    reshape_moves_unit_axis=miss(shape=(3, 1, 3), step=("Reshape", [3, 3, 1])),
    reshape_keeps_sizes=miss(shape=(2, 1, 3), step=("Reshape", [2, 1, 3])),
    reshape_splits=miss(shape=(4, 2, 2), step=("Reshape", [2, 2, 2, 2]), back=[2, 3, 0, 1]),
    shape_of=miss(shape=(2, 3, 4), step="Shape", back=None),
    part_of_shape=miss(shape=(2, 3, 4), step=("Shape", {"start": -2}), back=None),
)
def through_transposes(s: Sketch, x: Ref, step: Any = "Relu", back: Any = ROTATE_BACK) -> Any:
    """Two Transposes cancel across an operator, whose axes must then be renumbered."""
    return s.Transpose(s.chain(s.Transpose(x, perm=ROTATE), step), perm=back)


@pattern(
    CUBE,
    other_perm=miss(perm=[0, 2, 1]),
    other_not_transposed=miss(perm=None),
    vector=miss(other=(3,), perm=None),
    constant_vector=miss(other=(3,), perm=None, constant=True),
    constant_matrix=miss(other=(3, 3), perm=None, constant=True),
    lower_rank_transposed=miss(other=(3, 3), perm=[1, 0]),
    higher_rank=miss(other=(3, 1, 1, 3), perm=None),
    concat=miss(op="Concat", axis=0),
    concat_negative_axis=miss(op="Concat", axis=-1),
    concat_other_perm=miss(op="Concat", perm=[0, 2, 1], axis=1),
)
def transposed_operands(
    s: Sketch,
    x: Ref,
    other: Any = CUBE,
    perm: Any = ROTATE,
    constant: bool = False,
    op: str = "Sub",
    **attributes: Any,
) -> Any:
    """Transposes on the operands move to the result."""
    y = (s.w if constant else s.fed)(*other)
    y = s.op(
        op, s.Transpose(x, perm=ROTATE), s.Transpose(y, perm=perm) if perm else y, **attributes
    )
    return s.Transpose(y, perm=ROTATE_BACK) if len(y.shape) == 3 else y


@pattern(CUBE, top_k=miss(op="TopK", operand=[2]), default_axis=miss(axis=None))
def transposed_split(
    s: Sketch, x: Ref, op: str = "Split", operand: Any = (1, 2), axis: Any = 1
) -> Any:
    """A Transpose moves through an operator with two results, of which one is turned back."""
    first, second = s.op(op, s.Transpose(x, perm=ROTATE), operand, axis=axis, out=2)
    return s.Transpose(first, perm=ROTATE_BACK), second


@pattern(
    (1, 8, 2, 2),
    channels_first=miss(perm=[0, 1, 4, 2, 5, 3]),
    blocks_swapped=miss(perm=[0, 3, 4, 2, 5, 1]),
    image_transposed=miss(perm=[0, 3, 5, 1, 4, 2]),
    other_result_shape=miss(result=[1, 2, 2, 8]),
    space_to_depth=miss(shape=(1, 2, 4, 4), perm=[0, 3, 5, 1, 2, 4], result=[1, 8, 2, 2]),
    pixel_unshuffle=miss(shape=(1, 2, 4, 4), perm=[0, 1, 3, 5, 2, 4], result=[1, 8, 2, 2]),
    channel_shuffle=miss(split=[1, 2, 4, 2, 2], perm=[0, 2, 1, 3, 4], result=[1, 8, 2, 2]),
    shuffle_across_image=miss(split=[1, 2, 2, 8], perm=[0, 2, 1, 3], result=[1, 8, 2, 2]),
)
def pixel_shuffle(
    s: Sketch,
    x: Ref,
    split: Any = (1, 2, 2, 2, 2, 2),
    perm: Any = (0, 3, 4, 1, 5, 2),
    result: Any = (1, 2, 4, 4),
) -> Any:
    """Reshape, Transpose, Reshape is DepthToSpace or one of its kin."""
    return s.Reshape(s.Transpose(s.Reshape(x, split), perm=list(perm)), result)


@pattern((1, 8, 2, 2), other_mode=miss(mode="CRD"))
def depth_and_back(s: Sketch, x: Ref, mode: str = "DCR") -> Any:
    """SpaceToDepth undoes only one mode of DepthToSpace."""
    return s.SpaceToDepth(s.DepthToSpace(x, blocksize=2, mode=mode), blocksize=2)
