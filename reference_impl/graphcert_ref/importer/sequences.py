"""Sequences whose elements are known on import.

Exporters write `unbind` and `split` as a sequence that is only ever indexed by constants. Reading
through it keeps shapes static and gradients possible; the sequence itself is then pruned.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from graphcert_ref.importer.control import Site
from graphcert_ref.ir import Value

SEQUENCE_MAKERS = ("SequenceConstruct", "SequenceEmpty", "SplitToSequence")
"""The ops that make a sequence of no other."""


class KnownSequences:
    def __init__(self) -> None:
        self._elements: dict[Value, list[Value]] = {}

    def read(self, site: Site, inputs: Sequence[Any]) -> Value | None:
        """The tensor that an op takes from a known sequence, or None."""
        elements = self._elements.get(inputs[0]) if inputs else None
        match site.proto.op_type:
            case "SequenceLength" if elements is not None:
                return site.apply("Identity", len(elements))
            case "SequenceAt" if elements and inputs[1].constant is not None:
                return elements[int(inputs[1].constant.item())]
            case "ConcatFromSequence" if elements:
                axis = site.attribute("axis")
                if site.attribute("new_axis"):
                    elements = [site.apply("Unsqueeze", x, [axis]) for x in elements]
                return site.apply("Concat", *elements, axis=axis)
        return None

    def note(self, site: Site, inputs: Sequence[Any], result: Value) -> None:
        """Remember the elements of a sequence that an op has just made, if they are known."""
        elements = self._made(site, [value for value in inputs if value is not None])
        if elements is not None and not any(value.is_dynamic for value in elements):
            self._elements[result] = elements

    def _made(self, site: Site, inputs: list[Value]) -> list[Value] | None:
        known = self._elements.get(inputs[0]) if inputs else None
        match site.proto.op_type, inputs:
            case "SequenceEmpty" | "SequenceConstruct", _:
                return inputs
            case "Identity", _:
                return known
            case "SequenceInsert", [_, tensor, *at] if known is not None:
                if (position := _position(at, len(known))) is not None:
                    return [*known[:position], tensor, *known[position:]]
            case "SequenceErase", [_, *at] if known:
                if (position := _position(at, -1)) is not None:
                    known = list(known)
                    del known[position]
                    return known
            case "SplitToSequence", [x, *split] if not x.is_dynamic:
                return _pieces(site, x, split)
        return None


def _position(given: list[Value], default: int) -> int | None:
    if not given:
        return default
    return None if given[0].constant is None else int(given[0].constant.item())


def _pieces(site: Site, x: Value, split: list[Value]) -> list[Value] | None:
    axis = site.attribute("axis", 0)
    length = x.shape[axis]
    if not split:
        bounds = list(range(length + 1))
    elif (sizes := split[0].constant) is None:
        return None
    elif sizes.ndim:
        bounds = [0, *sizes.cumsum().tolist()]
    else:
        bounds = [*range(0, length, int(sizes)), length]
    pieces = [site.apply("Slice", x, [a], [b], [axis]) for a, b in itertools.pairwise(bounds)]
    if split or site.attribute("keepdims", 1):
        return pieces
    return [site.apply("Squeeze", piece, [axis]) for piece in pieces]
