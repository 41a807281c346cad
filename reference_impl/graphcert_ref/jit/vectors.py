"""The primitive terms, and loads and stores, on vectors of a fixed number of lanes."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from graphcert_ref.jit.assembly import Function
from graphcert_ref.jit.terms import FLOATS, Term

_SCALARS = {"f": "float", "d": "double", "?": "i1", "b": "i8", "i": "i32", "q": "i64"}
_SUFFIXES = _SCALARS | {"f": "f32", "d": "f64"}
_INSTRUCTIONS = {"Add": "fadd", "Sub": "fsub", "Mul": "fmul", "Div": "fdiv"}
_INSTRUCTIONS |= {"And": "and", "Or": "or", "Xor": "xor"}
_INTRINSICS = {"Abs": "fabs"} | {
    name: name.lower() for name in ("Sqrt", "Floor", "Ceil", "Log", "Pow", "Sin", "Cos")
}
_PREDICATES = {"Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}
_CASTS = {"fd": "fpext", "df": "fptrunc", "iq": "sext", "qi": "trunc"}

_LN2_HIGH = 0.693359375  # so few bits that its multiples are exact
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the low bits
_EXPM1_SERIES = tuple(1 / math.factorial(power) for power in range(2, 8))

STRIDED = -1
"""A stride that is known only at run time. The others are 0, 1 and 2 elements."""


class Vectors:
    def __init__(self, function: Function, lanes: int) -> None:
        self.f, self.lanes = function, lanes

    def type(self, code: str) -> str:
        return f"<{self.lanes} x {_SCALARS[code]}>"

    def constant(self, number: float, code: str) -> str:
        if code in FLOATS:
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", np.array(number).astype(code)).hex()
        else:
            text = str(int(number))
        return f"splat ({_SCALARS[code]} {text})"

    def splat(self, scalar: str, code: str) -> str:
        kind = self.type(code)
        first = self.f.let(f"insertelement {kind} poison, {_SCALARS[code]} {scalar}, i32 0")
        return self._shuffle(first, kind, [0] * self.lanes)

    def first_lanes(self, count: str) -> str:
        """A mask."""
        limit = self.splat(self.f.let(f"trunc i64 {count} to i32"), "i")
        return self.f.let(f"icmp slt {self.type('i')} {_numbers(range(self.lanes))}, {limit}")

    def select(self, condition: str, a: str, b: str, code: str) -> str:
        kind = self.type(code)
        return self.f.let(f"select {self.type('?')} {condition}, {kind} {a}, {kind} {b}")

    def evaluate(self, term: Term, operands: Sequence[str], operand_code: str) -> str:
        op, code, kind = term.op, term.type, self.type(operand_code)
        if op == "Constant":
            return self.constant(float(term.detail), code)
        if op in _INSTRUCTIONS:
            return self.f.let(f"{_INSTRUCTIONS[op]} {kind} {', '.join(operands)}")
        if op in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[op], code, *operands)
        if op == "Equal" or op in _PREDICATES:
            test = "fcmp o" if operand_code in FLOATS else "icmp s" if op != "Equal" else "icmp "
            return self.f.let(f"{test}{_PREDICATES.get(op, 'eq')} {kind} {', '.join(operands)}")
        if op in ("Max", "Min"):
            return self.extreme(op, operands[0], operands[1], code)
        if op == "Where":
            return self.select(operands[0], operands[1], operands[2], code)
        if op == "Neg":
            return self.f.let(f"fneg {kind} {operands[0]}")
        if op == "Cast":
            return self.cast(operands[0], operand_code, code)
        if op == "Polynomial":
            return self._polynomial(operands[0], term.detail, code)
        return {"Exp": self._exp, "Expm1": self._expm1}[op](operands[0])

    def extreme(self, op: str, a: str, b: str, code: str) -> str:
        """As in numpy, a NaN on either side wins."""
        kind = self.type(code)
        beats = self.f.let(f"fcmp {'ogt' if op == 'Max' else 'olt'} {kind} {b}, {a}")
        return self.select(
            self.f.let(f"fcmp uno {kind} {b}, {b}"), b, self.select(beats, b, a, code), code
        )

    def cast(self, x: str, source: str, target: str) -> str:
        if source == target:
            return x
        kind = self.type(source)
        if target == "?":
            return self.f.let(
                f"{'fcmp une' if source in FLOATS else 'icmp ne'} {kind} {x}, zeroinitializer"
            )
        if source == "?":
            how = "uitofp" if target in FLOATS else "zext"
        else:
            how = _CASTS.get(source + target, "sitofp")
        return self.f.let(f"{how} {kind} {x} to {self.type(target)}")

    def combine(self, reduction: str, a: str, b: str, code: str) -> str:
        if reduction == "ReduceMax":
            return self.extreme("Max", a, b, code)
        return self.f.let(f"fadd {self.type(code)} {a}, {b}")

    def across_lanes(self, reduction: str, x: str, code: str) -> str:
        """The reduction of all lanes, in each of them."""
        for bit in reversed(range(self.lanes.bit_length() - 1)):
            partners = [lane ^ (1 << bit) for lane in range(self.lanes)]
            x = self.combine(reduction, x, self._shuffle(x, self.type(code), partners), code)
        return x

    def load(self, pointer: str, code: str, step: int, stride: str, mask: str | None) -> str:
        """`step` is in elements, or STRIDED; `stride` is in bytes."""
        if code == "?":
            return self.cast(self.load(pointer, "b", step, stride, mask), "b", "?")
        kind = self.type(code)
        if step == 0:
            return self.splat(self.f.let(f"load {_SCALARS[code]}, ptr {pointer}"), code)
        if step == 1 and mask is None:
            return self.f.let(f"load {kind}, ptr {pointer}, align 1")
        mask = mask or "splat (i1 true)"
        if step == 2:  # every other lane of a vector twice as long
            wide = Vectors(self.f, 2 * self.lanes)
            spread = [lane // 2 if lane % 2 == 0 else self.lanes for lane in range(wide.lanes)]
            both = wide.load(pointer, code, 1, stride, self._shuffle(mask, self.type("?"), spread))
            return self._shuffle(both, wide.type(code), range(0, wide.lanes, 2))
        name, where = self._masked(("load", "gather"), pointer, code, step, stride)
        return self.f.call(
            kind, name, where, ("i32", "1"), (self.type("?"), mask), (kind, "zeroinitializer")
        )

    def store(
        self, x: str, pointer: str, code: str, step: int, stride: str, mask: str | None
    ) -> None:
        if code == "?":
            x, code = self.cast(x, "?", "b"), "b"
        kind = self.type(code)
        if step == 0:
            first = self.f.let(f"extractelement {kind} {x}, i32 0")
            self.f.do(f"store {_SCALARS[code]} {first}, ptr {pointer}")
        elif step == 1 and mask is None:
            self.f.do(f"store {kind} {x}, ptr {pointer}, align 1")
        else:
            name, where = self._masked(("store", "scatter"), pointer, code, step, stride)
            chosen = (self.type("?"), mask or "splat (i1 true)")
            self.f.call("void", name, (kind, x), where, ("i32", "1"), chosen)

    def _masked(
        self, verbs: tuple[str, str], pointer: str, code: str, step: int, stride: str
    ) -> tuple[str, tuple[str, str]]:
        """The intrinsic for a dense or a strided access, and its address operand."""
        suffix, longs = f"v{self.lanes}{_SUFFIXES[code]}", self.type("q")
        if step == 1:
            return f"llvm.masked.{verbs[0]}.{suffix}.p0", ("ptr", pointer)
        lanes = _numbers(range(self.lanes), "i64")
        offsets = self.f.let(f"mul {longs} {lanes}, {self.splat(stride, 'q')}")
        pointers = self.f.let(f"getelementptr i8, ptr {pointer}, {longs} {offsets}")
        return f"llvm.masked.{verbs[1]}.{suffix}.v{self.lanes}p0", (
            f"<{self.lanes} x ptr>",
            pointers,
        )

    def _shuffle(self, x: str, kind: str, lanes: Sequence[int]) -> str:
        """Lanes beyond the end of `x` are zero."""
        chosen = f"<{len(lanes)} x i32> {_numbers(lanes)}"
        return self.f.let(f"shufflevector {kind} {x}, {kind} zeroinitializer, {chosen}")

    def intrinsic(self, name: str, code: str, *operands: str | float) -> str:
        kind = self.type(code)
        values = [(kind, x if isinstance(x, str) else self.constant(x, code)) for x in operands]
        return self.f.call(kind, f"llvm.{name}.v{self.lanes}{_SUFFIXES[code]}", *values)

    def _polynomial(self, x: str, coefficients: Sequence[float], code: str) -> str:
        total = self.constant(coefficients[-1], code)
        for coefficient in coefficients[-2::-1]:
            total = self.intrinsic("fmuladd", code, total, x, coefficient)
        return total

    def _exp_parts(self, x: str, lowest: float) -> tuple[str, str]:
        """`e^x` as `2^n * (1 + rest)`: the integers n, and the rest."""
        let, single, integers = self.f.let, self.type("f"), self.type("i")
        for op, limit in (("Max", lowest), ("Min", 89)):
            x = self.extreme(op, x, self.constant(limit, "f"), "f")
        shifted = self.intrinsic("fmuladd", "f", x, 1 / math.log(2), _ROUNDER)
        whole = let(f"fsub {single} {shifted}, {self.constant(_ROUNDER, 'f')}")
        for part in (_LN2_HIGH, math.log(2) - _LN2_HIGH):
            x = self.intrinsic("fmuladd", "f", whole, -part, x)
        series = self._polynomial(x, _EXPM1_SERIES, "f")
        rest = self.intrinsic("fmuladd", "f", let(f"fmul {single} {x}, {x}"), series, x)
        bits = let(f"bitcast {single} {shifted} to {integers}")
        return let(f"sub {integers} {bits}, splat (i32 {np.float32(_ROUNDER).view('i')})"), rest

    def _power_of_two(self, exponent: str) -> str:
        let, integers = self.f.let, self.type("i")
        biased = let(f"add {integers} {exponent}, splat (i32 127)")
        bits = let(f"shl {integers} {biased}, splat (i32 23)")
        return let(f"bitcast {integers} {bits} to {self.type('f')}")

    def _exp(self, x: str) -> str:
        """Two factors reach the subnormal numbers and infinity, which one could not."""
        exponent, rest = self._exp_parts(x, -104)
        half = self.f.let(f"ashr {self.type('i')} {exponent}, splat (i32 1)")
        first = self._power_of_two(half)
        second = self._power_of_two(self.f.let(f"sub {self.type('i')} {exponent}, {half}"))
        return self.f.let(
            f"fmul {self.type('f')} {self.intrinsic('fmuladd', 'f', rest, first, first)}, {second}"
        )

    def _expm1(self, x: str) -> str:
        """Above 88 it overflows a little early."""
        exponent, rest = self._exp_parts(x, -20)
        scale = self._power_of_two(exponent)
        less_one = self.f.let(f"fsub {self.type('f')} {scale}, {self.constant(1, 'f')}")
        return self.intrinsic("fmuladd", "f", rest, scale, less_one)


def _numbers(numbers: Sequence[int], scalar: str = "i32") -> str:
    return f"<{', '.join(f'{scalar} {number}' for number in numbers)}>"
