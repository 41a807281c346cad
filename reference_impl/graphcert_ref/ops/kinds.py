"""Base classes for the two commonest kinds of op."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphcert.interface import Array
from graphcert_ref.ir import Layout, Node, Shape, Type, Value
from graphcert_ref.ops import registry
from graphcert_ref.ops.definition import Backward, Kernel, NoGradient, Op, Results, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor


class Elementwise(Op, frozen=True):
    """A broadcasting op with one result. A primitive names its `ufunc`; any other has a `formula`."""

    traits: ClassVar[Trait] = Trait.ELEMENTWISE
    ufunc: ClassVar[Callable[..., Any] | None] = None
    standard: ClassVar[bool] = True
    """Whether EXPORT_OPSET has it. If not, it is exported as its formula."""

    def formula(self, *args: Any, **kwargs: Any) -> Any:
        """`formula(self, m, x, ...)`, in operators and in other elementwise ops, as `m.Exp(x)`.

        `m` may be NUMPY, an Emitter, or a tracer that writes code.
        """
        m, *operands = args
        return getattr(m, type(self).__name__)(*operands)

    def vjp(self, *args: Any, **kwargs: Any) -> Results:
        """`vjp(self, g, dy, y, x, ...)`: each operand's gradient, before broadcasting is undone."""
        raise NoGradient

    def result_dtype(self, *inputs: Value) -> np.dtype[Any]:
        return inputs[0].dtype

    def infer(self, *inputs: Value) -> Type:
        return Type(self.result_dtype(*inputs), broadcast(*(value.shape for value in inputs)))

    def run(self, *inputs: Array, out: Array) -> None:
        out[...] = self.formula(NUMPY, *inputs)

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array], scratch: Array) -> Kernel:
        if (ufunc := type(self).ufunc) is not None:
            return functools.partial(ufunc, *inputs, out=outputs[0], casting="unsafe")
        return super().bind(inputs, outputs, scratch)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor | None]:
        parts = self.vjp(g, at.grad, at.outputs[0], *at.inputs)
        grads: list[Tensor | None] = []
        for x, part in zip(
            at.inputs, [parts] if isinstance(parts, Tensor) else parts, strict=False
        ):
            # Each operand gets a gradient node of its own, even if there is nothing to sum.
            if part is not None and (part is at.grad or part.shape != x.shape):
                part = g.SumTo(part, shape=x.shape)
            grads.append(part)
        return grads

    def expand(self, g: Emitter, *inputs: Tensor) -> Results | None:
        return None if self.standard else self.formula(g, *inputs)

    def overwritable(self, node: Node) -> Sequence[int]:
        size, dtype = node.output.size, node.output.dtype
        return [i for i, x in enumerate(node.inputs) if x.size == size and x.dtype == dtype]


class _NumpyMath:
    """Evaluates formulas on arrays."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        cls = registry.classes().get(name)
        if cls is None or not issubclass(cls, Elementwise):
            raise AttributeError(f"there is no elementwise op called {name}")
        function = cls.ufunc or (lambda *xs, **fields: cls(**fields).formula(self, *xs))
        setattr(self, name, function)
        return function

    Where = staticmethod(np.where)


NUMPY = _NumpyMath()


def broadcast(*shapes: Shape) -> Shape:
    return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)


class View(Op, frozen=True):
    """An op that only re-indexes its operand. `select` gives its shape rule, kernel and view rule."""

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
        part = select(whole)
    except ValueError:
        return None
    if part.size == 0:
        return Layout.dense(part.shape, source.offset)
    return Layout(part.shape, part.strides, source.offset + part.ctypes.data - whole.ctypes.data)


_BYTE = np.zeros(1, np.int8)


def _phantom(layout: Layout) -> Array:
    """An array with no memory behind it, on which numpy does the index arithmetic."""
    return as_strided(_BYTE, layout.shape, layout.strides, writeable=False)
