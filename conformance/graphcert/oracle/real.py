"""A float tensor held in float64, which remembers how to pass a gradient back."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import Any, Union

import numpy as np

from graphcert.interface import Array
from graphcert.oracle.rounding import Rounding

Pull = Callable[[Array], Array]
Operand = Union["Real", Array, float]
STEP = 1e-6
_clock = count()


class Real:
    __slots__ = ("birth", "computed", "data", "pulls", "rounding", "watched")
    __array_ufunc__ = None  # so that `array * real` comes to us

    def __init__(self, data: Any, rounding: Rounding) -> None:
        self.data: Array = np.asarray(data, np.float64)
        self.rounding = rounding
        self.pulls: Sequence[tuple[Real, Pull]] = ()
        self.watched = False
        """A gradient is wanted for it, or for something that it depends on."""
        self.computed = False
        """Arithmetic went into it, and not just moving and choosing."""
        self.birth = next(_clock)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    def derive(self, data: Any, *pulls: tuple["Real", Pull], moved: bool = False) -> "Real":
        """A result of our type. Each pull turns its gradient into that of one operand."""
        result = Real(data, self.rounding)
        result.pulls = [pair for pair in pulls if pair[0].watched]
        result.watched = bool(result.pulls)
        result.computed = not moved or any(operand.computed for operand, _ in pulls)
        return result

    def watch(self) -> "Real":
        result = self.derive(self.data, (self, lambda dy: dy), moved=True)
        result.watched = True
        return result

    def derive_from(self, other: "Real") -> "Real":
        """The other's value, in our type."""
        if other.rounding is self.rounding:
            return other
        back = other.rounding.backward
        return self.derive(self.rounding.basic(other.data), (other, back.blur))

    def lift(self, other: Operand) -> "Real":
        return other if isinstance(other, Real) else Real(other, self.rounding)

    def times_slope(self, slope: Callable[[], Any], floor: float = 0.0) -> tuple["Real", Pull]:
        """The pull of an elementwise op on this operand, which may have been broadcast."""
        back = self.rounding.backward
        return self, lambda dy: self._unbroadcast(
            back.blur(np.asarray(dy * slope()), floor * abs(dy))
        )

    def _unbroadcast(self, dy: Array) -> Array:
        if dy.shape == self.shape:
            return dy
        padded = (1,) * (dy.ndim - self.data.ndim) + self.shape
        axes = tuple(axis for axis, size in enumerate(padded) if size != dy.shape[axis])
        return self.rounding.backward.sum(dy, axes).reshape(self.shape)

    def _basic(self, data: Any, *pulls: tuple["Real", Pull]) -> "Real":
        return self.derive(self.rounding.basic(np.asarray(data)), *pulls)

    def __add__(self, other: Operand) -> "Real":
        y = self.lift(other)
        total = np.asarray(self.data + y.data)
        total = self.rounding.added(total, self.data, self.computed and y.computed)
        return self.derive(total, (self, self._unbroadcast), (y, y._unbroadcast))

    def __neg__(self) -> "Real":
        return self.derive(-self.data, (self, np.negative), moved=True)

    def __sub__(self, other: Operand) -> "Real":
        return self + -self.lift(other)

    def __mul__(self, other: Operand) -> "Real":
        y = self.lift(other)
        pulls = self.times_slope(lambda: y.data), y.times_slope(lambda: self.data)
        return self._basic(self.data * y.data, *pulls)

    def __truediv__(self, other: Operand) -> "Real":
        y = self.lift(other)
        pulls = self.times_slope(lambda: 1 / y.data), y.times_slope(lambda: -self.data / y.data**2)
        return self._basic(self.data / y.data, *pulls)

    def __pow__(self, other: Operand) -> "Real":
        y = self.lift(other)
        x, power = self.data, np.asarray(self.data**y.data)
        logarithm = np.log(np.abs(x) + (x == 0))
        # Engines may take exp(y * log(x)), whose error grows with the exponent.
        growth = np.abs(power * y.data * logarithm) * self.rounding.wide_ratio / 4
        return self.derive(
            power if self.rounding.basic(power) is power else self.rounding.blur(power, growth),
            self.times_slope(lambda: np.where(y.data == 0, 0, y.data * x ** (y.data - 1))),
            y.times_slope(lambda: power * logarithm),
        )

    def __matmul__(self, other: "Real") -> "Real":
        """Both operands have two axes or more."""
        a, b, back = self.data, other.data, self.rounding.backward
        return self.derive(
            self.rounding.matmul(a, b),
            (self, lambda dy: self._unbroadcast(back.matmul(dy, b.mT))),
            (other, lambda dy: other._unbroadcast(back.matmul(a.mT, dy))),
        )

    def blur(self, floor: Array | float) -> "Real":
        """The same value, with the error of a formula that cancels terms of size `floor`."""
        return self.derive(self.rounding.blur(self.data, floor), (self, lambda dy: dy))

    def log(self) -> "Real":
        result = self.rounding.blur(np.asarray(np.log(self.data)), 0.25)
        return self.derive(result, self.times_slope(lambda: 1 / self.data))

    def exp(self) -> "Real":
        result = np.asarray(np.exp(self.data))
        return self.derive(self.rounding.blur(result), self.times_slope(lambda: result))

    def sum(self, axes: tuple[int, ...]) -> "Real":
        """Like all reductions here, it keeps the axes."""
        result = self.rounding.sum(self.data, axes)
        return self.derive(result, (self, lambda dy: np.broadcast_to(dy, self.shape)))

    def mean(self, axes: tuple[int, ...]) -> "Real":
        # Divide first: a half-precision mean need not overflow where its sum would.
        terms = float(np.prod([self.shape[axis] for axis in axes]))
        back = self.rounding.backward
        return self.derive(
            self.rounding.sum(self.data / terms, axes) / (terms > 0),
            (self, lambda dy: np.broadcast_to(back.blur(dy / terms), self.shape)),
        )

    def max(self, axes: tuple[int, ...]) -> "Real":
        """Tied elements share the gradient; perturbed samples give it to the first or last."""
        result = np.asarray(self.data.max(axes, keepdims=True, initial=-np.inf))

        def pull(dy: Array) -> Array:
            chosen = self.data == result
            if side := self.rounding.sample.side:
                rank = np.where(chosen, side * np.arange(chosen.size).reshape(self.shape), -np.inf)
                chosen &= rank == rank.max(axes, keepdims=True, initial=-np.inf)
            return np.asarray(dy * chosen / chosen.sum(axes, keepdims=True))

        return self.derive(result, (self, pull), moved=True)

    def reshape(self, *shape: int) -> "Real":
        result = self.data.reshape(shape)
        return self.derive(result, (self, lambda dy: dy.reshape(self.shape)), moved=True)

    def transposed(self) -> "Real":
        return self.derive(self.data.mT, (self, lambda dy: dy.mT), moved=True)

    def take(self, index: Array, fill: float = 0.0) -> "Real":
        """Elements by flat index. The index one past the last gives `fill`."""
        size, back = self.data.size, self.rounding.backward
        return self.derive(
            np.append(self.data, fill)[index],
            (self, lambda dy: back.scatter(dy, index, size).reshape(self.shape)),
            moved=True,
        )

    def scatter(self, index: Array, size: int) -> "Real":
        """The transpose of `take`."""
        result = self.rounding.scatter(self.data, index, size)
        return self.derive(result, (self, lambda dy: np.append(dy, 0.0)[index].reshape(self.shape)))


def pointwise(
    function: Callable[..., Any], *operands: Real, floor: Array | float | None = None
) -> Real:
    """An elementwise function, with slopes from central differences.

    `floor` is as for `Rounding.blur`; None means that the function only chooses, and never rounds.
    At a kink, perturbed samples take the slope of one side, so that any subgradient is accepted.
    """
    first, values = operands[0], [operand.data for operand in operands]
    result = np.asarray(function(*values), np.float64)

    def slope(position: int) -> Array:
        x = values[position]
        # A power of two, so that a straight line's slope comes out exactly.
        step = 2.0 ** np.floor(np.log2(STEP * np.clip(np.abs(x), 1, 1e300)))

        def towards(side: int) -> Array:
            moved = [*values[:position], x + side * step, *values[position + 1 :]]
            return np.asarray((function(*moved) - result) / (side * step))

        right, left = towards(1), towards(-1)
        central = np.where(np.isfinite(result), (right + left) / 2, 0.0)
        if not (side := first.rounding.sample.side):
            return central
        kink = np.abs(right - left) > 1e-3 * (1 + np.abs(central))
        return np.where(kink, right if side > 0 else left, central)

    pulls = [
        operand.times_slope(partial(slope, position), floor is not None)
        for position, operand in enumerate(operands)
    ]
    if floor is None:
        return first.derive(result, *pulls, moved=True)
    return first.derive(first.rounding.blur(result, floor), *pulls)


def gradients(loss: Real, seed: float, wanted: Iterable[Real]) -> list[Array | None]:
    """The gradient of `seed * loss` for each wanted value; None if the loss does not use it."""
    reached, frontier = {id(loss): loss}, [loss]
    while frontier:
        for operand, _ in frontier.pop().pulls:
            if id(operand) not in reached:
                reached[id(operand)] = operand
                frontier.append(operand)
    kept = [id(value) for value in wanted]
    keep = set(kept)
    totals = {id(loss): np.full(loss.shape, float(seed))}
    for value in sorted(reached.values(), key=lambda value: -value.birth):
        dy = totals[id(value)] if id(value) in keep else totals.pop(id(value))
        for operand, pull in value.pulls:
            part = np.asarray(pull(dy))
            if id(operand) in totals:
                part = operand.rounding.backward.blur(np.asarray(totals[id(operand)] + part))
            totals[id(operand)] = part
    return [totals.get(key) for key in kept]
