"""Writes the loop nest of a traced formula.

Outer loops go from row to row. Each level of reductions is one sweep along the row, and a last
sweep stores the results; a sweep works its terms out afresh, so nothing is kept but registers.
Sizes and strides are arguments, so one kernel serves every layer and shape.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from struct import calcsize
from typing import NamedTuple

from graphcert_ref.jit.assembly import Function
from graphcert_ref.jit.terms import Term
from graphcert_ref.jit.vectors import Vectors

FIXED, PER_ROW, IN_ROW = range(3)
"""How often an array's element, or a term, changes."""
_NEUTRAL = {"ReduceSum": 0.0, "ReduceMax": float("-inf")}


class Access(NamedTuple):
    changes: int
    step: int
    """Along the innermost loop, as for `Vectors.load`."""


class Result(NamedTuple):
    term: int
    adds: bool
    """The term is added to the array, whose strides are zero along the axes summed over."""


class Nest(NamedTuple):
    """All that decides a kernel's code.

    Its arguments are each array's address (operands first), each loop's length, and each array's
    strides in bytes.
    """

    terms: tuple[Term, ...]
    results: tuple[Result, ...]
    arrays: tuple[Access, ...]
    outer_loops: int
    row_loops: int
    lanes: int
    long_rows: bool
    """Their sums are kept in double precision."""

    def write(self) -> Function:
        return _Writer(self).function


class _Writer:
    def __init__(self, nest: Nest) -> None:
        self._nest, self._terms = nest, nest.terms
        self.function = f = Function()
        self._v = Vectors(f, nest.lanes)
        arrays, loops = len(nest.arrays), nest.outer_loops + nest.row_loops
        self._results = dict(enumerate(nest.results, arrays - len(nest.results)))
        self._lengths = [f.word(arrays + loop) for loop in range(loops)]
        self._strides = [
            [f.word(arrays + loops * (1 + array) + loop) for loop in range(loops)]
            for array in range(arrays)
        ]
        self._pointers = [f.word(array, type="ptr") for array in range(arrays)]
        self._changes, self._sweep_of = self._levels()
        self._known: dict[int, str] = {}
        self._hoist(FIXED, 0)
        with ExitStack() as outer:
            self._enter(outer, range(nest.outer_loops))
            self._row()

    def _levels(self) -> tuple[list[int], list[int]]:
        """For each term: how often it changes, and after how many sweeps it can be had."""
        changes: list[int] = []
        sweeps: list[int] = []
        for term in self._terms:
            reduces = term.op in _NEUTRAL
            sweeps.append(max((sweeps[x] for x in term.operands), default=0) + reduces)
            if term.op == "Operand":
                changes.append(self._nest.arrays[term.detail].changes)
            else:
                most = max((changes[x] for x in term.operands), default=FIXED)
                changes.append(PER_ROW if reduces else most)
        return changes, sweeps

    def _enter(self, stack: ExitStack, loops: Sequence[int]) -> None:
        stack.callback(setattr, self, "_pointers", self._pointers)
        for loop in loops:
            self._advance(stack.enter_context(self.function.loop(self._lengths[loop])), loop)

    def _advance(self, index: str, loop: int) -> None:
        self._pointers = [
            self.function.moved(pointer, index, strides[loop])
            for pointer, strides in zip(self._pointers, self._strides, strict=True)
        ]

    def _hoist(self, changes: int, sweeps: int) -> None:
        for index in range(len(self._terms)):
            if (self._changes[index], self._sweep_of[index]) == (changes, sweeps):
                self._value(index, self._known, None)

    def _value(self, wanted: int, known: dict[int, str], mask: str | None) -> str:
        needed = {wanted}
        for index in range(wanted, -1, -1):
            if index in needed and index not in known:
                needed.update(self._terms[index].operands)
        for index in sorted(needed - known.keys()):
            term = self._terms[index]
            if term.op == "Operand":
                known[index] = self._load(term.detail, term.type, mask)
            else:
                code = self._terms[term.operands[-1]].type if term.operands else term.type
                known[index] = self._v.evaluate(term, [known[x] for x in term.operands], code)
        return known[wanted]

    def _load(self, array: int, code: str, mask: str | None) -> str:
        step = self._nest.arrays[array].step
        return self._v.load(self._pointers[array], code, step, self._strides[array][-1], mask)

    def _store(self, array: int, x: str, mask: str | None) -> None:
        result, step = self._results[array], self._nest.arrays[array].step
        code = self._terms[result.term].type
        if result.adds:
            x = self._v.combine("ReduceSum", self._load(array, code, mask), x, code)
        self._v.store(x, self._pointers[array], code, step, self._strides[array][-1], mask)

    def _row(self) -> None:
        self._hoist(PER_ROW, 0)
        for sweep in range(1, max(self._sweep_of) + 1):
            self._reduce(sweep)
            self._hoist(PER_ROW, sweep)
        stored = [
            array
            for array, result in self._results.items()
            if result.adds or self._nest.arrays[array].changes == IN_ROW
        ]
        if stored:
            with ExitStack() as inner:
                self._enter(inner, range(self._nest.outer_loops, len(self._lengths) - 1))
                self._store_along_row(stored)
        for array in self._results.keys() - stored:
            self._store(array, self._known[self._results[array].term], None)

    def _reduce(self, sweep: int) -> None:
        """Each run of the innermost loop is summed apart, so that fewer roundings pile up."""

        def new_totals() -> dict[int, _Total]:
            return {
                index: _Total(self._v, term.op, term.type, self._nest.long_rows)
                for index, term in enumerate(self._terms)
                if term.op in _NEUTRAL and self._sweep_of[index] == sweep
            }

        def body(known: dict[int, str], mask: str | None) -> None:
            for index, run in runs.items():
                run.add(self._value(self._terms[index].operands[0], known, mask), mask)

        totals = new_totals()
        with ExitStack() as inner:
            self._enter(inner, range(self._nest.outer_loops, len(self._lengths) - 1))
            runs = new_totals() if self._nest.row_loops > 1 else totals
            self._innermost(body)
            for index, run in runs.items() if runs is not totals else ():
                totals[index].absorb(run)
        self._known |= {index: total.result() for index, total in totals.items()}

    def _store_along_row(self, arrays: list[int]) -> None:
        totals = {
            array: _Total(self._v, "ReduceSum", self._terms[self._results[array].term].type)
            for array in arrays
            if self._results[array].adds and self._nest.arrays[array].step == 0
        }

        def body(known: dict[int, str], mask: str | None) -> None:
            # Every load comes before any store, as a result may lie on an operand.
            values = [self._value(self._results[array].term, known, mask) for array in arrays]
            for array, x in zip(arrays, values, strict=True):
                if array in totals:
                    totals[array].add(x, mask)
                else:
                    self._store(array, x, mask)

        self._innermost(body)
        for array, total in totals.items():
            self._store(array, total.result(), None)

    def _innermost(self, body: Callable[[dict[int, str], str | None], None]) -> None:
        f, lanes, start = self.function, self._nest.lanes, self._pointers

        def run_from(index: str, mask: str | None) -> None:
            self._pointers = [
                f.moved(pointer, index, strides[-1] if access.step < 0 else str(access.step * size))
                for pointer, strides, access, size in zip(
                    start, self._strides, self._nest.arrays, self._sizes(), strict=True
                )
            ]
            body(dict(self._known), mask)

        left_over = f.let(f"and i64 {self._lengths[-1]}, {lanes - 1}")
        whole = f.let(f"sub i64 {self._lengths[-1]}, {left_over}")
        with f.loop(whole, lanes) as index:
            run_from(index, None)
        with f.when(f.let(f"icmp ne i64 {left_over}, 0")):
            run_from(whole, self._v.first_lanes(left_over))
        self._pointers = start

    def _sizes(self) -> list[int]:
        codes = {term.detail: term.type for term in self._terms if term.op == "Operand"}
        codes |= {array: self._terms[result.term].type for array, result in self._results.items()}
        return [calcsize(codes[array]) for array in range(len(self._nest.arrays))]


class _Total:
    """A reduction under way, lane by lane."""

    def __init__(self, v: Vectors, reduction: str, code: str, is_long: bool = False) -> None:
        self._given = code
        code = "d" if is_long and reduction == "ReduceSum" else code
        self._v, self._reduction, self._code = v, reduction, code
        self._neutral = v.constant(_NEUTRAL[reduction], code)
        self._slot = v.f.variable(v.type(code), self._neutral)

    def add(self, x: str, mask: str | None) -> None:
        v, code = self._v, self._code
        x = v.cast(x, self._given, code)
        self._include(x if mask is None else v.select(mask, x, self._neutral, code))

    def absorb(self, other: "_Total") -> None:
        self._include(other._so_far())

    def _include(self, x: str) -> None:
        total = self._v.combine(self._reduction, self._so_far(), x, self._code)
        self._v.f.do(f"store {self._v.type(self._code)} {total}, ptr {self._slot}")

    def result(self) -> str:
        total = self._v.across_lanes(self._reduction, self._so_far(), self._code)
        return self._v.cast(total, self._code, self._given)

    def _so_far(self) -> str:
        return self._v.f.let(f"load {self._v.type(self._code)}, ptr {self._slot}")
