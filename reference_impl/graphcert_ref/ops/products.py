"""Matrix products."""

from collections.abc import Sequence
from math import prod

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Shape, Type, Value
from graphcert_ref.kernels.machine import matmul
from graphcert_ref.ops.definition import Backward, Op, Results, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import Product, broadcast, common_dtype
from graphcert_ref.ops.registry import op
from graphcert_ref.ops.source import Declined, Source


def _matmul(a: Array, b: Array, out: Array) -> None:
    """A stack times one matrix is a single product, if the rows of the stack are evenly spaced."""
    if a.ndim > 2 and b.ndim == 2 and a.flags.c_contiguous and out.flags.c_contiguous:
        rows = prod(a.shape[:-1])
        a, out = a.reshape(rows, a.shape[-1]), out.reshape(rows, out.shape[-1])
    matmul(a, b, out=out)


def _as_matrices(a: Shape, b: Shape) -> tuple[Shape, Shape, Shape]:
    """The shapes of the operands and their product, with a vector as a row or a column."""
    left, right = (1, *a) if len(a) == 1 else a, (*b, 1) if len(b) == 1 else b
    if not (a and b) or left[-1] != right[-2]:
        raise ValueError(f"cannot multiply {list(a)} by {list(b)}")
    return left, right, (*broadcast(left[:-2], right[:-2]), left[-2], right[-1])


def swapped(x: Tensor) -> Tensor:
    return x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@op("MatMul")
class MatMul(Product, frozen=True):
    def infer(self, a: Value, b: Value) -> Type:
        *stack, rows, columns = _as_matrices(a.shape, b.shape)[2]
        kept = [n for n, x in ((rows, a), (columns, b)) if len(x.shape) > 1]
        return Type(common_dtype(a, b), (*stack, *kept))

    def run(self, a: Array, b: Array, *, out: Array) -> None:
        _matmul(a, b, out)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        a, b = at.inputs
        return g(MatMulLhsGrad(a.shape), at.grad, b), g(MatMulRhsGrad(b.shape), at.grad, a)

    def cost(self, node: Node) -> float:
        return 2.0 * node.output.size * node.inputs[0].shape[-1]


class _MatMulGrad(Op, frozen=True):
    """The gradient of the operand of `shape`, from that of the product and the other operand."""

    shape: Shape
    traits = Trait.HEAVY

    def infer(self, dy: Value, other: Value) -> Type:
        return Type(dy.dtype, self.shape)


@op()
class MatMulLhsGrad(_MatMulGrad, frozen=True):
    pattern = "MatMulLhsGradOp"

    def expand(self, g: Emitter, dy: Tensor, b: Tensor) -> Results:
        left, right, product = _as_matrices(self.shape, b.shape)
        return (dy.reshape(product) @ swapped(b.reshape(right))).sum_to(left).reshape(self.shape)


@op()
class MatMulRhsGrad(_MatMulGrad, frozen=True):
    pattern = "MatMulRhsGradOp"

    def expand(self, g: Emitter, dy: Tensor, a: Tensor) -> Results:
        left, right, product = _as_matrices(a.shape, self.shape)
        if prod(right[:-2]) == 1 and prod(left[:-2]) != 1:
            # One long product sums over the stack, with no gradient for each of its matrices.
            rows = prod(left[:-1])
            left, right, product = (rows, left[-1]), right[-2:], (rows, product[-1])
        return (swapped(a.reshape(left)) @ dy.reshape(product)).sum_to(right).reshape(self.shape)


@op("Gemm")
class Gemm(Product, frozen=True):
    """Of matrices. The third operand is optional."""

    alpha: float = 1.0
    beta: float = 1.0
    transA: int = 0
    transB: int = 0

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        if source[0].ndim != 2 and source.opset >= 29:
            raise Declined
        return super().load(g, source)

    def infer(self, a: Value, b: Value, *added: Value) -> Type:
        if len(a.shape) != 2 or len(b.shape) != 2:
            raise ValueError(f"it needs matrices, not {list(a.shape)} and {list(b.shape)}")
        shape = _as_matrices(
            a.shape[:: -1 if self.transA else 1], b.shape[:: -1 if self.transB else 1]
        )[2]
        if broadcast(shape, *(c.shape for c in added)) != shape:
            raise ValueError(f"C does not broadcast to {list(shape)}")
        return Type(common_dtype(a, b, *added), shape)

    def run(self, a: Array, b: Array, c: Array | None = None, *, out: Array) -> None:
        matmul(a.T if self.transA else a, b.T if self.transB else b, out=out)
        if self.alpha != 1:
            np.multiply(out, self.alpha, out=out, casting="unsafe")
        if c is not None and self.beta:
            np.add(out, c if self.beta == 1 else c * self.beta, out=out, casting="unsafe")

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        a, b, *added = at.inputs
        dy = at.grad

        def product(x: Tensor, turn_x: int, y: Tensor, turn_y: int) -> Tensor:
            return g(Gemm(self.alpha, 1.0, turn_x, turn_y), x, y)

        da = (
            product(b, self.transB, dy, 1)
            if self.transA
            else product(dy, 0, b, int(not self.transB))
        )
        db = (
            product(dy, 1, a, self.transA)
            if self.transB
            else product(a, int(not self.transA), dy, 0)
        )
        return da, db, *(g.Scale(dy.sum_to(c.shape), factor=self.beta) for c in added)

    def cost(self, node: Node) -> float:
        return 2.0 * node.output.size * node.inputs[0].shape[0 if self.transA else 1]
