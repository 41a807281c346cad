"""Writing IR nodes as ONNX nodes."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from graphcert.interface import Unsupported
from graphcert_ref.export.foreign import foreign_nodes
from graphcert_ref.ir import Graph, Names, Node, Type, Value
from graphcert_ref.ir.calls import Site, nest
from graphcert_ref.ops.control import If, Loop
from graphcert_ref.ops.definition import EXPORT_OPSET, Trait
from graphcert_ref.ops.emitter import Emitter
from graphcert_ref.ops.foreign import Foreign, take

FUNCTION_DOMAIN = "ai.graphcert.outlined"


class Library:
    """What the graphs of one exported model share."""

    def __init__(self) -> None:
        self.opsets = {"": EXPORT_OPSET}
        self.functions: dict[bytes, FunctionProto] = {}

    def imports(self) -> list[onnx.OperatorSetIdProto]:
        return [helper.make_opsetid(*entry) for entry in self.opsets.items()]

    def function(self, inputs: list[str], outputs: list[str], nodes: list[NodeProto]) -> str:
        """The name of the function with this body."""
        self.opsets[FUNCTION_DOMAIN] = 1
        body = helper.make_function(FUNCTION_DOMAIN, "", inputs, outputs, nodes, [])
        function = self.functions.setdefault(body.SerializeToString(), body)
        function.name = function.name or f"Outlined{len(self.functions)}"
        return function.name


def value_info(name: str, type: Type) -> ValueInfoProto:
    if type.dtype.hasobject:
        return helper.make_empty_tensor_value_info(name)
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(type.dtype), type.shape
    )


def _is_given(attribute: Any) -> bool:
    return len(attribute) > 0 if isinstance(attribute, tuple | list) else attribute is not None


class GraphWriter:
    """One graph or function body. `stored` names the values with `data` that are not yet bound."""

    def __init__(
        self, library: Library, names: Names, stored: Callable[[Value], str | None]
    ) -> None:
        self.protos: list[NodeProto] = []
        self.bound: dict[Value, str] = {}
        self._library, self._names, self._stored = library, names, stored

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.nodes(op_type, 1, *inputs, **attributes)[0]

    def nodes(self, op_type: str, outputs: int, *inputs: str, **attributes: Any) -> list[str]:
        results = [self._names.fresh(op_type.lower()) for _ in range(outputs)]
        given = {name: value for name, value in attributes.items() if _is_given(value)}
        self.protos.append(helper.make_node(op_type, inputs, results, name=results[0], **given))
        return results

    def constant(self, content: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(content, dtype)))

    def name_of(self, value: Value) -> str:
        if value not in self.bound:
            assert value.data is not None, f"{value} is read before it is written"
            self.bound[value] = self._stored(value) or self._literal(take(value.data))
        return self.bound[value]

    def _literal(self, content: Any) -> str:
        if isinstance(content, list) and content:
            return self.node("SequenceConstruct", *map(self._literal, content))
        if isinstance(content, list):
            return self.node("SequenceEmpty")
        if content is None:
            raise Unsupported("an empty optional that is a constant cannot be exported")
        return self.constant(content, content.dtype)

    def write(self, items: Iterable[Node | Site]) -> None:
        for item in items:
            if isinstance(item, Site):
                self._call(item)
            else:
                self.bound.update(zip(item.outputs, self._results(item), strict=True))

    def _results(self, node: Node) -> Sequence[str]:
        op = node.op
        inputs = [self.name_of(value) for value in node.inputs]
        if isinstance(op, If | Loop):
            return self._control(node, inputs)
        if isinstance(op, Foreign) and Trait.RANDOM not in op.traits:
            outputs = [self._names.fresh(op.name.lower()) for _ in node.outputs]
            self.protos += foreign_nodes(
                op, node, inputs, outputs, self._names, self._library.opsets
            )
            return outputs
        if (written := op.export(self, node, *inputs)) is not None:
            return [written] if isinstance(written, str) else written
        graph = Graph("expansion", Names())
        operands = [Value(value.name, value.type, value.kind, value.data) for value in node.inputs]
        if (results := Emitter(graph).expansion(op, operands)) is not None:
            self.bound.update(zip(operands, inputs, strict=True))
            self.write(graph.nodes)
            return [self.name_of(value) for value in results]
        if Trait.RANDOM in op.traits or not onnx.defs.has(op.name, EXPORT_OPSET):
            raise Unsupported(f"node {node.name!r} ({op.name}) has no form in standard ONNX")
        return self.nodes(op.name, len(node.outputs), *inputs, **op.attributes())

    def _call(self, site: Site) -> None:
        made = {value for node in site.nodes for value in node.outputs}
        reads = (value for node in site.nodes for value in node.inputs if value not in made)
        inputs, outputs = list(dict.fromkeys(reads)), site.outputs()
        if not outputs:
            return
        formals = [f"input{i}" for i in range(len(inputs))]
        body = GraphWriter(self._library, Names(formals), lambda value: None)
        body.bound.update(zip(inputs, formals, strict=True))
        body.write(site.items)
        name = self._library.function(formals, body.own_names(outputs), body.protos)
        operands = map(self.name_of, inputs)
        results = self.nodes(name, len(outputs), *operands, domain=FUNCTION_DOMAIN)
        self.bound.update(zip(outputs, results, strict=True))

    def own_names(self, values: Iterable[Value]) -> list[str]:
        """Distinct names that nodes of this graph write, as ONNX requires of outputs."""
        names = [self.name_of(value) for value in values]
        unused = {name for proto in self.protos for name in proto.output}
        for position, name in enumerate(names):
            if name not in unused:
                names[position] = self.node("Identity", name)
            unused.discard(name)
        return names

    def _control(self, node: Node, inputs: list[str]) -> list[str]:
        count = len(node.outputs)
        if isinstance(node.op, Loop):
            (body,), own = node.graphs, 2 + node.op.carried
            graph = self._subgraph(body, own, inputs[own:])
            return self.nodes("Loop", count, *inputs[:own], body=graph)
        then, other = (self._subgraph(g, 0, inputs[1:]) for g in node.graphs)
        return self.nodes("If", count, inputs[0], then_branch=then, else_branch=other)

    def _subgraph(self, graph: Graph, own: int, outer: list[str]) -> GraphProto:
        """The first `own` inputs stay inputs; the others are names of the enclosing graph."""
        inner = GraphWriter(self._library, self._names, self._stored)
        formals = [self._names.fresh("input") for _ in range(own)]
        inner.bound.update(zip(graph.inputs, itertools.chain(formals, outer), strict=True))
        inner.write(nest(graph.nodes))
        outputs = inner.own_names(graph.outputs)
        return helper.make_graph(
            inner.protos,
            self._names.fresh("graph"),
            [
                value_info(name, value.type)
                for name, value in zip(formals, graph.inputs, strict=False)
            ],
            [
                value_info(name, value.type)
                for name, value in zip(outputs, graph.outputs, strict=True)
            ],
        )
