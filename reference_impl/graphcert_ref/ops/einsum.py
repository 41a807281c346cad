"""Einsum, as transposes, sums and matrix products."""

from collections import Counter
from collections.abc import Sequence
from math import prod
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from graphcert_ref.kernels.blocks import wide
from graphcert_ref.ops.definition import Results
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import broadcast, cast, expand_to
from graphcert_ref.ops.registry import loads
from graphcert_ref.ops.source import Source

# A letter, or for an axis under the ellipsis, its place counted from the right.
Label = str | int


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def lengths(self, labels: Sequence[Label]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def grouped(self, *groups: Sequence[Label]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        return self.tensor.transpose(order).reshape([prod(self.lengths(group)) for group in groups])


def _labels(text: str, rank: int) -> list[Label]:
    head, ellipsis, tail = text.partition("...")
    unnamed = rank - len(head + tail)
    if not set(head + tail) <= set(ascii_letters) or unnamed < 0 or (unnamed and not ellipsis):
        raise ValueError(f"{text!r} does not describe a tensor of rank {rank}")
    return [*head, *range(unnamed, 0, -1), *tail]


def _diagonal(term: _Term) -> _Term:
    """With each label just once."""
    for label, count in Counter(term.labels).items():
        if count > 1:
            same = [axis for axis, other in enumerate(term.labels) if other == label]
            rest = [axis for axis in range(len(term.labels)) if axis not in same]
            x, g = term.tensor, term.tensor.g
            length = x.shape[same[0]]
            flat = x.transpose(same + rest).reshape(
                [length**count, *(x.shape[axis] for axis in rest)]
            )
            places = np.arange(length) * sum(length**power for power in range(count))
            term = _Term(
                g.Gather(flat, g.constant(places), axis=0), [label, *(term.labels[a] for a in rest)]
            )
    return term


def _summed(term: _Term, needed: set[Label]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    total = term.tensor.g.ReduceSum(term.tensor, axes=axes, keepdims=False)
    return _Term(total, [label for label in term.labels if label in needed])


def _contract(a: _Term, b: _Term, needed: set[Label]) -> _Term:
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    stack, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    left, right = a.grouped(stack, rows, inner), b.grouped(stack, inner, columns)
    product = left @ right if inner else left * right
    shape = a.lengths(stack + rows) + b.lengths(columns)
    return _Term(product.reshape(shape), stack + rows + columns)


@loads("Einsum")
def load_einsum(g: Emitter, source: Source) -> Results:
    inputs, arrow, output = source.attributes["equation"].replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(source.operands):
        raise ValueError(f"{inputs!r} does not describe {len(source.operands)} operands")
    terms = [
        _Term(cast(x, wide(x.dtype)), _labels(text, x.ndim))
        for text, x in zip(inputs.split(","), source.operands, strict=True)
    ]
    lengths: dict[Label, int] = {}
    for x, labels in terms:
        for label, length in zip(labels, x.shape, strict=True):
            (lengths[label],) = broadcast((lengths.get(label, 1),), (length,))
    if not arrow:
        output = "..." + "".join(
            sorted(x for x, n in Counter(inputs).items() if n == 1 and x != ",")
        )
    unnamed = sum(isinstance(label, int) for label in lengths) if "..." in output else 0
    wanted = _labels(output, len(output.replace("...", "")) + unnamed)
    if len(set(wanted) & lengths.keys()) != len(wanted):
        raise ValueError(f"the result {output!r} repeats a label, or has one that no operand has")
    result, *pending = (
        _diagonal(_Term(expand_to(x, tuple(lengths[label] for label in labels)), labels))
        for x, labels in terms
    )
    while pending:
        other = pending.pop(0)
        result = _contract(result, other, set(wanted).union(*(term.labels for term in pending)))
    return cast(
        _summed(result, set(wanted)).grouped(*([label] for label in wanted)), source[0].dtype
    )
