"""Elementwise operators, reductions and products."""

import numpy as np

from graphcert.cases.data import positive, uniform
from graphcert.suite.gradients.common import family, on

X = (2, 3)
CUBE = (3, 3, 3)
INSIDE_ONE = uniform(-0.9, 0.9)
WIDE = np.array([[-4.5, -2.2, -0.7], [0.4, 1.7, 3.6]])  # on every piece of the piecewise ones

family(
    "unary",
    "GRD-1",
    "The derivative of one elementwise operator, with its attributes.",
    {
        **{
            op.lower(): on(op, X, values=WIDE)
            for op in [
                "Abs",
                "Neg",
                "Exp",
                "Reciprocal",
                "Sin",
                "Cos",
                "Atan",
                "Sinh",
                "Cosh",
                "Asinh",
                "Tanh",
                "Erf",
                "Sigmoid",
                "Relu",
                "Softplus",
                "Softsign",
                "HardSwish",
                "Mish",
                "Gelu",
                "Selu",
                "Identity",
                "Dropout",
            ]
        },
        **{op.lower(): on(op, X, values=INSIDE_ONE) for op in ("Tan", "Asin", "Acos", "Atanh")},
        **{op.lower(): on(op, X, values=uniform(1.2, 3)) for op in ("Log", "Sqrt", "Acosh")},
        **{
            op.lower(): on(op, X, values=WIDE, alpha=0.6)
            for op in ("LeakyRelu", "Elu", "Celu", "ThresholdedRelu")
        },
        "hardsigmoid": on("HardSigmoid", X, values=WIDE, alpha=0.3, beta=0.4),
        "shrink": on("Shrink", X, values=WIDE, lambd=1.0, bias=0.3),
        "gelu_tanh": on("Gelu", X, values=WIDE, approximate="tanh"),
        "clip": on("Clip", X, values=WIDE, min=-1.0, max=2.0),
        "clip_bounds": lambda s: s.Clip(s.fed(*X, values=WIDE), s.fed(values=-1), s.fed(values=2)),
        "cast": lambda s: s.cast(s.cast(s.fed(*X), "float64"), "float32"),
    },
    opset=20,
)

family(
    "opset24",
    "GRD-1",
    "The derivative of Swish has its attribute in two places.",
    {"swish": on("Swish", X, values=WIDE, alpha=0.6)},
    opset=24,
)

_BROADCASTS = {"row": (X, (3,)), "both": ((3, 1), (2, 1, 3)), "scalar_first": ((), X)}
_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min")
family(
    "broadcast",
    "GRD-2",
    "The gradient of a broadcast operand is summed back to its own shape.",
    {
        **{
            f"{op.lower()}-{name}": on(op, *shapes, values=positive if op == "Pow" else None)
            for op in _BINARY
            for name, shapes in _BROADCASTS.items()
        },
        "prelu": on("PRelu", (2, 3, 3), (3, 1)),
        "sum": on("Sum", X, (3,), (2, 1)),
        "mean": on("Mean", X, X, X),
        "max_of_three": on("Max", X, (3,), (2, 1)),
        "where": lambda s: s.Where(s.fed(3, 3, dtype="bool"), s.fed(3), s.fed(3, 1)),
        "expand": lambda s: s.Expand(s.fed(3, 1), [2, 1, 3]),
        "pow_negative_base": lambda s: s.Pow(s.fed(*X), 3.0),
    },
)

_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
family(
    "reduce",
    "GRD-1",
    "A reduction spreads its gradient along the axes that it took, and only those.",
    {
        **{
            f"{op.lower()}-dropped": on(f"Reduce{op}", CUBE, axes=[1], keepdims=0)
            for op in _REDUCTIONS
        },
        **{
            f"{op.lower()}-two_axes": on(f"Reduce{op}", (2, 3, 2), axes=[-1, 0])
            for op in ("Mean", "Max", "Prod")
        },
        "mean-all": on("ReduceMean", X),
        "sum-no_op": on("ReduceSum", X, noop_with_empty_axes=1),
        "logsum": on("ReduceLogSum", X, values=positive, axes=[0]),
        "prod-with_zeros": on(
            "ReduceProd", (3, 3), values=[[2, 0, 3], [0, 0, 5], [1, 2, -3]], axes=[1]
        ),
        "cumsum": on("CumSum", X, axis=np.int64(1)),
        "cumsum-exclusive_reverse": on("CumSum", X, axis=np.int64(-1), exclusive=1, reverse=1),
        "softmax": on("Softmax", CUBE, axis=1),
        "logsoftmax": on("LogSoftmax", CUBE, axis=0),
        "topk": lambda s: s.TopK(s.fed(4, 3), [2], axis=0, out=2)[0],
    },
)
family(
    "opset11",
    "GRD-1",
    "Before opset 13, Softmax flattens its operand and axes are attributes.",
    {"softmax": on("Softmax", CUBE, axis=1), "sum": on("ReduceSum", CUBE, axes=[1], keepdims=0)},
    opset=11,
)

SQUARE = (3, 3)
family(
    "product",
    "GRD-1",
    "Gradients of products. On square operands a missing transpose is silent.",
    {
        "matmul": on("MatMul", SQUARE, SQUARE),
        "matmul-shared_weight": on("MatMul", (2, 2, 3), (3, 4)),
        "matmul-batches_broadcast": on("MatMul", (2, 1, 2, 3), (3, 3, 2)),
        "matmul-vector_first": on("MatMul", (3,), CUBE),
        "matmul-vector_second": on("MatMul", CUBE, (3,)),
        "matmul-vectors": on("MatMul", (3,), (3,)),
        **{
            f"gemm-flags{a}{b}": on(
                "Gemm", SQUARE, SQUARE, bias, transA=a, transB=b, alpha=0.5, beta=2.0
            )
            for a, b, bias in [(0, 0, (3,)), (0, 1, (3, 1)), (1, 0, ()), (1, 1, SQUARE)]
        },
        "einsum-batched": on("Einsum", CUBE, CUBE, equation="bij,bkj->bik"),
        "einsum-summed_alone": on("Einsum", X, (3, 2), equation="ij,jk->k"),
        "einsum-diagonal": on("Einsum", SQUARE, (3,), equation="ii,i->i"),
        "einsum-ellipsis": on("Einsum", CUBE, SQUARE, equation="...j,jk->...k"),
        "einsum-three_implicit": on("Einsum", SQUARE, SQUARE, SQUARE, equation="kj,jl,li"),
    },
)
