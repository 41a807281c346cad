"""What the compiler knows of an op. Passes ask about traits and call these methods, never names.

An op is a frozen struct whose fields are its attributes, all hashable. `load` turns the operands
that decide shapes into fields, so one class serves every opset. There are no absent operands or
results: a field says which there are.
"""

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphcert.interface import Array
from graphcert_ref.ir import Graph, Layout, Node, Type, Value
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.source import Source

EXPORT_OPSET = 18

Kernel = Callable[[], object]
Results = Tensor | Sequence[Tensor | None]
_NO_UPDATES: Mapping[int, int] = {}


class Trait(enum.Flag):
    NONE = 0
    ELEMENTWISE = enum.auto()  # has a `formula`
    VIEW = enum.auto()  # its result can share the memory of operand 0
    REDUCTION = enum.auto()
    ROW_REDUCTION = enum.auto()  # works on each row of the trailing axes by itself
    NORM = enum.auto()  # a forward batch, group, instance or layer norm
    HEAVY = enum.auto()  # worth outlining by itself, and dear to recompute
    RANDOM = enum.auto()  # reads the clock, so it is never folded
    UNIQUE = enum.auto()  # equivalent to no other node, for outlining and merging
    CHECKS_DATA = enum.auto()  # its kernel may refuse what it reads, such as an index
    NO_GRADIENT = enum.auto()  # piecewise constant, so its gradient really is zero


class NoGradient(Exception):
    """Raised by a gradient rule. Autodiff turns it into an error that names the node."""


class Backward(NamedTuple):
    """What a gradient rule may read. Only what it does read is kept from the forward pass."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    grads: Sequence[Tensor | None]
    """For each result; None if it does not lead to the loss."""
    wanted: Sequence[bool]
    """For each operand. A rule may ignore this: gradients that nobody wants are dropped."""
    node: Node
    backward_branch: Callable[[Graph, dict[int, Tensor], list[int]], Graph]
    """Differentiates a branch of an If, given its results' gradients and the operands wanted."""

    @property
    def grad(self) -> Tensor:
        """The gradient of the first result."""
        grad = self.grads[0]
        if grad is None:
            raise NoGradient("only its first result has a gradient")
        return grad


class Writer(Protocol):
    """Writes ONNX nodes of EXPORT_OPSET. Tensors are names."""

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Attributes that are None are left out."""

    def nodes(self, op_type: str, outputs: int, *inputs: str, **attributes: Any) -> list[str]:
        """The same, for several results."""

    def constant(self, content: ArrayLike, dtype: DTypeLike = np.int64) -> str: ...


class Op(msgspec.Struct, frozen=True):
    """`infer` and `run` are required. Subclasses repeat `frozen=True` for the type checker."""

    traits: ClassVar[Trait] = Trait.NONE
    shown_as: ClassVar[str] = ""
    """Its name in plans, if not the class's: the ONNX name where there is one."""
    pattern: ClassVar[str] = ""
    """If set, the required pattern of this name replaces the op by `expand`; it needs no kernel."""
    inplace_priority: ClassVar[float] = 10.0

    @property
    def name(self) -> str:
        return self.shown_as or type(self).__name__

    def attributes(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    def signature(self) -> object:
        """Equal for equivalent ops. Unlike `==`, it tells 0.0 from -0.0 and takes NaN for NaN."""
        return repr(self)

    @classmethod
    def load(cls, g: Emitter, source: Source) -> Results:
        """Import an ONNX node, as any nodes. By default, fields are the attributes of that name.

        Raise ValueError, here or in `infer`, if the node is invalid; the importer names it.
        """
        given = source.attributes
        op = cls(**{field: given[field] for field in cls.__struct_fields__ if field in given})
        return g.emit(op, *source.operands)

    def infer(self, *args: Any, **kwargs: Any) -> Type | Sequence[Type]:
        """`infer(self, x: Value, ...)`: the types of the results."""
        raise NotImplementedError(f"{self.name} has no shape rule")

    def result_types(self, inputs: Sequence[Value]) -> list[Type]:
        types = self.infer(*inputs)
        return [types] if isinstance(types, Type) else list(types)

    def run(self, *args: Any, **kwargs: Any) -> None:
        """`run(self, x: Array, ..., *, out)`: fill `out`, a tuple if there are several results.

        Any array may be strided, and an operand may be broadcast or 0-d. `out` overlaps an operand
        only as `overwritable`, `updates` and `slots` allow. Floating-point warnings are off. With
        CHECKS_DATA, it may raise IndexError or ValueError; the executor names the node.
        """
        raise NotImplementedError(f"{self.name} has no kernel")

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array], scratch: Array) -> Kernel:
        """The kernel on fixed arrays. Override it to do set-up once, or to use `scratch` (uint8).

        The arrays hold nothing yet, so set-up may take views of them but not copies.
        """
        out = outputs[0] if len(outputs) == 1 else tuple(outputs)
        return functools.partial(self.run, *inputs, out=out)

    def scratch_bytes(self, node: Node) -> int:
        return 0

    def evaluate(self, inputs: Sequence[Value]) -> list[Any]:
        """The results on operands that all have `data`, in fresh arrays."""
        node = Node(self)
        node.inputs = list(inputs)
        node.outputs = [Value("", type) for type in self.result_types(inputs)]
        outputs = [np.empty(value.shape, value.dtype) for value in node.outputs]
        arrays = [value.data for value in inputs if value.data is not None]
        with np.errstate(all="ignore"):
            self.bind(arrays, outputs, np.empty(self.scratch_bytes(node), np.uint8))()
        return outputs

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor | None]:
        """Each operand's gradient, in its shape and dtype. None, or a short list, means zero."""
        raise NoGradient

    def expand(self, *args: Any, **kwargs: Any) -> Results | None:
        """`expand(self, g, x: Tensor, ...)`: the same in other ops, for `pattern` and `export`."""
        return None

    def export(self, w: Writer, node: Node, *inputs: str) -> str | Sequence[str] | None:
        """Write standard ONNX. None means: use `expand` or, failing that, the ONNX op of this
        name with the fields as its attributes."""
        return None

    def is_identity(self, node: Node) -> bool:
        """Whether its only result always equals operand 0."""
        return False

    def view(self, source: Layout) -> Layout | None:
        """Where the result lies if it shares operand 0's memory. None if it cannot."""
        return None

    def overwritable(self, node: Node) -> Sequence[int]:
        """The operands that the kernel can take the first result's very place from."""
        return ()

    def slots(self, node: Node) -> Sequence[tuple[slice, ...]]:
        """For each operand, the part of the result that is a plain copy of it, as in Concat and
        Pad; or nothing. The kernel must work if an operand lies there already."""
        return ()

    def updates(self) -> Mapping[int, int]:
        """The op's effect: results that always take the place of a stored operand, by position."""
        return _NO_UPDATES

    def cost(self, node: Node) -> float:
        """Roughly the arithmetic operations of one run."""
        return float(max(value.size for value in (*node.inputs, *node.outputs)))
