"""Matrix products and what fuses into them."""

from typing import Any

import numpy as np

from graphcert.cases.data import integers, positive, uniform
from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import Sketch
from graphcert.suite.rewrites.table import miss, pattern

ACTIVATIONS = {
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "leaky": ("LeakyRelu", {"alpha": 0.3}),
    "leaky_default": "LeakyRelu",
    "hard_sigmoid": ("HardSigmoid", {"alpha": 0.1, "beta": 0.3}),
    "hard_sigmoid_default": "HardSigmoid",
    "hard_swish": "HardSwish",
    "elu": ("Elu", {"alpha": 0.5}),
    "selu": "Selu",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "thresholded": "ThresholdedRelu",
    "clip": ("Clip", -1.0, 2.0),
    "clip_floor": ("Clip", -1.0),
    "clip_ceiling": ("Clip", None, 2.0),
}


@pattern(
    (4, 4),
    oblong=miss(shape=(3, 5), weight=(5, 4)),
    column=miss(bias=(4, 1)),
    matrix=miss(bias=(4, 4)),
    scalar=miss(bias=()),
    bias_adds_rows=miss(shape=(1, 4), bias=(3, 4)),
    unknown_bias_adds_rows=miss(shape=(1, 4), bias=(3, 4), sizes_known=False),
    bias_adds_columns=miss(weight=(4, 1), bias=(3,)),
    bias_adds_axis=miss(bias=(2, 1, 4)),
    batched=miss(shape=(2, 4, 4)),
    batched_column=miss(shape=(2, 4, 4), bias=(4, 1)),
    batched_matrix=miss(shape=(1, 4, 4), bias=(4, 4)),
    batched_bias_adds_columns=miss(shape=(2, 4, 4), weight=(4, 1), bias=(3,)),
    batched_weight=miss(weight=(2, 4, 4)),
    vector=miss(shape=(4,)),
    vector_weight=miss(weight=(4,)),
    empty_inner=miss(shape=(3, 0), weight=(0, 4)),
    subtracted=miss(op="Sub"),
    int32=miss(dtype="int32"),
    int64=miss(dtype="int64"),
)
def matmul_add(s: Sketch, x: Ref, weight: Any = (4, 4), bias: Any = (4,), op: str = "Add") -> Any:
    """MatMul then Add is Gemm."""
    return s.op(op, s.MatMul(x, s.w(*weight)), s.w(*bias))


@pattern(
    (4, 4),
    unmoved=miss(perms=([0, 1], None), other=(4, 3)),
    second=miss(perms=(None, [1, 0])),
    second_unmoved=miss(perms=(None, [0, 1])),
    both=miss(perms=([1, 0], [1, 0])),
    default_perm=miss(perms=([], None)),
    oblong=miss(shape=(4, 3), other=(4, 3)),
    int32=miss(dtype="int32"),
    **{
        f"{side}_{name}": miss(shape=(3,) * rank, other=(3,) * rank, perms=[perm, None][::order])
        for side, order in (("left", 1), ("right", -1))
        for name, rank, perm in [
            ("last_two", 3, [0, 2, 1]),
            ("first_two", 3, [1, 0, 2]),
            ("rotated", 3, [1, 2, 0]),
            ("reversed", 3, []),
            ("batch_and_last_two", 4, [1, 0, 3, 2]),
        ]
    },
    both_first_two=miss(shape=(3, 3, 3), other=(3, 3, 3), perms=([1, 0, 2], [1, 0, 2])),
    first_two_by_matrix=miss(shape=(3, 3, 3), other=(3, 3), perms=([1, 0, 2], None)),
    vector=miss(shape=(4,), perms=([0], None)),
    by_vector=miss(other=(4,)),
    vector_by=miss(shape=(4,), perms=(None, [1, 0])),
)
def transpose_matmul(s: Sketch, x: Ref, perms: Any = ([1, 0], None), other: Any = (4, 4)) -> Any:
    """A Transpose of the last two axes becomes a flag of the product."""
    pair = zip((x, s.fed(*other)), perms, strict=True)
    y = s.MatMul(*(v if perm is None else s.Transpose(v, perm=perm or None) for v, perm in pair))
    return s.Add(y, s.w(y.shape[-1]))


@pattern(
    (4, 4),
    already_transposed=miss(transA=1),
    second=miss(at=1),
    second_already_transposed=miss(at=1, transB=1),
    bias=miss(at=2, bias=(4, 4)),
    result=miss(at=3),
    result_no_bias=miss(at=3, bias=None),
    result_no_bias_one_flag=miss(at=3, bias=None, transA=1, alpha=0.5),
    result_unmoved=miss(at=3, bias=None, perm=[0, 1]),
    second_unmoved=miss(at=1, perm=[0, 1]),
)
def transpose_gemm(
    s: Sketch, x: Ref, at: int = 0, bias: Any = (4,), perm: Any = (1, 0), **flags: Any
) -> Any:
    """A Transpose beside Gemm flips a flag."""
    operands = [x, s.fed(4, 4)] + ([] if bias is None else [s.fed(*bias)])
    if at == 3:
        return s.Transpose(s.Gemm(*operands, **flags), perm=list(perm))
    operands[at] = s.Transpose(operands[at], perm=list(perm))
    return s.Gemm(*operands, **flags)


@pattern(
    (4, 4),
    add=miss(op="Add"),
    has_bias=miss(bias=True),
    has_bias_add=miss(op="Add", bias=True, beta=0.5),
    unused_beta_add=miss(op="Add", beta=0.0),
    three_terms=miss(terms=[(4,), (4, 4)]),
    term_adds_axis=miss(terms=[(2, 4, 4)]),
    term_adds_rows=miss(shape=(1, 4), terms=[(3, 4)]),
    scaled=miss(op="Mul", bias=True),
    scaled_by_scalar=miss(op="Mul", bias=True, terms=[()], alpha=2.0, beta=0.5),
    scaled_transposed=miss(op="Mul", bias=True, transB=1),
    scaled_rows=miss(op="Mul", bias=True, terms=[(4, 1)]),
)
def gemm_sum(
    s: Sketch, x: Ref, op: str = "Sum", terms: Any = ((4,),), bias: bool = False, **flags: Any
) -> Any:
    """What is added to a Gemm becomes its bias, and a factor goes into its weight."""
    y = s.Gemm(x, s.w(4, 4), *([s.w(4)] if bias else []), **flags)
    return s.op(op, y, *(s.w(*shape) for shape in terms))


@pattern(
    (4, 4),
    **{name: miss(activation=step, alpha=0.5, beta=2.0) for name, step in ACTIVATIONS.items()},
    zero_bias=miss(bias=0.0),
    bias_starts_with_zero=miss(bias=[0, 0, 1, 0]),
    beta_zero=miss(beta=0.0),
    alpha_zero=miss(alpha=0.0),
)
def gemm_activation(
    s: Sketch, x: Ref, activation: Any = "Relu", bias: Any = None, **flags: Any
) -> Any:
    """An activation goes into Gemm; both may have an alpha and a beta."""
    return s.chain(s.Gemm(x, s.w(4, 4), s.w(4, values=bias), **flags), activation)


@pattern(
    (4, 4),
    before=miss(at=0),
    on_second=miss(at=1),
    divided=miss(op="Div"),
    divided_before=miss(at=0, op="Div"),
    dividend=miss(op="Div", order=-1, values=positive),
    dividend_before=miss(at=0, op="Div", order=-1),
    row=miss(scale=[1.0, 2.0, 3.0, 4.0]),
    column=miss(scale=[[1.0], [2.0], [3.0], [4.0]]),
    row_before=miss(at=0, scale=[1.0, 2.0, 3.0, 4.0]),
    column_before=miss(at=0, scale=[[1.0], [2.0], [3.0], [4.0]]),
    adds_axes_before=miss(at=0, scale=[[[0.5]]]),
    makes_matrix_of_vector=miss(at=0, shape=(4,), scale=[[0.5]]),
    shifted_before=miss(at=0, op="Add"),
    int_divided_before=miss(dtype="int32", at=0, op="Div", scale=2, values=integers(1, 30)),
    fine_float64=miss(dtype="float64", scale=1 / 3),
    then_activation=miss(then=[("LeakyRelu", {"alpha": 0.3})]),
    twice=miss(then=[("Div", 3.0)]),
)
def matmul_scale(
    s: Sketch,
    x: Ref,
    at: int = 2,
    op: str = "Mul",
    scale: Any = 0.5,
    order: int = 1,
    then: Any = (),
) -> Any:
    """A scalar factor on either side of MatMul becomes its alpha, or goes into the weight."""
    values = [x, s.w(4, 4, values=uniform(1, 3))]
    if at < 2:
        values[at] = s.op(op, *[values[at], scale][::order])
    y = s.MatMul(*values)
    return s.chain(s.op(op, *[y, scale][::order]) if at == 2 else y, *then)


@pattern(
    (4, 4),
    batched=miss(shape=(2, 4, 4)),
    transposed=miss(between=[("Transpose", {"perm": [1, 0]})]),
    reshaped=miss(between=[("Reshape", [2, 4, 2])]),
    reshaped_to_other_channels=miss(between=[("Reshape", [8, 2])]),
    channels_moved_back=miss(between=[("Reshape", [1, 4, 4]), ("Transpose", {"perm": [0, 2, 1]})]),
    gemm=miss(gemm={}),
    gemm_transposed=miss(gemm={"transB": 1}),
    gemm_alpha=miss(gemm={"alpha": 0.5}),
    gemm_beta=miss(gemm={"beta": 0.5}),
    default_epsilon=miss(epsilon=None),
)
def matmul_batch_norm(
    s: Sketch, x: Ref, between: Any = (), gemm: Any = None, epsilon: Any = 1e-3
) -> Any:
    """BatchNormalization folds into the columns of a weight, if those are its channels."""
    y = s.MatMul(x, s.w(4, 4)) if gemm is None else s.Gemm(x, s.w(4, 4), s.w(4), **gemm)
    return s.batch_norm(s.chain(y, *between), epsilon=epsilon)


@pattern(
    (4, 4),
    weight_first=miss(order=-1),
    relu_between=miss(between=["Relu"]),
    bias_between=miss(between=[("Add", [1.0, 2.0, 3.0, 4.0])]),
    vector_in_the_middle=miss(shape=(4, 4, 4), first=(4,)),
)
def matmul_matmul(s: Sketch, x: Ref, first: Any = (4, 4), order: int = 1, between: Any = ()) -> Any:
    """(x A) B is x (A B)."""
    return s.MatMul(*[s.chain(s.MatMul(x, s.w(*first)), *between), s.w(4, 4)][::order])


@pattern(
    (3, 4),
    permutation=miss(matrix=np.eye(4)[[0, 1, 3, 2]]),
    oblong=miss(matrix=np.eye(4, 3)),
    triangle=miss(matrix=np.triu(np.ones((4, 4)))),
    ones=miss(matrix=np.ones((4, 4))),
    diagonal=miss(matrix=np.diag([1, 2, 3, 4])),
    batched=miss(matrix=[np.eye(4)] * 2),
    zeros=miss(matrix=np.zeros((4, 2))),
)
def matmul_identity(s: Sketch, x: Ref, matrix: Any = None) -> Any:
    """A product with the identity matrix can go."""
    return s.MatMul(x, s.c(np.eye(4) if matrix is None else matrix))


@pattern((4, 4), unequal_widths=miss(widths=(2, 4, 3)), one_on_the_left=miss(last=-1))
def parallel_matmuls(s: Sketch, x: Ref, widths: Any = (4, 4), last: int = 1) -> Any:
    """Products of one input merge into one wide product, which is then split."""
    operands = [[x, s.w(4, width)] for width in widths]
    return [s.MatMul(*pair) for pair in (*operands[:-1], operands[-1][::last])]


@pattern(
    (2, 3, 4),
    regrouped=miss(after=[3, 2, 4]),
    other_rows=miss(shape=(2, 4, 3), after=[2, 4, 3]),
    batched_weight=miss(before=[3, 2, 4], weight=(3, 4, 4)),
    weight_reshaped=miss(before=[2, 3, 4], weight=(4, 4), weight_as=[1, 4, 4]),
    weight_regrouped=miss(
        shape=(2, 2, 4, 4),
        before=[4, 4, 4],
        weight=(2, 8, 4),
        weight_as=[4, 4, 4],
        after=[2, 2, 4, 4],
    ),
    batches_cross=miss(
        shape=(2, 1, 4, 4),
        before=[2, 4, 4],
        weight=(2, 4, 4),
        weight_as=[2, 1, 4, 4],
        after=[2, 2, 4, 4],
    ),
    gemm=miss(gemm={"alpha": 1.0, "beta": 1.0}),
    gemm_transposed=miss(gemm={"alpha": 1.0, "beta": 1.0, "transB": 1}),
    gemm_alpha=miss(gemm={"alpha": 0.5}),
)
def reshape_matmul(
    s: Sketch,
    x: Ref,
    before: Any = (6, 4),
    after: Any = (2, 3, 4),
    weight: Any = (4, 4),
    weight_as: Any = None,
    gemm: Any = None,
) -> Any:
    """Reshapes around a product go, and MatMul broadcasts in their place."""
    rows, w = s.Reshape(x, before), s.fed(*weight)
    w = s.Reshape(w, weight_as) if weight_as else w
    return s.Reshape(s.MatMul(rows, w) if gemm is None else s.Gemm(rows, w, s.w(4), **gemm), after)


@pattern(
    (3, 3),
    **{
        name: miss(equation=equation)
        for name, equation in {
            "result_transposed": "ij,jk->ki",
            "second_transposed": "ij,kj->ik",
            "first_transposed": "ji,jk->ik",
            "implicit": "ij,jk",
            "implicit_sorts_letters": "kj,ji",
            "elementwise": "ij,ij->ij",
            "summed": "ij,jk->i",
            "nothing_contracted": "ij,jk->ijk",
            "diagonal": "ii,ik->ik",
            "ellipsis": "...j,jk->...k",
        }.items()
    },
)
def einsum_matmul(s: Sketch, x: Ref, equation: str = "ij,jk->ik") -> Any:
    """An Einsum is a MatMul."""
    return s.Einsum(x, s.fed(3, 3), equation=equation)


@pattern(
    (3, 3),
    first_axis=miss(step=("ReduceSum", {"axes": [0]})),
    maximum=miss(step=("ReduceMax", {"axes": [1]})),
    rows_sliced=miss(step=("Slice", [1], [3], [0])),
    columns_sliced=miss(step=("Slice", [1], [3], [1])),
    columns_gathered=miss(step=("Gather", [2, 0, 0], {"axis": -1})),
    transposed=miss(step="Transpose"),
)
def through_matmul(s: Sketch, x: Ref, step: Any = ("ReduceSum", {"axes": [1]})) -> Any:
    """A sum, slice or transpose of a product moves to one of its operands."""
    return s.chain(s.MatMul(x, s.w(3, 3)), step)
