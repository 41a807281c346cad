"""Mutants that rewrite the model, as a graph optimiser does, and run it on onnxruntime."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, helper, numpy_helper

from graphcert.adapters.optimizers import OptimizedProgram
from graphcert.interface import Array, Program, Request
from graphcert.interface.models import names_read
from graphcert.models import default_opset
from graphcert_tools.mutants.catalogue import BrokenMutant, Mutant, register


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def operand(node: NodeProto, position: int) -> str:
    """Empty if it is left out."""
    return node.input[position] if position < len(node.input) else ""


class Editor:
    """A model's main graph, for one rewrite to change. Nodes that it leaves unread may stay."""

    def __init__(self, model: ModelProto, slip: str = "") -> None:
        self.model, self.graph, self.opset = model, model.graph, default_opset(model) or 0
        self._slip = slip
        self._fresh = (f"rewritten_{number}" for number in count())

    def slips(self, slip: str) -> bool:
        """Whether this is the mutant that makes that slip."""
        return slip == self._slip

    def checks(self, slip: str, precondition: object) -> bool:
        """The precondition; but the mutant with that slip takes it for granted."""
        return self.slips(slip) or bool(precondition)

    def nodes(self, ops: str) -> list[NodeProto]:
        """`ops` is one type, or several as in "Add|Sub"."""
        wanted = ops.split("|")
        return [node for node in self.graph.node if node.op_type in wanted and not node.domain]

    def chains(self, *ops: str, private: bool = True) -> Iterator[list[NodeProto]]:
        """Runs of these ops, each the first operand of the next, which alone sees it if private."""
        for last in self.nodes(ops[-1]):
            chain = [last]
            for op in reversed(ops[:-1]):
                link = operand(chain[0], 0)
                maker = self.maker(link, op)
                if maker is None or (private and not self.is_private(link)):
                    break
                chain.insert(0, maker)
            else:
                yield chain

    def maker(self, name: str, ops: str) -> NodeProto | None:
        """The node of one of these types whose first result this is."""
        return next((node for node in self.nodes(ops) if name and node.output[0] == name), None)

    def readers(self, name: str) -> list[NodeProto]:
        """Once for each read, those from inside branches and loop bodies included."""
        return [node for node in self.graph.node for read in names_read(node) if read == name]

    def is_output(self, name: str) -> bool:
        return any(value.name == name for value in self.graph.output)

    def is_private(self, name: str) -> bool:
        return not self.is_output(name) and len(self.readers(name)) == 1

    def constant(self, name: str, or_default: bool = False) -> Array | None:
        """An initializer that is also an input is only a default."""
        if (node := self.maker(name, "Constant")) and (tensor := attribute(node, "value")):
            return numpy_helper.to_array(tensor)
        if not or_default and any(value.name == name for value in self.graph.input):
            return None
        stored = (tensor for tensor in self.graph.initializer if tensor.name == name)
        return next(map(numpy_helper.to_array, stored), None)

    def number(self, name: str) -> float | None:
        """The value of a constant of rank 0."""
        value = self.constant(name)
        return None if value is None or value.ndim else value.item()

    @cached_property
    def _types(self) -> dict[str, onnx.TypeProto.Tensor]:
        graph = onnx.shape_inference.infer_shapes(self.model).graph
        stored = (
            helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer
        )
        known = (*stored, *graph.input, *graph.value_info, *graph.output)
        return {value.name: value.type.tensor_type for value in known}

    def dims(self, name: str) -> list[int | None] | None:
        """None stands for an unknown size, or an unknown rank."""
        if name not in self._types or not self._types[name].HasField("shape"):
            return None
        dims = self._types[name].shape.dim
        return [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]

    def shape(self, name: str) -> tuple[int, ...] | None:
        """None unless it is known in full."""
        dims = self.dims(name)
        return None if dims is None or None in dims else tuple(dim or 0 for dim in dims)

    def dtype(self, name: str) -> np.dtype[Any]:
        """`object` if it is unknown."""
        code = self._types[name].elem_type if name in self._types else 0
        return np.dtype(helper.tensor_dtype_to_np_dtype(code) if code else object)

    def store(self, value: ArrayLike) -> str:
        """Add a constant, and return its name."""
        tensor = numpy_helper.from_array(np.asarray(value), next(self._fresh))
        self.graph.initializer.append(tensor)
        return tensor.name

    def insert(self, before: NodeProto, op: str, inputs: Sequence[str], **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        name = next(self._fresh)
        position = list(self.graph.node).index(before)
        self.graph.node.insert(position, helper.make_node(op, inputs, [name], **attributes))
        return name

    def replace(self, node: NodeProto, op: str, inputs: Sequence[str], **attributes: Any) -> None:
        """Make the node's first result in another way."""
        node.CopyFrom(helper.make_node(op, inputs, node.output[:1], node.name, **attributes))

    def bypass(self, node: NodeProto, source: str) -> None:
        self.replace(node, "Identity", [source])

    def set(self, node: NodeProto, **attributes: Any) -> None:
        kept = [deepcopy(old) for old in node.attribute if old.name not in attributes]
        del node.attribute[:]
        node.attribute.extend([*kept, *(helper.make_attribute(*new) for new in attributes.items())])


Rewrite = Callable[[Editor], None]


def rewrite(stem: str, /, **slips: str) -> Callable[[Rewrite], Rewrite]:
    """Register the mutant `STEM-SLIP` for each `slip=summary`. With none, the rewrite is sound."""

    def decorate(function: Rewrite) -> Rewrite:
        for slip, summary in slips.items():
            register(
                Mutant(
                    f"{stem}-{slip.replace('_', '-')}",
                    summary,
                    faulty=partial(_compile, function, slip),
                    sound=partial(_compile, function, ""),
                    on_reference=False,
                    shows_on=partial(_matters, function, slip),
                )
            )
        return function

    return decorate


def _rewritten(function: Rewrite, slip: str, model: ModelProto) -> ModelProto:
    editor = Editor(deepcopy(model), slip)
    try:
        function(editor)
    except Exception as error:
        raise BrokenMutant(f"the rewrite {function.__name__} raised {error!r}") from error
    return editor.model


def _matters(function: Rewrite, slip: str, model: ModelProto) -> bool:
    return _rewritten(function, slip, model) != _rewritten(function, "", model)


def _compile(function: Rewrite, slip: str, model: ModelProto, request: Request) -> Program:
    return OptimizedProgram(model, _rewritten(function, slip, model))
