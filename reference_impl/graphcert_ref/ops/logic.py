"""Comparisons, and operations on booleans and bits."""

from typing import Any

import numpy as np

from graphcert_ref.ir import Node, Value
from graphcert_ref.kernels.blocks import FLOATS
from graphcert_ref.ops.definition import Results, Writer
from graphcert_ref.ops.emitter import Emitter
from graphcert_ref.ops.kinds import Elementwise, common_dtype, one_of
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Declined, Source


class Predicate(Elementwise, frozen=True):
    def result_dtype(self, *inputs: Value) -> np.dtype[Any]:
        common_dtype(*inputs)
        return np.dtype(bool)


@op("Equal")
class Equal(Predicate, frozen=True):
    ufunc = np.equal


@op("Less")
class Less(Predicate, frozen=True):
    ufunc = np.less


@op("LessOrEqual")
class LessOrEqual(Predicate, frozen=True):
    ufunc = np.less_equal


@op("Greater")
class Greater(Predicate, frozen=True):
    ufunc = np.greater


@op("GreaterOrEqual")
class GreaterOrEqual(Predicate, frozen=True):
    ufunc = np.greater_equal


@op("IsNaN")
class IsNaN(Predicate, frozen=True):
    ufunc = np.isnan


@op("And")
class And(Elementwise, frozen=True):
    ufunc = np.logical_and


@op("Or")
class Or(Elementwise, frozen=True):
    ufunc = np.logical_or


@op("Xor")
class Xor(Elementwise, frozen=True):
    ufunc = np.logical_xor


@op("Not")
class Not(Elementwise, frozen=True):
    ufunc = np.logical_not


@op("BitwiseAnd")
class BitwiseAnd(Elementwise, frozen=True):
    ufunc = np.bitwise_and


@op("BitwiseOr")
class BitwiseOr(Elementwise, frozen=True):
    ufunc = np.bitwise_or


@op("BitwiseXor")
class BitwiseXor(Elementwise, frozen=True):
    ufunc = np.bitwise_xor


@op("BitwiseNot")
class BitwiseNot(Elementwise, frozen=True):
    ufunc = np.invert


@op("IsInf")
class IsInf(Predicate, frozen=True):
    detect_negative: int = 1
    detect_positive: int = 1
    standard = False

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        if source[0].dtype not in FLOATS:
            raise Declined
        return super().load(g, source)

    def formula(self, m: Any, x: Any) -> Any:
        # Nothing equals NaN.
        low = -np.inf if self.detect_negative else np.nan
        high = np.inf if self.detect_positive else np.nan
        return m.Equal(x, low) | m.Equal(x, high)


@op()
class ShiftLeft(Elementwise, frozen=True):
    shown_as = "BitShift"
    ufunc = np.left_shift

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        return w.node("BitShift", *inputs, direction="LEFT")


@op()
class ShiftRight(Elementwise, frozen=True):
    shown_as = "BitShift"
    ufunc = np.right_shift

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        return w.node("BitShift", *inputs, direction="RIGHT")


@loads("BitShift")
def load_shift(g: Emitter, source: Source) -> Results:
    shift = one_of(source, "direction", {"LEFT": ShiftLeft(), "RIGHT": ShiftRight()})
    return g(shift, source[0], source[1])
