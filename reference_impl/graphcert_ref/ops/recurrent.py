"""RNN, GRU and LSTM. The input's products are ordinary nodes, and one op runs the time loop."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.kernels.blocks import wide
from graphcert_ref.ops import activations, cells
from graphcert_ref.ops.cells import Cell, joined, span, turned
from graphcert_ref.ops.definition import Backward, Op, Results, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.functions import Function, Tanh
from graphcert_ref.ops.kinds import NUMPY, along, cast, one_of
from graphcert_ref.ops.registry import loads, op
from graphcert_ref.ops.source import Source

# The weights' gradient is added to once in so many steps, in one product.
_STEPS_A_PRODUCT = 32

Store = Callable[[int, int, Any], None]
"""Takes the position of a result, a time, and that result's part for the time."""


def _at(sequence: Any, time: int) -> Any:
    return span(sequence, 0, time, time + 1).reshape(sequence.shape[1:])


class _TimeLoop(Op, frozen=True):
    """The operands start with `projected [T, B, gates]`, `weights`, `extra` and `valid [T, B, 1]`.
    Where `valid` is false, a sequence has ended and its states stay as they are."""

    layer: str
    cell: Cell
    reverse: bool
    ragged: bool
    traits = Trait.HEAVY

    def attributes(self) -> dict[str, Any]:
        return {"cell": repr(self.cell), "reverse": self.reverse, "ragged": self.ragged}

    def loop(self, m: Any, store: Store, *operands: Any) -> list[Any]:
        """Store the results that have a time axis, which come first, and return the others."""
        raise NotImplementedError

    def times(self, projected: Any) -> range:
        return range(projected.shape[0])[:: -1 if self.reverse else 1]

    def run(self, *operands: Array, out: Array | tuple[Array, ...]) -> None:
        outputs = out if isinstance(out, tuple) else (out,)

        def store(position: int, time: int, content: Array) -> None:
            outputs[position][time] = content

        others = self.loop(NUMPY, store, *operands)
        for target, content in zip(outputs[len(outputs) - len(others) :], others, strict=True):
            target[...] = content

    def expand(self, g: Emitter, *operands: Tensor) -> Results:
        stored: dict[int, dict[int, Tensor]] = {}

        def store(position: int, time: int, content: Tensor) -> None:
            stored.setdefault(position, {})[time] = content.reshape((1, *content.shape))

        others = self.loop(g, store, *operands)
        return [joined([parts[t] for t in sorted(parts)], 0) for parts in stored.values()] + others

    def cost(self, node: Node) -> float:
        return 2.0 * node.inputs[0].size * node.inputs[1].shape[0]


@op()
class Recurrence(_TimeLoop, frozen=True):
    """From the initial states, to each state at every time."""

    @property
    def name(self) -> str:
        return self.layer

    def infer(
        self, projected: Value, weights: Value, extra: Value, valid: Value, *states: Value
    ) -> list[Type]:
        return [Type(x.dtype, (projected.shape[0], *x.shape)) for x in states]

    def loop(self, m: Any, store: Store, *operands: Any) -> list[Any]:
        projected, weights, extra, valid, *states = operands
        for time in self.times(projected):
            new, _ = self.cell.step(m, _at(projected, time), weights, extra, *states)
            if self.ragged:
                new = [m.Where(_at(valid, time), a, b) for a, b in zip(new, states, strict=True)]
            states = new
            for position, state in enumerate(states):
                store(position, time, state)
        return []

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor | None]:
        grads = [
            dy or g.full(y.shape, 0, y.dtype) for dy, y in zip(at.grads, at.outputs, strict=True)
        ]
        backward = RecurrenceGrad(self.layer, self.cell, self.reverse, self.ragged)
        dprojected, dweights, dextra, *dstates = g.emit(backward, *at.inputs, *at.outputs, *grads)
        return dprojected, dweights, dextra, None, *dstates


@op()
class RecurrenceGrad(_TimeLoop, frozen=True):
    """Also reads the states' histories and their gradients. It works the gates out again."""

    @property
    def name(self) -> str:
        return f"{self.layer}Grad"

    def infer(
        self, projected: Value, weights: Value, extra: Value, valid: Value, *rest: Value
    ) -> list[Type]:
        return [x.type for x in (projected, weights, extra, *rest[: len(rest) // 3])]

    def loop(self, m: Any, store: Store, *operands: Any) -> list[Any]:
        projected, weights, extra, valid, *rest = operands
        count, times = len(rest) // 3, self.times(projected)
        initial, histories, grads = rest[:count], rest[count:-count], rest[-count:]
        dweights, dextra, carried = _zeros(weights), _zeros(extra), [_zeros(x) for x in initial]
        factors = []
        for number, time in reversed(list(enumerate(times))):
            states = [_at(x, times[number - 1]) for x in histories] if number else initial
            arriving = [_at(dy, time) + more for dy, more in zip(grads, carried, strict=True)]
            _, pull = self.cell.step(m, _at(projected, time), weights, extra, *states)
            if self.ragged:
                live = _at(valid, time)
                pulled = pull(*(m.Where(live, d, 0) for d in arriving))
                carried = [
                    m.Where(live, a, b) for a, b in zip(pulled.states, arriving, strict=True)
                ]
            else:
                pulled = pull(*arriving)
                carried = pulled.states
            store(0, time, pulled.projected)
            if pulled.extra is not None:
                dextra += m.SumTo(pulled.extra, shape=extra.shape)
            factors.append(pulled.factors)
            if number % _STEPS_A_PRODUCT == 0:
                runs = [zip(*run, strict=True) for run in zip(*factors, strict=True)]
                dweights += joined([turned(joined(a, 0)) @ joined(b, 0) for a, b in runs], 1)
                factors = []
        return [dweights, dextra, *carried]


def _zeros(like: Any) -> Any:
    return (
        like.g.full(like.shape, 0, like.dtype) if isinstance(like, Tensor) else np.zeros_like(like)
    )


_ACTIVATIONS: dict[str, type[Function]] = {
    function.__name__.lower(): function
    for function in (
        Tanh,
        activations.Relu,
        activations.Sigmoid,
        activations.LeakyRelu,
        activations.ThresholdedRelu,
        activations.HardSigmoid,
        activations.Elu,
        activations.Softsign,
        activations.Softplus,
        cells.Affine,
        cells.ScaledTanh,
    )
}
# For each layer, its number of gates and its default activations.
_LAYERS = {
    "RNN": (1, ["Tanh"]),
    "GRU": (3, ["Sigmoid", "Tanh"]),
    "LSTM": (4, ["Sigmoid", "Tanh", "Tanh"]),
}


def _cells(source: Source, directions: int) -> list[Cell]:
    given, defaults = source.attributes, _LAYERS[source.op_type][1]
    numbers = {field: list(given.get(f"activation_{field}", ())) for field in ("alpha", "beta")}
    functions = []
    for name in given.get("activations") or defaults * directions:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"unknown activation {name!r}")
        kind = _ACTIVATIONS[name.lower()]
        functions.append(
            kind(**{f: numbers[f].pop(0) for f in kind.__struct_fields__ if numbers[f]})
        )
    each = len(defaults)
    if len(functions) < each * directions:
        raise ValueError(f"it needs {each * directions} activations, not {len(functions)}")
    clip, peepholes = given.get("clip"), source.optional(7) is not None
    makers: dict[str, Callable[[tuple[Function, ...]], Cell]] = {
        "RNN": lambda own: cells.SimpleCell(own, clip),
        "GRU": lambda own: cells.GRUCell(own, clip, bool(given.get("linear_before_reset"))),
        "LSTM": lambda own: cells.LSTMCell(own, clip, peepholes, bool(given["input_forget"])),
    }
    return [makers[source.op_type](tuple(functions[d * each :][:each])) for d in range(directions)]


@loads(*_LAYERS)
def load_recurrent(g: Emitter, source: Source) -> Results:
    layer, dtype, batch_first = (
        source.op_type,
        wide(source[0].dtype),
        source.attributes.get("layout"),
    )
    backwards = one_of(
        source, "direction", {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    )
    x = cast(source[0], dtype).transpose((1, 0, 2) if batch_first else ())
    (steps, batch, inputs), width = x.shape, source[2].shape[-1]
    gates, count = _LAYERS[layer][0] * width, len(backwards)
    if not steps:
        raise ValueError("its sequences have no steps")

    def operand(position: int, *shape: int, swaps: bool = False) -> Tensor:
        """`shape` is that of one direction."""
        given = source.optional(position)
        if given is None:
            return g.full((count, *shape), 0, dtype)
        given = cast(given, dtype).transpose((1, 0, 2) if swaps and batch_first else ())
        if given.shape != (count, *shape):
            raise ValueError(f"input {position} must be {[count, *shape]}, not {list(given.shape)}")
        return given

    w, r, b = operand(1, gates, inputs), operand(2, gates, width), operand(3, 2 * gates)
    initial = [operand(5 + i, batch, width, swaps=True) for i in range(2 if layer == "LSTM" else 1)]
    peepholes, lengths = operand(7, 3 * width), source.optional(4)
    valid = g.constant(True)
    if lengths:
        valid = g.constant(along(np.arange(steps), 0, 3), lengths.dtype) < lengths.reshape(
            (batch, 1)
        )
    results = []
    for d, (cell, reverse) in enumerate(zip(_cells(source, count), backwards, strict=True)):
        first, second = (span(_at(b, d), 0, start, start + gates) for start in (0, gates))
        extra = _at(peepholes, d)
        if layer == "GRU":
            extra = span(second, 0, 2 * width, gates)
            second = g.Pad(span(second, 0, 0, 2 * width), before=(0,), after=(width,))
        projected = x @ turned(_at(w, d)) + (first + second)
        operands = projected, turned(_at(r, d)), extra.reshape((1, extra.size)), valid
        loop = Recurrence(layer, cell, reverse, lengths is not None)
        histories = g.emit(loop, *operands, *(_at(state, d) for state in initial))
        y = g.Where(valid, histories[0], 0) if lengths else histories[0]
        last = 0 if reverse else steps - 1
        results.append(
            [y.reshape((steps, 1, batch, width)), *(span(h, 0, last, last + 1) for h in histories)]
        )
    y, *finals = (joined(parts, parts[0].ndim - 3) for parts in zip(*results, strict=True))
    if batch_first:
        y, finals = y.transpose((2, 0, 1, 3)), [final.transpose((1, 0, 2)) for final in finals]
    return [cast(result, source[0].dtype) for result in (y, *finals)]
