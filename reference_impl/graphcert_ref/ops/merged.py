"""One step that updates several stored tensors."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.ops.definition import Op, Results
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.registry import op

_Item = TypeVar("_Item")


@op()
class MergedUpdate(Op, frozen=True):
    """Applies `each` to a range of the flattened elements of each member.

    Operands and results are those of the members, one after another. Operand 1 of a member is its
    gradient or new content, and has the shape of those that it updates.
    """

    each: Op
    arity: int
    ranges: tuple[tuple[int, int], ...]

    @property
    def name(self) -> str:
        return self.each.name

    def updates(self) -> Mapping[int, int]:
        return _repeated(tuple(self.each.updates().items()), self.arity, len(self.ranges))

    def infer(self, *inputs: Value) -> list[Type]:
        return [inputs[operand].type for operand in self.updates().values()]

    def cost(self, node: Node) -> float:
        return 4.0 * sum(stop - start for start, stop in self.ranges)

    def run(self, *inputs: Array, out: Any) -> None:
        updated = self.each.updates().values()
        for operands, start, stop in self._members(inputs):
            parts = [
                x.reshape(-1)[start:stop] if position == 1 or position in updated else x
                for position, x in enumerate(operands)
            ]
            results = tuple(parts[position] for position in updated)
            self.each.run(*parts, out=results if len(results) > 1 else results[0])

    def expand(self, g: Emitter, *inputs: Tensor) -> Results:
        results = []
        for operands, start, stop in self._members(inputs):
            whole = self.each.expand(g, *operands)
            assert whole is not None
            news = [whole] if isinstance(whole, Tensor) else whole
            for new, position in zip(news, self.each.updates().values(), strict=True):
                assert new is not None
                results.append(_within(g, start, stop, new, operands[position]))
        return results

    def _members(self, inputs: Sequence[_Item]) -> Iterator[tuple[Sequence[_Item], int, int]]:
        for member, (start, stop) in enumerate(self.ranges):
            yield inputs[member * self.arity : (member + 1) * self.arity], start, stop


@functools.lru_cache(maxsize=256)
def _repeated(updates: tuple[tuple[int, int], ...], arity: int, count: int) -> Mapping[int, int]:
    return {
        member * len(updates) + result: member * arity + operand
        for member in range(count)
        for result, operand in updates
    }


def _within(g: Emitter, start: int, stop: int, new: Tensor, old: Tensor) -> Tensor:
    if stop - start == old.size:
        return new
    chosen = np.zeros(old.size, bool)
    chosen[start:stop] = True
    return g.Where(g.constant(chosen.reshape(old.shape)), new, old)
