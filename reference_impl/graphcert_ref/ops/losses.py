"""Loss functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.kernels.blocks import wide
from graphcert_ref.ops.definition import Backward, Op, Results, Trait, Writer
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.indexing import gather_elements
from graphcert_ref.ops.kinds import Elementwise, Formula, Rows, along, cast, one_of, resized
from graphcert_ref.ops.registry import CUSTOM_DOMAIN, loads, op
from graphcert_ref.ops.softmax import LogSoftmax, Softmax, log_total, shifted
from graphcert_ref.ops.source import Source

_REDUCTIONS = {name: name for name in ("mean", "sum", "none")}


@op("L1", domain=CUSTOM_DOMAIN)
class L1(Formula, frozen=True):
    """`factor * |x|`, summed unless `reduction` is none. A mean's `factor` holds the division."""

    factor: float
    reduction: str

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x, factor = source[0], source.attributes.get("scale", 1.0)
        source.attributes.setdefault("reduction", "mean")
        reduction = one_of(source, "reduction", _REDUCTIONS)
        if reduction == "mean":
            factor = factor / x.size if x.size else np.nan
        return g(cls(factor, reduction), x)

    def infer(self, x: Value) -> Type:
        return x.type if self.reduction == "none" else Type(x.dtype, ())

    def formula(self, m: Any, x: Any) -> Any:
        sizes = m.Abs(x)
        return (sizes if self.reduction == "none" else m.SumTo(sizes, shape=())) * self.factor

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(L1Grad(self.factor), at.grad, at.inputs[0])]


@op()
class L1Grad(Elementwise, frozen=True):
    factor: float
    standard = False

    def formula(self, m: Any, dy: Any, x: Any) -> Any:
        return dy * self.factor * m.Sign(x)


@op()
class Labels(Op, frozen=True):
    """Class numbers, checked."""

    classes: int
    traits = Trait.CHECKS_DATA

    def infer(self, labels: Value) -> Type:
        return labels.type

    def run(self, labels: Array, *, out: Array) -> None:
        wrong = labels[(labels < 0) | (labels >= self.classes)]
        if wrong.size:
            raise IndexError(f"label {wrong[0]} is out of range for {self.classes} classes")
        out[...] = labels

    def export(self, w: Writer, node: Node, *inputs: str) -> str:
        return w.node("Identity", *inputs)


@op()
class Likelihood(Op, frozen=True):
    """Minus the score of each row's label. It starts as one op so that a pattern can find it."""

    pattern = "LikelihoodOp"

    def infer(self, scores: Value, labels: Value) -> Type:
        return Type(scores.dtype, labels.shape)

    def expand(self, g: Emitter, scores: Tensor, labels: Tensor) -> Results:
        return -gather_elements(scores, labels, 1)


@op()
class CrossEntropy(Rows, frozen=True):
    """`scores, labels, class numbers -> loss of each row`. Unlike LogSoftmax and a Gather, it and
    its gradient need no second tensor as large as the scores."""

    def infer(self, scores: Value, labels: Value, classes: Value) -> Type:
        return Type(scores.dtype, labels.shape)

    def formula(self, m: Any, scores: Any, labels: Any, classes: Any) -> Any:
        scores = shifted(m, scores, self.axes)
        picked = m.ReduceSum(m.Where(m.Equal(classes, labels), scores, 0), axes=self.axes)
        return log_total(m, scores, self.axes) - picked

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(CrossEntropyGrad(self.axes), at.grad, *at.inputs)]


@op()
class CrossEntropyGrad(Rows, frozen=True):
    def infer(self, dy: Value, scores: Value, labels: Value, classes: Value) -> Type:
        return scores.type

    def formula(self, m: Any, dy: Any, scores: Any, labels: Any, classes: Any) -> Any:
        chances = Softmax(self.axes).formula(m, scores)
        return dy * m.Where(m.Equal(classes, labels), chances - 1, chances)


@loads("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def load_likelihood(g: Emitter, source: Source) -> Results:
    scores, labels, weights = source[0], cast(source[1], np.dtype(np.int64)), source.optional(2)
    if scores.ndim < 2 or labels.shape != resized(scores.shape, 1):
        raise ValueError(f"labels {list(labels.shape)} do not suit scores {list(scores.shape)}")
    count, dtype, ignored = scores.shape[1], wide(scores.dtype), None
    if "ignore_index" in source.attributes:
        ignored = g.Equal(labels, source.attributes["ignore_index"])
        labels = g.Where(ignored, 0, labels)
    labels = g(Labels(count), labels)
    column = labels.reshape(resized(scores.shape, 1, 1))
    if source.op_type == "SoftmaxCrossEntropyLoss":
        losses = g(
            CrossEntropy((1,)), scores, column, g.constant(along(np.arange(count), 1, scores.ndim))
        )
    else:
        losses = g(Likelihood(), scores, column)
    losses = cast(losses, dtype).reshape(labels.shape)
    shares = g.full(labels.shape, 1, dtype)
    if weights:
        shares = cast(g.Gather(weights, labels, axis=0), dtype)
        losses *= shares
    if ignored:
        losses, shares = g.Where(ignored, 0, losses), g.Where(ignored, 0, shares)
    reduction = one_of(source, "reduction", _REDUCTIONS)
    if reduction != "none":
        losses = losses.sum_to(())
    if reduction == "mean":
        losses /= shares.sum_to(())
    return cast(losses, scores.dtype), *(g(LogSoftmax((1,)), scores) for _ in source.outputs[1:])
