"""Base classes for the common kinds of op."""

import functools
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphcert.interface import Array
from graphcert.interface.errors import unknown_name
from graphcert_ref.ir import Layout, Node, Shape, Type, Value
from graphcert_ref.kernels import primitives
from graphcert_ref.kernels.blocks import (
    HALVES,
    Block,
    blocks,
    carve,
    carved_bytes,
    part,
    wide,
    widened,
)
from graphcert_ref.kernels.machine import Machine
from graphcert_ref.ops import registry
from graphcert_ref.ops.definition import Backward, Kernel, NoGradient, Op, Results, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.source import Source

_Choice = TypeVar("_Choice")


class Formula(Op, frozen=True):
    """An op whose kernel and ONNX form both come from one `formula`.

    The kernel evaluates it in numpy on a cache-sized block at a time, so its temporaries are small.
    Half precision is computed in single, and rounded once.
    """

    def formula(self, *args: Any, **kwargs: Any) -> Any:
        """`formula(self, m, x, ...)`: the result, or a tuple of them.

        `m` may be NUMPY, an Emitter, or a tracer that writes code. Besides operators, it offers the
        elementwise ops (`m.Exp(x)`), `m.ReduceSum`, `m.ReduceMean` and `m.ReduceMax` over
        `axes=self.row_axes()`, and, as the last step of a result, `m.SumTo(x, shape=...)`.
        """
        raise NotImplementedError(f"{self.name} has no formula")

    def row_axes(self) -> tuple[int, ...]:
        """The axes that the formula reduces over. A block always holds the whole of them."""
        return ()

    def aligned(self, shape: Shape) -> Shape:
        """The shape that the formula sees an operand or result in. It may only split axes."""
        return shape

    def run(self, *args: Any, **kwargs: Any) -> None:
        out = kwargs["out"]
        self._blockwise(args, out if isinstance(out, tuple) else (out,))()

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array], scratch: Array) -> Kernel:
        if type(self).run is Formula.run:
            return self._blockwise(inputs, outputs)
        return super().bind(inputs, outputs, scratch)

    def _blockwise(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Kernel:
        inputs, outputs = (
            [x.reshape(self.aligned(x.shape), copy=False) for x in arrays]
            for arrays in (inputs, outputs)
        )
        whole = broadcast(*(x.shape for x in (*inputs, *outputs)))
        pieces = blocks(whole, self.row_axes())
        if len(pieces) == 1:
            return functools.partial(self._run_whole, inputs, outputs)
        cut = {axis for axis, piece in enumerate(pieces[0]) if piece.stop is not None}
        summed = [bool(cut & set(primitives.broadcast_axes(y.shape, whole))) for y in outputs]
        return functools.partial(self._run_blocks, inputs, outputs, pieces, summed)

    def _run_whole(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        results = several(self.formula(NUMPY, *map(widened, inputs)))
        for out, result in zip(outputs, results, strict=True):
            out[...] = result

    def _run_blocks(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        pieces: list[Block],
        summed: list[bool],
    ) -> None:
        """A `summed` result is one that several blocks add to."""
        totals = {i: np.zeros(y.shape) for i, y in enumerate(outputs) if summed[i]}
        for block in pieces:
            results = self.formula(NUMPY, *[widened(part(x, block)) for x in inputs])
            for position, result in enumerate(several(results)):
                if position in totals:
                    part(totals[position], block)[...] += result
                else:
                    part(outputs[position], block)[...] = result
        for position, total in totals.items():
            outputs[position][...] = total

    def expand(self, g: Emitter, *inputs: Tensor) -> Results | None:
        operands = [cast(x, wide(x.dtype)).reshape(self.aligned(x.shape)) for x in inputs]
        results = several(self.formula(g, *operands))
        types = self.result_types([x.value for x in inputs])
        return [
            cast(y, dtype).reshape(shape or ())
            for y, (dtype, shape) in zip(results, types, strict=True)
        ]

    def overwritable(self, node: Node) -> Sequence[int]:
        y, dtype = node.output, node.output.dtype
        return [i for i, x in enumerate(node.inputs) if self._in_step(x, y) and x.dtype == dtype]

    def _in_step(self, x: Value, y: Value) -> bool:
        """Equal sizes are not enough: each row of a column `y` would spoil a row vector `x`."""
        if x.shape == y.shape:
            return True
        return x.size == y.size == prod(broadcast(self.aligned(x.shape), self.aligned(y.shape)))


def several(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


class Rows(Formula, frozen=True):
    """A formula that reduces over `axes`."""

    axes: tuple[int, ...]
    traits: ClassVar[Trait] = Trait.ROW_REDUCTION

    def row_axes(self) -> tuple[int, ...]:
        return self.axes


class Elementwise(Formula, frozen=True):
    """A broadcasting op with one result. A primitive names its `ufunc`; others have a `formula`."""

    traits: ClassVar[Trait] = Trait.ELEMENTWISE
    ufunc: ClassVar[Callable[..., Any] | None] = None
    standard: ClassVar[bool] = True
    """Whether EXPORT_OPSET has it. If not, it is exported as its formula."""

    def formula(self, *args: Any, **kwargs: Any) -> Any:
        m, *operands = args
        return getattr(m, type(self).__name__)(*operands)

    def vjp(self, *args: Any, **kwargs: Any) -> Results:
        """`vjp(self, g, dy, y, x, ...)`: each operand's gradient, before broadcasting is undone."""
        raise NoGradient

    def result_dtype(self, *inputs: Value) -> np.dtype[Any]:
        return common_dtype(*inputs)

    def infer(self, *inputs: Value) -> Type:
        return Type(self.result_dtype(*inputs), broadcast(*(value.shape for value in inputs)))

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array], scratch: Array) -> Kernel:
        ufunc = type(self).ufunc
        if isinstance(ufunc, np.ufunc) and ufunc.nin == len(inputs):
            return functools.partial(ufunc, *inputs, out=outputs[0], casting="unsafe")
        return super().bind(inputs, outputs, scratch)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor | None]:
        terms = self.vjp(g, at.grad, at.outputs[0], *at.inputs)
        grads: list[Tensor | None] = []
        for x, term in zip(
            at.inputs, [terms] if isinstance(terms, Tensor) else terms, strict=False
        ):
            # Each operand gets a gradient node of its own, even if there is nothing to sum.
            if term is not None and (term is at.grad or term.shape != x.shape):
                term = g.SumTo(term, shape=x.shape)
            grads.append(term)
        return grads

    def expand(self, g: Emitter, *inputs: Tensor) -> Results | None:
        return None if self.standard else super().expand(g, *inputs)


class _NumpyMath:
    """Evaluates formulas on arrays."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        cls = registry.classes().get(name)
        if cls is None or not issubclass(cls, Elementwise):
            raise AttributeError(f"there is no elementwise op called {name}")
        function = cls.ufunc or (lambda *xs, **fields: cls(**fields).formula(self, *xs))
        setattr(self, name, function)
        return function

    ReduceSum = staticmethod(primitives.total)
    ReduceMean = staticmethod(primitives.mean)
    ReduceMax = staticmethod(primitives.peak)
    SumTo = staticmethod(primitives.sum_to)

    @staticmethod
    def Cast(x: Array, to: np.dtype[Any]) -> Array:
        return x.astype(to)


NUMPY = _NumpyMath()
AT_ONCE = Machine(NUMPY)


class Composed(Op, frozen=True):
    """An op whose kernel is written against a `Machine`, so that every engine can run it."""

    def perform(self, on: Machine, inputs: Sequence[Array], out: Array, scratch: Array) -> None:
        raise NotImplementedError

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array], scratch: Array) -> Kernel:
        return functools.partial(self.perform, AT_ONCE, inputs, outputs[0], scratch)


class Product(Op, frozen=True):
    """An op that sums many terms, and so copies half-precision arrays to single precision."""

    traits: ClassVar[Trait] = Trait.HEAVY

    def work_bytes(self, node: Node) -> int:
        """The scratch of `bind_wide`."""
        return 0

    def bind_wide(self, inputs: Sequence[Array], out: Array, scratch: Array) -> Kernel:
        return super().bind(inputs, [out], scratch)

    def scratch_bytes(self, node: Node) -> int:
        halves = [x for x in (*node.inputs, node.output) if x.dtype in HALVES]
        return self.work_bytes(node) + sum(carved_bytes(2 * x.nbytes) for x in halves)

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array], scratch: Array) -> Kernel:
        (out,) = outputs
        if out.dtype not in HALVES:
            return self.bind_wide(inputs, out, scratch)
        twins = []
        for x in (*inputs, out):
            twin = x
            if x.dtype in HALVES:
                twin, scratch = carve(scratch, x.shape, wide(x.dtype))
            twins.append(twin)
        kernel = self.bind_wide(twins[:-1], twins[-1], scratch)

        def run() -> None:
            for twin, x in zip(twins, inputs, strict=False):
                if twin is not x:
                    twin[...] = x
            kernel()
            out[...] = twins[-1]

        return run


def broadcast(*shapes: Shape) -> Shape:
    return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)


def common_dtype(first: Value, *others: Value) -> np.dtype[Any]:
    for other in others:
        if other.dtype != first.dtype:
            raise ValueError(f"its operands differ in type: {first.dtype} and {other.dtype}")
    return first.dtype


def axis_of(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def one_of(source: Source, attribute: str, choices: Mapping[str, _Choice]) -> _Choice:
    """What a string attribute stands for."""
    given = source.attributes[attribute]
    if given not in choices:
        # As a plain ValueError, to which the importer adds the node's name.
        raise ValueError(str(unknown_name(attribute, given, choices)))
    return choices[given]


def cast(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """Adds no node if the type is that already."""
    return x if x.dtype == dtype else x.g.Cast(x, to=dtype)


def expand_to(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else x.g.Expand(x, shape=shape)


def resized(shape: Shape, axis: int, *lengths: int) -> Shape:
    """`shape` with any number of axes in the place of one."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector laid along one axis, to broadcast against a tensor of that rank."""
    return vector.reshape(len(vector), *[1] * (rank - axis - 1))


class View(Op, frozen=True):
    """An op that only re-indexes its operand. `select` is its shape rule, kernel and view rule."""

    traits: ClassVar[Trait] = Trait.VIEW

    def select(self, x: Array) -> Array:
        """A numpy view of `x`, made without reading it. Raise ValueError if there is none."""
        raise NotImplementedError

    def infer(self, x: Value) -> Type:
        return Type(x.dtype, self.select(_phantom(Layout.dense(x.shape))).shape)

    def run(self, x: Array, *, out: Array) -> None:
        try:
            out[...] = self.select(x)
        except ValueError:
            out[...] = self.select(x.copy())

    def view(self, source: Layout) -> Layout | None:
        return select_layout(source, self.select)

    def is_identity(self, node: Node) -> bool:
        dense = Layout.dense(node.inputs[0].shape)
        return node.output.shape == dense.shape and self.view(dense) == dense

    def cost(self, node: Node) -> float:
        return 0.0


def select_layout(source: Layout, select: Callable[[Array], Array]) -> Layout | None:
    """Where the elements lie that a numpy view picks out of `source`."""
    whole = _phantom(source)
    try:
        picked = select(whole)
    except ValueError:
        return None
    if picked.size == 0:
        return Layout.dense(picked.shape, source.offset)
    return Layout(
        picked.shape, picked.strides, source.offset + picked.ctypes.data - whole.ctypes.data
    )


_BYTE = np.zeros(1, np.int8)


def _phantom(layout: Layout) -> Array:
    """An array with no memory behind it, on which numpy does the index arithmetic."""
    return as_strided(_BYTE, layout.shape, layout.strides, writeable=False)
