"""Values made of parts, and ops with several results."""

from collections.abc import Callable, Sequence

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import positive
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.suite._parts import (
    EXPOSED,
    F32,
    SQUARE,
    by_name,
    cut,
    expose,
    mixed,
    numbers,
    repeat_runs,
    temporary,
)
from graphcert.suite.inplace.needed import watch_memory

Join = Callable[..., Ref]
Assembly = Callable[[CaseBuilder, Join, Ref, Ref], Sequence[Ref]]


def _part_read_after_the_whole_is_written(
    g: CaseBuilder, join: Join, a: Ref, b: Ref
) -> Sequence[Ref]:
    written = g.Sigmoid(join(a, b))
    g.output(g.Sub(mixed(g, written), join(g.Neg(b), g.Neg(a))), g.Add(b, g.ReduceMean(written)))
    return [written]


def _whole_read_after_a_part_is_written(
    g: CaseBuilder, join: Join, a: Ref, b: Ref
) -> Sequence[Ref]:
    whole = join(a, b)
    g.output(g.Add(whole, g.ReduceMean(g.Sigmoid(b))))
    return [whole]


def _part_in_two_wholes(g: CaseBuilder, join: Join, a: Ref, b: Ref) -> Sequence[Ref]:
    g.output(g.Sub(g.Sigmoid(join(a, b)), g.Exp(join(mixed(g, a), a))))
    return [a]


def _parts_swapped(g: CaseBuilder, join: Join, a: Ref, b: Ref) -> Sequence[Ref]:
    swapped = join(b, a)
    g.output(g.Sub(join(a, b), swapped))
    return [swapped]


def _part_twice(g: CaseBuilder, join: Join, a: Ref, b: Ref) -> Sequence[Ref]:
    g.output(mixed(g, g.Sigmoid(join(a, b, a))))
    return [b]


def _part_is_an_input(g: CaseBuilder, join: Join, a: Ref, b: Ref) -> Sequence[Ref]:
    whole = join(g.inputs[0], g.Add(a, b))
    g.output(mixed(g, g.Sigmoid(whole)))
    return [whole]


def _part_is_a_constant(g: CaseBuilder, join: Join, a: Ref, b: Ref) -> Sequence[Ref]:
    """A part that is filled once, at load, is gone by the second run."""
    g.output(mixed(g, mixed(g, g.Sigmoid(join(numbers(g, SQUARE), a, b)))))
    return [a]


def _part_is_a_view(g: CaseBuilder, join: Join, a: Ref, b: Ref) -> Sequence[Ref]:
    """No op writes these parts, so nothing can be told to write them into the whole."""
    part = g.Transpose(a)
    g.output(mixed(g, g.Sigmoid(join(part, g.Reshape(g.Flatten(b, axis=0), list(SQUARE))))))
    return [part]


def _nested(g: CaseBuilder, join: Join, a: Ref, b: Ref) -> Sequence[Ref]:
    inner = join(a, b)
    g.output(mixed(g, g.Sigmoid(join(mixed(g, b), inner, mixed(g, a)))))
    return [inner]


def _growing(g: CaseBuilder, join: Join, a: Ref, b: Ref) -> Sequence[Ref]:
    """As in a densely connected network, each whole is a part of the next."""
    wholes = [join(a, b)]
    for _ in range(2):
        wholes.append(join(wholes[-1], g.Tanh(g.Slice(g.Neg(wholes[-1]), [-4, -4], [99, 99]))))
    g.output(mixed(g, wholes[-1]))
    return wholes[1:2]


def _early_part_outlives_temporaries(g: CaseBuilder, join: Join, a: Ref, b: Ref) -> Sequence[Ref]:
    """The whole's buffer is in use from the first part on, not from the Concat on."""
    late = g.Add(a, b)
    for _ in range(3):
        late = mixed(g, late)
    g.output(mixed(g, join(a, late)))
    return [late]


def _parts_are_written_in_place(g: CaseBuilder, join: Join, a: Ref, b: Ref) -> Sequence[Ref]:
    g.output(mixed(g, join(g.Relu(a), g.Add(b, a))))
    return [b]


ASSEMBLIES: dict[str, Assembly] = by_name(
    _part_read_after_the_whole_is_written,
    _whole_read_after_a_part_is_written,
    _part_in_two_wholes,
    _parts_swapped,
    _part_twice,
    _part_is_an_input,
    _part_is_a_constant,
    _part_is_a_view,
    _nested,
    _growing,
    _early_part_outlives_temporaries,
    _parts_are_written_in_place,
)


@case("inplace/concat", rule="INP-13", assembly=ASSEMBLIES, axis=[0, 1], exposed=EXPOSED)
def concat(g: CaseBuilder, assembly: Assembly, axis: int, exposed: bool) -> None:
    """Parts may be made inside the whole, but each must get there, and stay as long as needed."""
    watch_memory(g, "INP-13")
    a, b = temporary(g), temporary(g, name="y")
    expose(g, exposed, *assembly(g, lambda *parts: g.Concat(*parts, axis=axis), a, b))
    repeat_runs(g, 2)


@case("inplace/concat-then-split", rule="INP-13", axis=[0, 1], back=[0, 1], exposed=EXPOSED)
def concat_then_split(g: CaseBuilder, axis: int, back: int, exposed: bool) -> None:
    """A chain of views in which nothing computes, so that it is easy to lose who holds the data."""
    watch_memory(g, "INP-13")
    parts = [g.input("x", F32, (8, 8)), temporary(g, (8, 8), "y")]  # halved three times
    for _ in range(3):
        whole = g.Concat(*parts, axis=axis)
        parts = list(g.Split(whole, axis=back, num_outputs=2, out=2))[::-1]
    g.output(*parts)
    expose(g, exposed, whole)


@case(
    "inplace/conv-plus-its-input",
    rule="INP-13",
    through=["concat", "direct", "relu"],
    kernel=[1, 3],
    exposed=EXPOSED,
)
def conv_plus_its_input(g: CaseBuilder, through: str, kernel: int, exposed: bool) -> None:
    """A Conv fused with the sum after it writes into the addend, which is also what it reads."""
    watch_memory(g, "INP-13")
    r = source = g.Tanh(g.input("x", F32, (1, 8, 4, 4)))
    if through != "direct":
        source = g.Concat(r, g.Neg(r), axis=1) if through == "concat" else g.Relu(r)
    weights = numbers(g, (8, source.shape[1], kernel, kernel))
    g.output(g.Relu(g.Add(g.Conv(source, weights, pads=[kernel // 2] * 4), r)))
    expose(g, exposed, source)


@case(
    "inplace/pad",
    rule="INP-13",
    mode=["constant", "edge", "reflect"],
    then=["written", "reread", "cropped"],
)
def pad(g: CaseBuilder, mode: str, then: str) -> None:
    """The border lies in memory that held other values, and must be filled on every run."""
    watch_memory(g, "INP-13")
    h = mixed(g, cut(g, mixed(g, temporary(g, (6, 6))), 0, 0, 4), 4)
    padded = g.Pad(h, [-1, 2, 1, 0] if then == "cropped" else [1, 1, 1, 1], mode=mode)
    result = mixed(g, g.Sigmoid(padded))
    g.output(g.Add(h, g.ReduceMean(result)) if then == "reread" else result)
    repeat_runs(g, 2)


def _pooled(g: CaseBuilder, h: Ref) -> Sequence[Ref]:
    results: Sequence[Ref] = g.MaxPool(
        g.Reshape(h, [1, 1, 8, 4]), kernel_shape=[2, 1], strides=[2, 1], out=2
    )
    return results


# Each takes 8 x 4, and is paired with the results that will be read.
SEVERAL_RESULTS: dict[str, tuple[Callable[[CaseBuilder, Ref], Sequence[Ref]], int]] = {
    "split_first": (lambda g, h: g.Split(h, num_outputs=2, out=2), 0),
    "split_last": (lambda g, h: g.Split(h, num_outputs=2, out=2), 1),
    "split_middle": (lambda g, h: g.Split(h, [2, 4, 2], out=3), 1),
    "top_k_values": (lambda g, h: g.TopK(h, [4], axis=0, out=2), 0),
    "top_k_indices": (lambda g, h: g.TopK(h, [4], axis=0, out=2), 1),
    "max_pool_values": (_pooled, 0),
    "dropout_values": (lambda g, h: g.Dropout(h, out=2), 0),
    "layer_norm_values": (lambda g, h: g.LayerNormalization(h, numbers(g, [4]), out=3), 0),
    "layer_norm_mean": (lambda g, h: g.LayerNormalization(h, numbers(g, [4]), out=3), 1),
}


@case("inplace/unread-result", rule="INP-13", op=SEVERAL_RESULTS, exposed=EXPOSED)
def unread_result(
    g: CaseBuilder, op: tuple[Callable[[CaseBuilder, Ref], Sequence[Ref]], int], exposed: bool
) -> None:
    """A result that nobody reads is still written, and its buffer must be freed just once."""
    watch_memory(g, "INP-13")
    bystander = temporary(g, name="y")
    kept = op[0](g, g.Add(g.input("x", F32, (8, 4)), g.ReduceMean(bystander)))[op[1]]
    h = g.Reshape(g.CastLike(kept, bystander), [-1, 4])
    first = mixed(g, h)
    second, third = mixed(g, first), mixed(g, g.Tanh(first))
    g.output(g.Sum(first, second, third, h), g.Add(bystander, g.ReduceMean(third)))
    expose(g, exposed, kept)


@case(
    "inplace/running-statistics",
    rule="INP-3",
    statistics=[
        "equal_to_scale_and_bias",
        "shared_with_scale_and_bias",
        "fed",
        "computed",
        "distinct",
    ],
    exposed=EXPOSED,
)
def running_statistics(g: CaseBuilder, statistics: str, exposed: bool) -> None:
    """A training BatchNormalization outputs new statistics. It must not write them over the old."""
    watch_memory(g, "INP-3")
    x = g.input("x", F32, (3, 4, 2))
    scale, bias = g.const(np.ones(4), F32), g.const(np.zeros(4), F32)
    if statistics == "equal_to_scale_and_bias":
        mean, variance = g.const(np.zeros(4), F32), g.const(np.ones(4), F32)
    elif statistics == "shared_with_scale_and_bias":
        mean, variance = bias, scale
    elif statistics == "distinct":
        mean, variance = numbers(g, [4]), numbers(g, [4], 0.5, 2)
    else:
        mean, variance = g.input("mean", F32, [4]), g.input("variance", F32, [4], positive)
    if statistics == "computed":
        mean, variance = g.Neg(mean), g.Sqrt(variance)
    y, *updated = g.BatchNormalization(x, scale, bias, mean, variance, training_mode=1, out=3)
    g.output(y)
    if statistics in ("computed", "distinct"):
        g.output(g.Add(g.Mul(mean, variance), g.ReduceMax(y)))
    expose(g, exposed, *updated)
    repeat_runs(g, 3)
