"""Ops that only re-index their operand."""

from collections.abc import Sequence

from graphcert.interface import Array
from graphcert_ref.ops.definition import Backward, Results
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import View
from graphcert_ref.ops.registry import op
from graphcert_ref.ops.source import Source


@op("Transpose")
class Transpose(View, frozen=True):
    perm: tuple[int, ...]
    inplace_priority = 100.0

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        x = source[0]
        return g(cls(source.attributes.get("perm", tuple(reversed(range(x.ndim))))), x)

    def select(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor]:
        return [g(Transpose(tuple(map(self.perm.index, range(len(self.perm))))), at.grad)]
