"""Each element type keeps its own range and precision through a short chain."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import FLOATS, integers, positive
from graphcert.cases.graph_builder import Ref, tensor_type
from graphcert.cases.registry import case
from graphcert.checks.values import Equals
from graphcert.suite._sketch import Sketch, several

Chain = Callable[[Sketch, Ref], Any]

FLOAT_CHAINS: dict[str, Chain] = {
    "arithmetic": lambda s, x: s.Div(s.Sub(s.Mul(x, s.fed(4)), 0.1), s.fed(3, 1)),
    "exp_log": lambda s, x: s.chain(x, "Exp", ("Add", 0.5), "Log"),
    "roots": lambda s, x: s.chain(x, "Abs", "Sqrt", "Reciprocal", ("Pow", 1.7)),
    "waves": lambda s, x: s.Mul(s.Sin(x), s.Cos(x)),
    "squashes": lambda s, x: [s.Sigmoid(x), s.Tanh(x)],
    "erf": lambda s, x: s.Erf(x),
    "pieces": lambda s, x: s.Max(s.Clip(x, -1.1, 0.7), s.LeakyRelu(s.fed(4), alpha=0.3)),
    "rounding": lambda s, x: [s.op(op, x) for op in ("Floor", "Ceil", "Round", "Sign")],
    "select": lambda s, x: s.Where(s.Less(x, y := s.fed(4)), y, s.Neg(x)),
    "dense": lambda s, x: s.Relu(
        s.Gemm(s.MatMul(x, s.w(4, 4)), s.w(2, 4), s.w(2), transB=1, alpha=0.3)
    ),
    "softmax": lambda s, x: [s.Softmax(x), s.LogSoftmax(x, axis=0)],
    "reductions": lambda s, x: [
        s.op(f"Reduce{op}", x, axes=[1]) for op in ("Sum", "Mean", "Max", "Prod", "L2")
    ],
    "running_sum": lambda s, x: s.CumSum(x, np.int64(1)),
    "layer_norm": lambda s, x: s.LayerNormalization(x, s.w(4), s.w(4)),
    "batch_norm": lambda s, x: s.batch_norm(x),
    "conv_pool": lambda s, x: s.chain(
        x,
        ("Reshape", [1, 1, 3, 4]),
        ("Conv", s.w(2, 1, 2, 2)),
        ("AveragePool", {"kernel_shape": [2, 2]}),
    ),
    "moves": lambda s, x: s.Concat(
        s.chain(x, "Transpose", ("Gather", [3, 0]), ("Pad", [0, 1, 0, 0], 0.1)), x, axis=0
    ),
}


@case("numerics/float", "NUM-1", chain=FLOAT_CHAINS, dtype=FLOATS)
def float_chain(g: CaseBuilder, chain: Chain, dtype: str) -> None:
    """The result has the operands' type, and is as precise as that type allows."""
    g.opset = 22  # the first in which all of these take bfloat16
    s = Sketch(g, dtype)
    g.output(*several(chain(s, s.fed(3, 4))))


def _large(dtype: np.dtype[Any]) -> Any:
    """Numbers that need the type's top bits, with a little room left for sums."""
    top = int(np.iinfo(dtype).max)
    return np.array([top - 20, top - 21, top // 2 + 3, 11], dtype)


INTEGER_CHAINS: dict[str, Chain] = {
    "add": lambda s, x: s.Sub(s.Add(x, s.fed(4, values=integers(5, 9))), 3),
    "divide": lambda s, x: s.Add(s.Mul(s.Div(x, 7), 7), s.Mod(x, 5)),
    "compare": lambda s, x: [s.op(op, x, s.Gather(x, [1, 1, 0, 2])) for op in ("Equal", "Greater")],
    "extremes": lambda s, x: s.Min(s.Max(x, s.Gather(x, [1, 0, 3, 2])), s.Gather(x, [1])),
    "bits": lambda s, x: s.BitwiseXor(s.BitwiseAnd(x, 0x55), s.BitwiseNot(x)),
}


@case(
    "numerics/integer",
    "NUM-2",
    chain=INTEGER_CHAINS,
    dtype=["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"],
)
def integer_chain(g: CaseBuilder, chain: Chain, dtype: str) -> None:
    """Integers are exact near the top of their range, where a float or a signed type is not."""
    s = Sketch(g, dtype)
    g.output(*several(chain(s, s.fed(4, values=_large(s.dtype)))))


SIGNED_CHAINS: dict[str, Chain] = {
    "quotient": lambda s, x: s.Div(x, s.fed(2, 1, values=[[4], [-4]])),
    "remainders": lambda s, x: [
        s.Mod(x, s.fed(2, 1, values=[[5], [-5]]), fmod=fmod) for fmod in (0, 1)
    ],
    "signs": lambda s, x: [s.Abs(x), s.Sign(x), s.Neg(x), s.Clip(x, -9, None)],
    "sum": lambda s, x: [s.ReduceSum(x), s.CumSum(x, np.int64(0))],
    "largest": lambda s, x: [s.ReduceMax(x), s.ArgMax(x), *s.TopK(x, [2], out=2)],
    "product": lambda s, x: s.MatMul(x, s.w(4, 2, values=integers(-1, 2))),
}


@case("numerics/signed", "NUM-2", chain=SIGNED_CHAINS, dtype=["int32", "int64"])
def signed_chain(g: CaseBuilder, chain: Chain, dtype: str) -> None:
    """Quotients round toward zero, and sums and comparisons keep every bit."""
    s = Sketch(g, dtype)
    g.settled = "ReduceSum takes integers, and nothing in its text lets their sum be rounded"
    large = int(np.iinfo(dtype).max) // 8
    g.output(*several(chain(s, s.fed(4, values=[-7, large - 2, large - 1, 6 - large // 2]))))


BOOLEAN_CHAINS: dict[str, Chain] = {
    "gates": lambda s, x: s.Xor(s.And(x, y := s.fed(4)), s.Or(s.Not(x), y)),
    "equal": lambda s, x: s.Equal(x, s.fed(3, 1)),
    "count": lambda s, x: s.ReduceSum(s.cast(x, "int32"), [0]),
    "any_and_all": lambda s, x: [s.ReduceMax(x, [0]), s.ReduceMin(x, [0])],
    "moves": lambda s, x: s.Concat(s.chain(x, "Transpose", ("Gather", [3, 0])), s.w(1, 3), axis=0),
    "positions": lambda s, x: [
        s.NonZero(x),
        s.Compress(
            s.fed(12, dtype="float32"), s.Reshape(x, [12]), types=[tensor_type("float32", [None])]
        ),
    ],
}


@case("numerics/boolean", "NUM-2", chain=BOOLEAN_CHAINS)
def boolean_chain(g: CaseBuilder, chain: Chain) -> None:
    """Booleans are exact, and count as 0 and 1."""
    g.opset = 20
    s = Sketch(g, "bool")
    g.output(*several(chain(s, s.fed(3, 4))))


_CAST_TYPES = (*FLOATS, "int8", "uint8", "int32", "int64", "bool")


@case(
    "numerics/cast",
    "NUM-2",
    source=_CAST_TYPES,
    to=["wide", "float16", "bfloat16"],
    where=lambda source, to: source != to,
)
def cast(g: CaseBuilder, source: str, to: str) -> None:
    """In range, a Cast to an integer truncates, to bool tests for zero, and to a float rounds."""
    s = Sketch(g, source)
    x = s.fed(6, values=[0, 0.75, 1.5, 2.5, 100.875, 127])
    targets = [t for t in _CAST_TYPES if "float16" not in t] if to == "wide" else [to]
    g.output(*(s.cast(x, target) for target in targets if target != source))


@case("numerics/cast-to-nearest", "NUM-1", dtype=["float16", "bfloat16"])
def cast_to_nearest(g: CaseBuilder, dtype: str) -> None:
    """A narrowing Cast rounds to the nearest, and does not cut bits off."""
    s = Sketch(g)
    exact = g.array("exact", dtype, [8], positive).astype("float32")
    just_below = s.fed(8, values=exact * (1 - 2**-14))
    g.output(y := s.cast(s.cast(just_below, dtype), "float32"))
    g.check(Equals("NUM-1", y, exact.tolist()))
