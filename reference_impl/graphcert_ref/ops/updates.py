"""The ops that change stored values: optimizer steps, accumulation and running statistics."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.ir.graph import UPDATES
from graphcert_ref.kernels.blocks import blocks
from graphcert_ref.ops.definition import Op, Results, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import NUMPY, cast
from graphcert_ref.ops.registry import op

_BLOCK = 1 << 14
"""Elements updated at a time, so that a formula's temporaries stay in the cache."""


@op()
class Assign(Op, frozen=True):
    """Overwrite operand 0 with operand 1."""

    def infer(self, old: Value, new: Value) -> Type:
        return old.type

    def updates(self) -> Mapping[int, int]:
        return {0: 0}

    def run(self, old: Array, new: Array, *, out: Array) -> None:
        out[...] = new

    def expand(self, g: Emitter, old: Tensor, new: Tensor) -> Results:
        return cast(new, old.dtype)


@op()
class Accumulate(Assign, frozen=True):
    """Add operand 1 to operand 0."""

    traits: ClassVar[Trait] = Trait.HEAVY

    def run(self, old: Array, new: Array, *, out: Array) -> None:
        np.add(old, new, out=out)

    def expand(self, g: Emitter, old: Tensor, new: Tensor) -> Results:
        return old + cast(new, old.dtype)


class Settings(NamedTuple):
    """The optimizer's values for one weight. They are an operand, so they can change."""

    lr: float
    weight_decay: float
    gradient_scale: float
    """Undoes the loss scale, and takes the mean over micro-batches."""
    momentum: float = 0.0
    dampening: float = 0.0
    beta1: float = 0.0
    beta2: float = 0.0
    eps: float = 0.0


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Moments and sums of narrow weights are float32: Adam's `eps` is zero in float16."""
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


class Update(Op, frozen=True):
    """Operands: weight, gradient, settings, clock, moments. Results: weight, moments."""

    decays: bool

    @property
    def moments(self) -> tuple[str, ...]:
        """The names of the tensors that it keeps for each weight. They start at zero."""
        return ()

    def schedule(self, s: Settings, done: Any, started: Any) -> tuple[Any, ...]:
        """The scalars that depend on how many updates are `done`; `started` is 1 if any is."""
        return ()

    def formula(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`formula(self, m, s, scheduled, w, grad, *moments)`, as for an elementwise op."""
        raise NotImplementedError

    def infer(
        self, w: Value, grad: Value, settings: Value, clock: Value, *moments: Value
    ) -> list[Type]:
        return [value.type for value in (w, *moments)]

    def updates(self) -> Mapping[int, int]:
        return {0: 0} | {1 + i: 4 + i for i in range(len(self.moments))}

    def cost(self, node: Node) -> float:
        return 4.0 * len(node.outputs) * node.output.size

    def run(
        self, w: Array, grad: Array, settings: Array, clock: Array, *moments: Array, out: Any
    ) -> None:
        s, done = Settings(*settings.tolist()), int(clock[UPDATES])
        scheduled = self.schedule(s, done, min(done, 1))
        dtype = working_dtype(w.dtype)
        results = out if moments else (out,)
        for block in blocks(w.shape, elements=_BLOCK):
            operands = (x[block].astype(dtype, copy=False) for x in (w, grad, *moments))
            contents = self.formula(NUMPY, s, scheduled, *operands)
            for result, content in zip(results, contents, strict=True):
                result[block] = content

    def expand(
        self, g: Emitter, w: Tensor, grad: Tensor, settings: Tensor, clock: Tensor, *moments: Tensor
    ) -> Results:
        assert settings.value.data is not None
        s, dtype = Settings(*settings.value.data.tolist()), working_dtype(w.dtype)
        done = cast(g.Gather(clock, g.constant(UPDATES, np.int64), axis=0), np.dtype(float))
        scheduled = self.schedule(s, done, cast(done > 0, done.dtype))
        operands = (cast(x, dtype) for x in (w, grad, *moments))
        new, *rest = self.formula(g, s, [cast(x, dtype) for x in scheduled], *operands)
        return [cast(new, w.dtype), *rest]


@op()
class SGDUpdate(Update, frozen=True):
    has_momentum: bool
    nesterov: bool

    @property
    def moments(self) -> tuple[str, ...]:
        return ("velocity",) if self.has_momentum else ()

    def schedule(self, s: Settings, done: Any, started: Any) -> tuple[Any, ...]:
        return (1 - s.dampening * started,) if self.has_momentum else ()

    def formula(
        self, m: Any, s: Settings, scheduled: Sequence[Any], w: Any, grad: Any, *moments: Any
    ) -> tuple[Any, ...]:
        if not (self.decays or self.has_momentum):
            return (w - grad * (s.lr * s.gradient_scale),)
        grad = grad * s.gradient_scale
        if self.decays:
            grad = grad + w * s.weight_decay
        if not self.has_momentum:
            return (w - grad * s.lr,)
        velocity = moments[0] * s.momentum + grad * scheduled[0]
        direction = grad + velocity * s.momentum if self.nesterov else velocity
        return w - direction * s.lr, velocity


@op()
class AdamUpdate(Update, frozen=True):
    decoupled: bool

    @property
    def moments(self) -> tuple[str, ...]:
        return ("first_moment", "second_moment")

    def schedule(self, s: Settings, done: Any, started: Any) -> tuple[Any, ...]:
        count = done + 1
        one = count / count  # makes each base a tensor when the count is one
        return s.lr / (1 - (one * s.beta1) ** count), (1 - (one * s.beta2) ** count) ** 0.5

    def formula(
        self, m: Any, s: Settings, scheduled: Sequence[Any], w: Any, grad: Any, *moments: Any
    ) -> tuple[Any, ...]:
        step_size, correction = scheduled
        grad = grad * s.gradient_scale
        if self.decays and self.decoupled:
            w = w * (1 - s.lr * s.weight_decay)
        elif self.decays:
            grad = grad + w * s.weight_decay
        first = moments[0] * s.beta1 + grad * (1 - s.beta1)
        second = moments[1] * s.beta2 + grad * grad * (1 - s.beta2)
        return w - first * step_size / (m.Sqrt(second) / correction + s.eps), first, second
