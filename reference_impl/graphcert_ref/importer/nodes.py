"""Importing one node: by its own definition, its function body, or onnx.reference."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from graphcert.interface import BadInput, GraphcertError, Request
from graphcert.interface.models import check_node_count, local_functions
from graphcert_ref.importer import control
from graphcert_ref.importer.borrowed import RANDOM_OPS, Borrowed, by_position, failing
from graphcert_ref.importer.functions import instantiate
from graphcert_ref.importer.model import (
    attribute_value,
    domain_of,
    initializers_of,
    opsets_of,
    to_array,
)
from graphcert_ref.importer.schemas import Schema, find_schema
from graphcert_ref.importer.scope import Scope
from graphcert_ref.importer.sequences import SEQUENCE_MAKERS, KnownSequences
from graphcert_ref.ir import Graph, Names, Node, Value
from graphcert_ref.ops import registry
from graphcert_ref.ops.definition import Op
from graphcert_ref.ops.emitter import Tensor
from graphcert_ref.ops.foreign import Foreign, Unrepeatable, as_stored, take
from graphcert_ref.ops.source import Declined, NotStatic, Source
from graphcert_ref.passes.fold import IMPORT_GROWTH, FoldingEmitter

MAX_TENSOR_BYTES = 1 << 38

Operands = Sequence[Value | None]


class NodeImporter:
    """Turns ONNX nodes into IR nodes, folding constants as it goes."""

    def __init__(self, model: ModelProto, request: Request) -> None:
        self.request = request
        self.functions = local_functions(model)
        self.growth: float = IMPORT_GROWTH
        self.made: dict[str, tuple[Graph, list[Node]]] = {}
        """The nodes that each named node became, if the request orders any."""
        self._loaders = registry.loaders()
        self._streams = itertools.count()
        self._sequences = KnownSequences()

    def graph(self, proto: GraphProto, scope: Scope, inputs: Sequence[Value]) -> list[Value]:
        """Import a subgraph on the given inputs, and return its outputs."""
        if len(inputs) != len(proto.input):
            raise ValueError(f"its graph has {len(proto.input)} inputs, not {len(inputs)}")
        for name, tensor in initializers_of(proto).items():
            scope.values[name] = scope.graph.stored(name, as_stored(to_array(tensor)))
        scope.values.update(zip((info.name for info in proto.input), inputs, strict=True))
        self.nodes(proto.node, scope)
        return [scope.require(info.name) for info in proto.output]

    def nodes(self, protos: Iterable[NodeProto], scope: Scope) -> None:
        for proto in protos:
            for name, value in self.node(proto, scope).items():
                scope.values[name] = value
                if value.producer is not None and not scope.in_function:
                    value.name = scope.graph.names.fresh(name)

    def node(self, proto: NodeProto, scope: Scope) -> dict[str, Value]:
        """The node's results by name. Each is a constant or comes from a node made for it."""
        graph, like = scope.graph, self._template(proto, scope)
        first_new = len(graph.nodes)
        try:
            inputs = [scope.find(name) for name in proto.input]
            results = self.apply(proto, scope, inputs, like)
            fresh = {value for node in graph.nodes[first_new:] for value in node.outputs}
            named = {}
            for name, value in itertools.zip_longest(proto.output, results[: len(proto.output)]):
                if not name:
                    continue
                if value is None:
                    raise ValueError(f"it has no result for {name!r}")
                if value.nbytes > MAX_TENSOR_BYTES:
                    raise ValueError(f"{name!r} would need {value.nbytes / 2**30:,.0f} GiB")
                if value not in fresh and value.kind != "constant":
                    value = self.standard("Identity", scope, like, value)
                fresh.discard(value)
                named[name] = value
        except GraphcertError:
            raise
        except (ValueError, IndexError, ArithmeticError, MemoryError) as error:
            label = proto.name or like.name or next(iter(proto.output), "")
            raise BadInput(f"node {label!r} ({proto.op_type}): {error}") from error
        if self.request.ordering and not scope.in_function:
            parts = [node for node in graph.nodes[first_new:] if not node.op.updates()]
            self.made[proto.name] = (graph, parts)
        return named

    def _template(self, proto: NodeProto, scope: Scope) -> Node:
        like = Node(_NO_OP, scope.owner)
        if proto.name and not scope.in_function:
            like.name, like.origins = proto.name, (proto.name,)
            if (hint := self.request.hints.get(proto.name)) is not None:
                like.hint, like.mark = hint, hint.recompute
                if scope.owner is None:
                    like.device, like.stage = hint.device, hint.stage
        return like

    def standard(
        self, op_type: str, scope: Scope, like: Node, *inputs: Value, **attributes: Any
    ) -> Value:
        """Apply an op of opset 18, whatever the model's."""
        names = [f"input{i}" for i in range(len(inputs))]
        proto = helper.make_node(op_type, names, ["output"], **attributes)
        result = self.apply(proto, Scope(scope.graph, {"": 18}), inputs, like)[0]
        assert result is not None
        return result

    def apply(self, proto: NodeProto, scope: Scope, inputs: Operands, like: Node) -> Operands:
        stream = next(self._streams)
        check_node_count(stream)
        domain, op_type = domain_of(proto.domain), proto.op_type
        loader = self._loaders.get((domain, op_type))
        is_static = not any(value is not None and value.is_dynamic for value in inputs)
        if (function := self.functions.get((proto.domain, op_type, proto.overload))) is not None:
            if loader is None or not is_static or not domain:
                return self._inline(function, {}, proto, scope, inputs, like)
            defaults = {a.name: attribute_value(a) for a in function.attribute_proto}
            return self._load(loader, defaults, proto, scope, inputs, like, stream)

        schema = find_schema(domain, op_type, scope.opsets.get(domain))
        schema.check(proto, inputs)
        if not domain and op_type in control.IMPORTERS:
            return control.IMPORTERS[op_type](control.Site(self, proto, scope, like), inputs)
        if op_type != "SequenceMap" and (not is_static or op_type in SEQUENCE_MAKERS):
            return self._dynamic(schema, control.Site(self, proto, scope, like), inputs)
        if loader is not None:
            first_new = len(scope.graph.nodes)
            try:
                return self._load(loader, schema.default_values, proto, scope, inputs, like, stream)
            except (NotStatic, Declined) as refusal:
                scope.graph.truncate(first_new)
                if isinstance(refusal, NotStatic):
                    return self._foreign(schema, proto, scope, inputs, like, deferred=True)
            except (ValueError, IndexError) as error:
                if not scope.is_conditional:
                    raise
                scope.graph.truncate(first_new)
                return scope.graph.add(failing(proto, str(error)), [], like=like).outputs
        if (body := schema.body(proto, inputs)) is not None:
            return self._inline(body, schema.defaults, proto, scope, inputs, like)
        return self._foreign(schema, proto, scope, inputs, like, deferred=False)

    def _dynamic(self, schema: Schema, site: control.Site, inputs: Operands) -> Operands:
        if (tensor := self._sequences.read(site, inputs)) is not None:
            return [tensor]
        deferred = site.proto.op_type not in SEQUENCE_MAKERS
        results = self._foreign(schema, site.proto, site.scope, inputs, site.like, deferred)
        if results and results[0] is not None:
            self._sequences.note(site, inputs, results[0])
        return results

    def _load(
        self,
        loader: Callable[..., Any],
        defaults: Mapping[str, Any],
        proto: NodeProto,
        scope: Scope,
        inputs: Operands,
        like: Node,
        stream: int,
    ) -> Operands:
        g = FoldingEmitter(scope.graph, like, self.growth)
        source = Source(
            proto.op_type,
            scope.opsets.get(domain_of(proto.domain), 1),
            [None if value is None else Tensor(g, value) for value in inputs],
            {**defaults, **{a.name: attribute_value(a) for a in proto.attribute}},
            tuple(map(bool, proto.output)),
            stream,
        )
        results = loader(g, source)
        if isinstance(results, Tensor):
            return [results.value]
        return [None if result is None else result.value for result in results]

    def _inline(
        self,
        body: FunctionProto,
        defaults: Mapping[str, AttributeProto],
        proto: NodeProto,
        scope: Scope,
        inputs: Operands,
        like: Node,
    ) -> Operands:
        if len(inputs) > len(body.input):
            raise ValueError(f"it cannot take {len(inputs)} inputs")
        inner = Scope(scope.graph, {**scope.opsets, **opsets_of(body)}, scope, like, True)
        inner.values.update(itertools.zip_longest(body.input, inputs))
        self.nodes(instantiate(body, {**defaults, **{a.name: a for a in proto.attribute}}), inner)
        return [inner.values.get(name) for name in body.output]

    def _foreign(
        self,
        schema: Schema,
        proto: NodeProto,
        scope: Scope,
        inputs: Operands,
        like: Node,
        deferred: bool,
    ) -> Operands:
        node, opsets = by_position(proto), scope.opsets
        operands = [value for value in inputs if value is not None]
        function: Callable[[Sequence[Any]], Sequence[Any]] = Borrowed(node, opsets)
        reason = "it is borrowed from onnx.reference"
        if deferred:
            reason = "a shape is known only at run time"
            function = functools.partial(
                _run_deferred, node, opsets, function, next(self._streams), scope.graph.clock.data
            )
        kind = Foreign
        if proto.op_type in RANDOM_OPS and self.growth < math.inf:
            kind, operands = Unrepeatable, [*operands, scope.graph.clock]
        types = schema.result_types(node, inputs, opsets)
        opset = opsets[domain_of(proto.domain)]
        op = kind(proto.op_type, node.SerializeToString(), opset, types, function, reason)
        results = iter(FoldingEmitter(scope.graph, like, self.growth).add(op, operands))
        return [next(results) if name else None for name in proto.output]


_NO_OP = Op()


def _run_deferred(
    proto: NodeProto,
    opsets: Mapping[str, int],
    borrowed: Callable[[Sequence[Any]], Sequence[Any]],
    stream: int,
    clock: Any,
    operands: Sequence[Any],
) -> Sequence[Any]:
    """Import the node again now that every operand is a constant. Folding it gives its results."""
    stored = [as_stored(operand) for operand in operands]
    if any(array.dtype == np.dtype(object) for array in stored):
        return borrowed(operands)
    graph = Graph("deferred", Names(), clock)
    graph.clock.kind = "constant"
    importer = NodeImporter(ModelProto(), _NO_REQUEST)
    importer.growth, importer._streams = math.inf, itertools.count(stream)
    present = iter(stored)
    inputs = [graph.stored(name, next(present)) if name else None for name in proto.input]
    results = importer.apply(proto, Scope(graph, opsets), inputs, Node(_NO_OP))
    contents = [
        x.data if x else None for name, x in zip(proto.output, results, strict=False) if name
    ]
    if any(content is None for content in contents):
        return borrowed(operands)
    return [take(content) for content in contents if content is not None]


_NO_REQUEST = Request()
