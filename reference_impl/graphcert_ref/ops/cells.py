"""One time step of each recurrent layer, with its gradient. Each runs on arrays or on Tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from graphcert_ref.ops.emitter import Tensor
from graphcert_ref.ops.functions import Function
from graphcert_ref.ops.views import narrow


class Pulled(NamedTuple):
    """The gradients of one step."""

    projected: Any
    states: list[Any]
    factors: list[tuple[Any, Any]]
    """For each run of columns of the weights, `(a, b)` such that its gradient is `a.T @ b`."""
    extra: Any = None
    """Not yet summed over the batch."""


Step = tuple[list[Any], Callable[..., Pulled]]


def span(x: Any, axis: int, start: int, stop: int) -> Any:
    if isinstance(x, Tensor):
        return narrow(x, axis, start, stop)
    return x[(slice(None),) * axis + (slice(start, stop),)]


def joined(parts: Sequence[Any], axis: int) -> Any:
    first = parts[0]
    return (
        first.g.Concat(*parts, axis=axis)
        if isinstance(first, Tensor)
        else np.concatenate(parts, axis)
    )


def turned(matrix: Any) -> Any:
    return matrix.transpose((1, 0))


def _gates(x: Any, count: int) -> list[Any]:
    width = x.shape[1] // count
    return [span(x, 1, i * width, (i + 1) * width) for i in range(count)]


class Cell(msgspec.Struct, frozen=True):
    activations: tuple[Function, ...]
    clip: float | None

    def step(self, m: Any, projected: Any, weights: Any, extra: Any, *states: Any) -> Step:
        """The new states, and the function from their gradients to those of the arguments.

        `projected` is the input's share of every gate, with the biases. `weights` is R transposed.
        `extra` is a row of further parameters.
        """
        raise NotImplementedError

    def activate(
        self, m: Any, which: int, x: Any, clips: bool = True
    ) -> tuple[Any, Callable[[Any], Any]]:
        function, limit = self.activations[which], self.clip if clips else None
        bounded = x if limit is None else m.Min(m.Max(x, -limit), limit)
        y = function.formula(m, bounded)

        def back(dy: Any) -> Any:
            dx = function.backward(m, dy, y if function.reads_result else bounded)
            return dx if limit is None else m.Where(m.Abs(x) <= limit, dx, 0)

        return y, back


class SimpleCell(Cell, frozen=True):
    def step(self, m: Any, projected: Any, weights: Any, extra: Any, *states: Any) -> Step:
        (h,) = states
        new, back = self.activate(m, 0, projected + h @ weights)

        def pull(dnew: Any) -> Pulled:
            dsum = back(dnew)
            return Pulled(dsum, [dsum @ turned(weights)], [(h, dsum)])

        return [new], pull


class GRUCell(Cell, frozen=True):
    """`extra` is the recurrent bias of the candidate."""

    linear_before_reset: bool

    def step(self, m: Any, projected: Any, weights: Any, extra: Any, *states: Any) -> Step:
        (h,), early = states, self.linear_before_reset
        width = h.shape[1]
        (from_x, candidate), (for_gates, for_candidate) = (
            (span(x, 1, 0, 2 * width), span(x, 1, 2 * width, 3 * width))
            for x in (projected, weights)
        )
        gates, gates_back = self.activate(m, 0, from_x + h @ for_gates)
        keep, reset = _gates(gates, 2)
        source = h if early else reset * h
        linear = source @ for_candidate + extra
        fresh, fresh_back = self.activate(m, 1, candidate + (reset * linear if early else linear))

        def pull(dnew: Any) -> Pulled:
            dcandidate = fresh_back(dnew * (1 - keep))
            dlinear = dcandidate * reset if early else dcandidate
            dsource = dlinear @ turned(for_candidate)
            dreset = dcandidate * linear if early else dsource * h
            dgates = gates_back(joined([dnew * (h - fresh), dreset], 1))
            dh = dnew * keep + dgates @ turned(for_gates) + (dsource if early else dsource * reset)
            return Pulled(
                joined([dgates, dcandidate], 1), [dh], [(h, dgates), (source, dlinear)], dlinear
            )

        return [(1 - keep) * fresh + keep * h], pull


class LSTMCell(Cell, frozen=True):
    """`extra` holds the peepholes."""

    peepholes: bool
    input_forget: bool

    def step(self, m: Any, projected: Any, weights: Any, extra: Any, *states: Any) -> Step:
        h, c = states
        sums, holes = _gates(projected + h @ weights, 4), _gates(extra, 3)

        def peeping(total: Any, gate: int, seen: Any) -> Any:
            return total + holes[gate] * seen if self.peepholes else total

        admit, admit_back = self.activate(m, 0, peeping(sums[0], 0, c))
        keep, keep_back = self.activate(m, 0, peeping(sums[2], 2, c))
        if self.input_forget:
            keep = 1 - admit
        fresh, fresh_back = self.activate(m, 1, sums[3])
        new_c = keep * c + admit * fresh
        show, show_back = self.activate(m, 0, peeping(sums[1], 1, new_c))
        shown, shown_back = self.activate(m, 2, new_c, clips=False)

        def pull(dh: Any, dc: Any) -> Pulled:
            dshow = show_back(dh * shown)
            dc = peeping(dc + shown_back(dh * show), 1, dshow)
            dadmit = admit_back(dc * (fresh - c if self.input_forget else fresh))
            dkeep = dc * 0 if self.input_forget else keep_back(dc * c)
            dsums = joined([dadmit, dshow, dkeep, fresh_back(dc * admit)], 1)
            dstates = [dsums @ turned(weights), peeping(peeping(dc * keep, 0, dadmit), 2, dkeep)]
            dholes = joined([dadmit * c, dshow * new_c, dkeep * c], 1) if self.peepholes else None
            return Pulled(dsums, dstates, [(h, dsums)], dholes)

        return [show * shown, new_c], pull


class Affine(Function, frozen=True):
    alpha: float = 1.0
    beta: float = 0.0

    def formula(self, m: Any, x: Any) -> Any:
        return x * self.alpha + self.beta

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        return dy * self.alpha


class ScaledTanh(Function, frozen=True):
    alpha: float = 1.0
    beta: float = 1.0

    def formula(self, m: Any, x: Any) -> Any:
        return m.Tanh(x * self.beta) * self.alpha

    def backward(self, m: Any, dy: Any, x: Any) -> Any:
        unit = m.Tanh(x * self.beta)
        return dy * (self.alpha * self.beta) * (1 - unit * unit)
