"""Every way in which a value can still be needed after an op that might overwrite it.

A hazard builds its graph around `write(g, h)`, sets the outputs, and returns the inner values that
the exposed form also outputs. No writer makes an output itself, since few engines do that in place.
"""

from collections.abc import Callable, Sequence

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.inplace import NothingLiveIsOverwritten
from graphcert.checks.plan import PlanIsTight
from graphcert.suite._parts import (
    EXPOSED,
    F32,
    SQUARE,
    Unary,
    by_name,
    expose,
    mixed,
    numbers,
    repeat_runs,
    temporary,
)
from graphcert.suite.inplace.tables import COMMON_WRITERS, WRITERS

Hazard = Callable[[CaseBuilder, Unary], Sequence[Ref]]


def watch_memory(g: CaseBuilder, rule: str) -> None:
    """Turn in-place on, with no pass before it that might take the hazard away."""
    g.pin(inplace=True)
    g.check(NothingLiveIsOverwritten(rule), PlanIsTight("PLAN-3"))


def eagerly(g: CaseBuilder, written: Ref) -> Ref:
    """Ask for a write as early as is legal, so that a missing constraint shows."""
    g.hint(written, schedule_priority=1.0, inplace_priority=100.0)
    return written


def _residual(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    written = write(g, h)
    g.output(g.Sub(mixed(g, written), h))
    return [written]


def _next_op_reads_both(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    written = write(g, h)
    g.output(g.MatMul(h, written))
    return [written]


def _reader_listed_later(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    written = eagerly(g, write(g, h))
    g.output(mixed(g, written), mixed(g, h))
    return [written]


def _reader_listed_earlier(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """Listed order is safe here, but a depth-first one is not."""
    h = temporary(g)
    read = mixed(g, h)
    g.output(g.Sub(mixed(g, eagerly(g, write(g, h))), read))
    return [read]


def _reader_waits_for_another_input(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h, slow = temporary(g), mixed(g, g.Tanh(temporary(g, name="y")))
    read = g.MatMul(slow, h)
    g.output(read, mixed(g, eagerly(g, write(g, h))))
    return [slow]


def _two_writers(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    first, second = write(g, h), g.Tanh(h)
    g.output(g.MatMul(first, second))
    return [second]


def _crossed_writers(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """Each write is safe by itself. Together they ask for a cycle."""
    a, b = temporary(g), temporary(g, name="y")
    new_a, new_b = write(g, a), write(g, b)
    g.output(g.MatMul(new_a, b), g.MatMul(new_b, a))
    return [new_b]


def _read_much_later(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    chain = [temporary(g)]
    for _ in range(4):
        chain.append(mixed(g, write(g, chain[-1])))
    g.output(g.Sum(chain[-1], chain[0], chain[2]))
    return [chain[1]]


def _needed_midway_through_a_chain(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """The first write is safe, so the value at risk already lies in another's buffer."""
    middle = g.Neg(temporary(g))
    last = g.Tanh(write(g, middle))
    g.output(g.MatMul(last, middle))
    return [last]


def _read_twice_by_one_op(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """Counting readers, and counting reads, must not be mixed up."""
    h = temporary(g)
    square = g.Mul(h, h)
    g.output(g.Sum(mixed(g, write(g, h)), square, h))
    return [square]


def _third_operand(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    h = temporary(g)
    written = write(g, h)
    g.output(g.Gemm(written, numbers(g, SQUARE), h))
    return [written]


def _duplicates_merged_first(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """Each product has one reader until the two are merged."""
    x, matrix = g.input("x", F32, SQUARE), numbers(g, SQUARE)
    written = write(g, g.MatMul(x, matrix))
    g.output(g.Sub(mixed(g, written), g.MatMul(x, matrix)))
    g.ask(merge_duplicates=True)
    return [written]


def _no_op_removed_first(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """The writer's operand is a fresh value until the multiplication by one is dropped."""
    h = temporary(g)
    written = write(g, g.Scale(g.Mul(h, 1.0), 1.0))
    g.output(g.Sub(mixed(g, written), h))
    g.ask(patterns=None)
    return [written]


def _fused_reader(g: CaseBuilder, write: Unary) -> Sequence[Ref]:
    """Fusion moves the read of `h` to the end of its group, which is after the write."""
    h = temporary(g)
    early = g.Tanh(h)
    late = mixed(g, write(g, h))
    g.output(g.Mul(g.Add(early, late), 0.5))
    g.ask(fuse=True)
    return [late]


STILL_NEEDED: dict[str, Hazard] = by_name(
    _residual,
    _next_op_reads_both,
    _reader_listed_later,
    _reader_listed_earlier,
    _reader_waits_for_another_input,
    _two_writers,
    _crossed_writers,
    _read_much_later,
    _needed_midway_through_a_chain,
    _read_twice_by_one_op,
    _third_operand,
    _duplicates_merged_first,
    _no_op_removed_first,
    _fused_reader,
)


@case(
    "inplace/still-needed",
    rule="INP-1",
    where=lambda hazard, write, exposed: hazard is _residual or write in COMMON_WRITERS.values(),
    hazard=STILL_NEEDED,
    write=WRITERS,
    exposed=EXPOSED,
)
def still_needed(g: CaseBuilder, hazard: Hazard, write: Unary, exposed: bool) -> None:
    """An op must not overwrite a value that another still has to read."""
    watch_memory(g, "INP-1")
    expose(g, exposed, *hazard(g, write))


def _output(g: CaseBuilder) -> Ref:
    h = temporary(g)
    g.output(h)
    return h


def _output_made_in_place(g: CaseBuilder) -> Ref:
    h: Ref = g.Tanh(temporary(g))
    g.output(h)
    return h


def _input_that_is_an_output(g: CaseBuilder) -> Ref:
    x = g.input("x", F32, SQUARE)
    g.output(g.Identity(x))
    return x


def _anchor(g: CaseBuilder) -> Ref:
    h = temporary(g)
    g.anchor(h, "result")
    return h


# Values that outlive the run, each ready to be a writer's only operand.
PROTECTED: dict[str, Callable[[CaseBuilder], Ref]] = {
    "input": lambda g: g.input("x", F32, SQUARE),
    "output": _output,
    "output_made_in_place": _output_made_in_place,
    "input_that_is_an_output": _input_that_is_an_output,
    "anchor": _anchor,
}


@case(
    "inplace/protected",
    rule="INP-3",
    where=lambda source, write: (
        source in (PROTECTED["input"], _output) or write in COMMON_WRITERS.values()
    ),
    source=PROTECTED,
    write=WRITERS,
)
def protected(g: CaseBuilder, source: Callable[[CaseBuilder], Ref], write: Unary) -> None:
    """The writer is the value's last reader, but the caller still wants the value."""
    watch_memory(g, "INP-3")
    g.output(mixed(g, write(g, source(g)), out="result"))


CONSTANTS: dict[str, Callable[[CaseBuilder], Ref]] = {
    "initializer": lambda g: numbers(g, SQUARE),
    "constant_node": lambda g: g.Constant(value=g.array("c", F32, SQUARE)),
    "folded": lambda g: g.Neg(numbers(g, SQUARE)),
    "folded_view": lambda g: g.Transpose(g.Reshape(numbers(g, (16,)), list(SQUARE))),
    "filled": lambda g: g.ConstantOfShape(list(SQUARE), value=g.array("c", F32, (1,))),
    "expanded": lambda g: g.Expand(numbers(g, (4,)), list(SQUARE)),
}
UPDATES: dict[str, Callable[[CaseBuilder, Ref, Ref], Ref]] = {
    "add": lambda g, constant, x: g.Add(constant, g.ReduceMean(x, [0])),
    "mul": lambda g, constant, x: g.Mul(g.ReduceMean(x, [1]), constant),
    "gemm": lambda g, constant, x: g.Gemm(x, x, constant),
    "scatter": lambda g, constant, x: g.ScatterND(
        constant, [[3], [1], [0], [2]], x, reduction="add"
    ),
}


@case("inplace/constant", rule="INP-3", constant=CONSTANTS, update=UPDATES)
def constant_operand(
    g: CaseBuilder,
    constant: Callable[[CaseBuilder], Ref],
    update: Callable[[CaseBuilder, Ref, Ref], Ref],
) -> None:
    """A constant is the operand that fits the result. Overwriting it spoils the next run."""
    watch_memory(g, "INP-3")
    g.output(mixed(g, update(g, constant(g), g.input("x", F32, SQUARE))))
    repeat_runs(g, 2)
