"""The ops that carry a value to another device, or to a later pipeline stage."""

from collections.abc import Mapping
from typing import ClassVar

from graphcert.interface import Array
from graphcert_ref.ir import Type, Value
from graphcert_ref.ir.graph import MICRO_BATCH
from graphcert_ref.ops.definition import Op, Results, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.registry import op


@op()
class DeviceCopy(Op, frozen=True):
    """Runs on the device that receives. It is never a view, as devices share no memory."""

    traits: ClassVar[Trait] = Trait.UNIQUE
    shown_as = "Copy"

    def infer(self, x: Value) -> Type:
        return x.type

    def run(self, x: Array, *, out: Array) -> None:
        out[...] = x

    def expand(self, g: Emitter, x: Tensor) -> Results:
        return g.Identity(x)


@op()
class Stash(Op, frozen=True):
    """Put a value in this micro-batch's slot of a ring."""

    traits: ClassVar[Trait] = Trait.UNIQUE

    def infer(self, ring: Value, x: Value, clock: Value) -> Type:
        return ring.type

    def updates(self) -> Mapping[int, int]:
        return {0: 0}

    def run(self, ring: Array, x: Array, clock: Array, *, out: Array) -> None:
        out[clock[MICRO_BATCH] % len(ring)] = x


@op()
class Restore(Op, frozen=True):
    """Take back what `Stash` put away for this micro-batch."""

    traits: ClassVar[Trait] = Trait.UNIQUE

    def infer(self, ring: Value, clock: Value) -> Type:
        return Type(ring.dtype, ring.shape[1:])

    def run(self, ring: Array, clock: Array, *, out: Array) -> None:
        out[...] = ring[clock[MICRO_BATCH] % len(ring)]


@op()
class Send(Stash, frozen=True):
    """Its ring is the link to a stage on another device."""


@op()
class Receive(Restore, frozen=True):
    """The far end of a `Send`."""

    shown_as = "Copy"
