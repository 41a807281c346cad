"""Constant folding: the folder is a second evaluator, and must agree with the first."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import positive
from graphcert.cases.graph_builder import Ref, tensor_type
from graphcert.cases.registry import case
from graphcert.checks.properties import Differs, ZeroOrKept
from graphcert.suite._parts import if_else
from graphcert.suite._sketch import END, Sketch, loop_body, several, type_code

SIGNED = np.array([7, -7, 8, -9])
DIVISORS = np.array([2, 2, -3, -4])
HALVES = [0.5, 1.5, 2.5, -2.5]
CUBE = np.arange(8, dtype="float32").reshape(2, 2, 2)

# Chiefly where the obvious line of numpy or C differs from ONNX.
EXPRESSIONS: dict[str, Callable[[Sketch], Any]] = {
    "int_div": lambda s: s.Div(SIGNED, DIVISORS),
    "int_div_beyond_float": lambda s: s.Div([2**60 + 1, 2**55 + 3], [1, 3]),
    "int_add_beyond_float": lambda s: s.Add([2**60 + 1], [2]),
    "mod": lambda s: s.Mod(SIGNED, DIVISORS),
    "fmod": lambda s: s.Mod(s.c(SIGNED), s.c(DIVISORS), fmod=1),
    "sub_order": lambda s: s.Sub(s.w(3, 1), s.w(4)),
    "div_by_zero": lambda s: s.Div([1.0, -1.0, 4.0], [0.0, 0.0, 2.0]),
    "pow_int_exponent": lambda s: s.Pow(s.w(4), np.int64(3)),
    "round": lambda s: s.Round(HALVES),
    "cast_truncates": lambda s: s.cast(s.c([1.75, -1.75, 0.5, -0.5]), "int32"),
    "cast_to_bool": lambda s: s.cast(s.c([0.5, 0.0, -2.0]), "bool"),
    "cast_rounds": lambda s: s.cast(s.cast(s.c([2049, 4099]), "float16"), "float32"),
    "float64_stays": lambda s: s.Add(s.c([1.0], "float64"), 1e-12),
    "reshape_zero": lambda s: s.Reshape(CUBE, [0, -1]),
    "reshape_of_transpose": lambda s: s.Reshape(s.Transpose(s.w(2, 3)), [6]),
    "transpose": lambda s: s.Transpose(CUBE, perm=[1, 2, 0]),
    "flatten": lambda s: s.Flatten(CUBE, axis=2),
    "unsqueeze": lambda s: s.Unsqueeze(s.w(2, 3), [-1, 0, 2]),
    "squeeze": lambda s: s.Squeeze(s.w(1, 3, 1), [-1]),
    "expand_both_ways": lambda s: s.Expand(s.w(3, 1), [2, 1, 4]),
    "slice_backward": lambda s: s.Slice(CUBE, [-1], [-END], [1], [-1]),
    "slice_to_nothing": lambda s: s.Slice(s.w(4), [3], [1]),
    "gather": lambda s: s.Gather(CUBE, [[-1, 0]], axis=1),
    "gather_scalar": lambda s: s.Gather([3, 5, 7], np.int64(-1)),
    "concat": lambda s: s.Concat(CUBE, s.w(2, 2, 1), axis=-1),
    "split_uneven": lambda s: s.Split(s.w(7), num_outputs=3, out=3),
    "top_k": lambda s: s.TopK([1.0, 3.0, 3.0, 2.0], [3], out=2),
    "arg_max": lambda s: s.ArgMax([1.0, 3.0, 3.0, 2.0], select_last_index=1),
    "reduce_keeps_axes": lambda s: s.ReduceSum(CUBE, [1]),
    "reduce_keeps_type": lambda s: s.ReduceSum(SIGNED.astype("int32")),
    "reduce_nothing": lambda s: s.ReduceSum(CUBE, noop_with_empty_axes=1),
    "cumsum": lambda s: s.CumSum(CUBE, np.int64(1), exclusive=1, reverse=1),
    "range_down": lambda s: s.Range(np.int64(9), np.int64(-1), np.int64(-4)),
    "range_of_floats": lambda s: s.Range(0.5, 2.0, 0.25),
    "filled": lambda s: s.ConstantOfShape([2, 3], value=np.array([7], "int32")),
    "filled_scalar": lambda s: s.ConstantOfShape([]),
    "clip_no_floor": lambda s: s.Clip(s.w(6), None, 0.5),
    "pad": lambda s: s.Pad(s.w(2, 3), [1, 0, 0, 2], 3.0),
    "where": lambda s: s.Where(np.array([[True], [False]]), s.w(3), 0.0),
    "gemm": lambda s: s.Gemm(s.w(2, 2), s.w(2, 2), s.w(2), alpha=0.5, transB=1),
    "batch_norm": lambda s: s.batch_norm(s.w(2, 3, 2)),
    "dequantize": lambda s: s.DequantizeLinear(
        np.array([0, 3, 255], "uint8"), np.float32(0.5), np.uint8(128)
    ),
    "short_constants": lambda s: [
        s.Constant(value_float=1.5),
        s.Constant(value_ints=[1, -2]),
        s.Constant(value_int=3),
    ],
    "large": lambda s: s.ReduceMax(s.Expand(s.w(1, 4), [4096, 4]), [0]),
}


def _use(s: Sketch, folded: Ref) -> Any:
    """A reader that cannot be folded too."""
    other = s.fed(values=1, dtype=folded.dtype)
    return s.Xor(folded, other) if folded.dtype == bool else s.Sub(folded, other)


@case("rewrites/fold", "REW-11", expression=EXPRESSIONS)
def fold(g: CaseBuilder, expression: Callable[[Sketch], Any]) -> None:
    """An operator on constants gives at compile time what it would give in a run."""
    s = Sketch(g)
    g.output(*(_use(s, folded) for folded in several(expression(s))))


@case("rewrites/fold-old-opset", "REW-11", op=["Softmax", "LogSoftmax", "Hardmax"])
def fold_old_opset(g: CaseBuilder, op: str) -> None:
    """The folder uses the model's opset: before 13, these flatten all the axes from `axis` on."""
    g.opset = 11
    s = Sketch(g)
    g.output(_use(s, s.op(op, s.w(2, 3, 2), axis=1)))


@case(
    "rewrites/fold-view",
    "REW-11",
    view={
        "reshape": ("Reshape", [-1]),
        "identity": "Identity",
        "unsqueeze": ("Unsqueeze", [0]),
        "slice": ("Slice", [0], [8], [0]),
    },
)
def fold_view(g: CaseBuilder, view: Any) -> None:
    """A folded view must own its numbers: its source is freed, and others take its place."""
    s = Sketch(g)
    g.output(*(_use(s, s.chain(s.Neg(s.w(16, 16)), view, view)) for _ in range(3)))


@case(
    "rewrites/fold-default",
    "REW-6",
    use=["shape", "axes", "indices", "pads", "condition", "folded", "branch", "trips", "going"],
)
def fold_default(g: CaseBuilder, use: str) -> None:
    """An initializer that is also an input is only a default, and must not be folded."""
    s = Sketch(g)
    x = s.fed(3, 4)
    any_matrix = [tensor_type("float32", [None, None])]

    def overridden(default: Any, given: Any) -> Ref:
        constant = g.const(default, name="setting")
        return g.input(constant, constant.dtype, constant.shape, given)

    def looped(trips: Any, going: Any) -> Any:
        body, _, again, carried = loop_body(g, x)
        body.output(body.Identity(again), body.Sin(carried))
        return s.Loop(trips, going, x, body=body)

    uses: dict[str, Callable[[], Any]] = {
        "shape": lambda: s.Reshape(x, overridden([3, 4], [6, 2]), types=any_matrix),
        "axes": lambda: s.ReduceSum(x, overridden([0], [1]), types=any_matrix),
        "indices": lambda: s.Gather(x, overridden([0, 1, 2], [2, 0, 0])),
        "pads": lambda: s.Pad(x, overridden([0] * 4, [1, 0, 0, 2]), types=any_matrix),
        "condition": lambda: s.Where(overridden(True, False), x, s.fed(3, 4)),
        "folded": lambda: s.Add(x, s.Exp(overridden(np.float32(0), 1.5))),
        "branch": lambda: if_else(
            g, overridden(True, False), lambda b: b.Neg(x), lambda b: b.Abs(x)
        ),
        "trips": lambda: looped(overridden(np.int64(1), 2), True),
        "going": lambda: looped(np.int64(2), overridden(True, False)),
    }
    g.output(uses[use]())


ALIKE_IF_UNKNOWN: dict[str, Callable[[Sketch, Ref, Ref], Any]] = {
    "expand": lambda s, x, y: s.Expand(x, s.Shape(y)),
    "reshape": lambda s, x, y: s.Reshape(y, s.Shape(s.Transpose(y))),
    "slice": lambda s, x, y: s.Slice(y, [0, 0], s.Shape(x)),
    "add_zeros": lambda s, x, y: s.Add(x, s.ConstantOfShape(s.Shape(y))),
    "shape": lambda s, x, y: s.Sub(s.Shape(s.Add(x, y)), s.Shape(x)),
}


@case("rewrites/unknown-sizes", "REW-9", graph=ALIKE_IF_UNKNOWN, names=["unnamed", "named"])
def unknown_sizes(g: CaseBuilder, graph: Callable[[Sketch, Ref, Ref], Any], names: str) -> None:
    """An op's operand and result both have unknown sizes. That does not make them equal."""
    s = Sketch(g)
    sizes = [None] * 4 if names == "unnamed" else list("abcd")
    x, y = s.fed(*sizes[:2]), s.fed(*sizes[2:])
    result = graph(s, x, y)
    if result.dtype == x.dtype:  # as an exporter states it
        result = Ref(result, tensor_type(x.dtype, [None, None]))
    g.output(result)
    for small, large in (((2, 2), (2, 2)), ((2, 1), (2, 3))):
        g.run({x: g.array("x", x.dtype, small), y: g.array("y", y.dtype, large)})


DRAWS: dict[str, Callable[[Sketch, Ref], Any]] = {
    "uniform": lambda s, x: s.RandomUniform(shape=[64]),
    "normal": lambda s, x: s.RandomNormal(shape=[64]),
    "uniform_like": lambda s, x: s.RandomUniformLike(x),
    "normal_like": lambda s, x: s.RandomNormalLike(x),
    "bernoulli": lambda s, x: s.Bernoulli(x),
    "dropout": lambda s, x: s.Dropout(x, 0.5, True),
}


@case("rewrites/random", "REW-13", draw=DRAWS, hazard=["merged", "folded"])
def random_op(g: CaseBuilder, draw: Callable[[Sketch, Ref], Any], hazard: str) -> None:
    """Random operators are neither merged with their twins nor folded into one draw."""
    s = Sketch(g)
    g.compare_values = False
    x = s.fed(64, values=0.5) if hazard == "merged" else s.w(64, values=0.5)
    zero = s.fed(values=0.0)
    first = s.Add(draw(s, x), zero)
    if hazard == "merged":
        g.output(first, second := s.Sub(draw(s, x), zero))
        g.check(Differs("REW-13", first, second))
    else:
        g.output(first)
        g.run()
        g.run()
        g.check(Differs("REW-13", first))


@case("rewrites/training-dropout", "REW-13", mode=["constant", "fed", "computed"])
def training_dropout(g: CaseBuilder, mode: str) -> None:
    """A Dropout in training mode is not an Identity."""
    s = Sketch(g)
    g.compare_values = False
    values = g.array("values", "float32", [64], positive)
    modes: dict[str, Callable[[], Any]] = {
        "constant": lambda: True,
        "fed": lambda: s.fed(dtype="bool", values=True),
        "computed": lambda: s.Cast(1.0, to=type_code("bool")),
    }
    g.output(y := s.Neg(s.Dropout(s.fed(64, values=values), 0.5, modes[mode]())))
    g.check(ZeroOrKept("REW-13", y, (-2 * values).tolist()))


@case(
    "rewrites/training-batch-norm",
    "REW-14",
    start=["usual", "distinct", "fed"],
    after=["input", "conv", "matmul"],
    statistics=[False, True],
)
def training_batch_norm(g: CaseBuilder, start: str, after: str, statistics: bool) -> None:
    """Training BatchNormalization uses the batch's moments, and overwrites none of its inputs."""
    s = Sketch(g)
    x = s.fed(4, 3) if after == "matmul" else s.fed(2, 3, 2, 2)
    if after != "input":
        x = s.MatMul(x, s.w(3, 3)) if after == "matmul" else s.Conv(x, s.w(3, 3, 1, 1))
    usual = (1.0, 0.0, 0.0, 1.0)  # equal in pairs, which invites sharing one constant
    make = (s.w, s.w, s.fed, s.fed) if start == "fed" else (s.w,) * 4
    operands = [
        new(3, values=value if start == "usual" else positive)
        for new, value in zip(make, usual, strict=True)
    ]
    y, *running = s.BatchNormalization(x, *operands, training_mode=1, out=3)
    g.output(y, *(running if statistics else []))
    g.run()
    g.run()


@case("rewrites/unnamed-statistics", "REW-14", after=["input", "conv"])
def unnamed_statistics(g: CaseBuilder, after: str) -> None:
    """A training BatchNormalization that leaves out its running statistics still trains."""
    s = Sketch(g)
    x = s.fed(2, 3, 2, 2)
    x = s.Conv(x, s.w(3, 3, 1, 1)) if after == "conv" else x
    operands = [s.w(3, values=positive) for _ in range(4)]
    g.output(s.BatchNormalization(x, *operands, training_mode=1, out=3)[0])
    g.nodes[-1].output[1:] = ["", ""]
