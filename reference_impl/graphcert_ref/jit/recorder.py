"""The machine that notes its work down as calls of compiled kernels, to be run many times."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from graphcert.interface import Array
from graphcert_ref.jit.blas import product_calls
from graphcert_ref.jit.jobs import Call, Stage
from graphcert_ref.jit.linker import address_of
from graphcert_ref.jit.nests import Part, Spec, arrange, trace
from graphcert_ref.jit.terms import Declined
from graphcert_ref.kernels.machine import Machine, zero

_LARGEST_TALLY = 1 << 16


class _Arranged(NamedTuple):
    kernel: int
    parts: list[Part]
    tallies: dict[int, Array]
    """By result. Each thread sums into a tally of its own, and those are added up afterwards."""


class Recorder(Machine):
    """Raises `Declined` for work that it has no code for."""

    def __init__(self, threads: int) -> None:
        self.stages: list[Stage] = []
        self.threads = threads
        self.tables: dict[bytes, Array] = {}
        """Arrays that calls point to, which must last as long as they do."""
        self._tallies: dict[Hashable, Array] = {}
        self._arranged: dict[Hashable, _Arranged] = {}

    def apply(self, formula: Callable[..., Any], out: Array, *operands: Array) -> None:
        self.evaluate(formula, formula, operands, [out])

    def multiply(self, a: Array, b: Array, out: Array, spare: Array | None = None) -> None:
        self.stages.append(product_calls(a, b, out, spare is not None, self.threads))

    def side_by_side(self, works: Iterable[Callable[[], None]]) -> None:
        """Gives each piece of work to one thread, so that its data stays in one core's cache.

        The pieces must not sum across rows, as they would share one tally.
        """
        stages, threads, jobs = self.stages, self.threads, []
        try:
            for work in works:
                self.stages, self.threads = [], 1
                work()
                jobs.append([call for (job,) in self.stages for call in job])
        finally:
            self.stages, self.threads = stages, threads
        self.stages.append(jobs)

    def reshape(self, array: Array, shape: Sequence[int]) -> Array:
        try:
            return array.reshape(shape, copy=False)
        except ValueError:
            raise Declined from None

    def evaluate(
        self,
        identity: Hashable,
        formula: Callable[..., Any],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> None:
        """A formula with reductions and several results. Equal formulas have equal `identity`."""
        if not all(x.size for x in (*inputs, *outputs)):
            raise Declined
        kernel, parts, tallies = self._arrange(identity, formula, inputs, outputs, self.threads)
        stage = []
        for thread, part in enumerate(parts):
            own = {at: tally[thread, ...] for at, tally in tallies.items()}
            arrays = [*inputs, *(own.get(at, out) for at, out in enumerate(outputs))]
            stage.append([*map(self._clearing, own.values()), _call(kernel, part, arrays)])
        self.stages.append(stage)
        for at, tally in tallies.items():
            self.apply(_total, outputs[at], *(tally[thread, ...] for thread in range(len(parts))))

    def _arrange(
        self,
        identity: Hashable,
        formula: Callable[..., Any],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        threads: int,
    ) -> _Arranged:
        given, made = list(map(_spec, inputs)), list(map(_spec, outputs))
        key = (identity, *given, *made, threads)
        if key not in self._arranged:
            traces = trace(formula, given, made)
            tallies = {
                at: self._tally(at, outputs[at], traces.terms[result.term].type)
                for at, result in enumerate(traces.results)
                if result.adds
            }
            for at, tally in tallies.items():
                made[at] = _spec(tally[0, ...])
            nest, parts = arrange(traces, given + made, threads)
            self._arranged[key] = _Arranged(address_of(nest, nest.write), parts, tallies)
        return self._arranged[key]

    def _clearing(self, array: Array) -> Call:
        kernel, (part,), _ = self._arrange(zero, zero, (), [array], 1)
        return _call(kernel, part, [array])

    def _tally(self, position: int, out: Array, code: str) -> Array:
        if out.size > _LARGEST_TALLY:
            raise Declined
        key = (position, out.shape, code)
        if key not in self._tallies:
            apart = np.empty((self.threads, out.size + 16), code)  # in separate cache lines
            self._tallies[key] = apart[:, : out.size].reshape(
                (self.threads, *out.shape), copy=False
            )
        return self._tallies[key]


def _total(m: Any, *terms: Any) -> Any:
    return reduce(add, terms)


def _spec(x: Array) -> Spec:
    return Spec(x.dtype, x.shape, x.strides)


def _call(kernel: int, part: Part, arrays: Sequence[Array]) -> Call:
    starts = (x.ctypes.data + offset for x, offset in zip(arrays, part.offsets, strict=True))
    return [kernel, *starts, *part.words]
