"""Importing a whole model, for one request and one set of input shapes."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np
from onnx import ModelProto, NodeProto

from graphcert.interface import Array, BadInput, Optimizer, Request
from graphcert.interface.errors import unknown_name
from graphcert.interface.models import graphs_of
from graphcert.interface.request import GRADIENT_PREFIX
from graphcert_ref.importer.model import initializers_of, opsets_of, to_array
from graphcert_ref.importer.nodes import NodeImporter
from graphcert_ref.importer.scope import Scope
from graphcert_ref.importer.weights import select_weights
from graphcert_ref.ir import Graph, Module, Names, Type, Value
from graphcert_ref.ir.graph import SEED
from graphcert_ref.ops.foreign import as_stored
from graphcert_ref.ops.updates import Assign


class Importer:
    """Checks a request against a model. The modules that it makes share their weights and state."""

    def __init__(self, model: ModelProto, request: Request) -> None:
        self.model, self.request = model, request
        graph = model.graph
        self.arrays = {n: as_stored(to_array(t)) for n, t in initializers_of(graph).items()}
        self.names = dict.fromkeys([*(info.name for info in graph.input), *self.arrays])
        for name in (name for node in graph.node for name in node.output if name):
            if name in self.names:
                raise BadInput(f"the model defines {name!r} twice")
            self.names[name] = None
        outputs = [info.name for info in graph.output]
        self.anchors = list(dict.fromkeys(outputs if request.anchors is None else request.anchors))
        self.differentiated = {self._subject(a) for a in self.anchors if a not in self.names}
        self._check_names()

        self.trainable, statistics = select_weights(model, request) if request.loss else ([], [])
        if request.optimizer is None:
            self.trainable, statistics = [], []
        else:
            self.check_optimizer(request.optimizer)
        self.weights = [*self.trainable, *statistics]
        self.state: dict[str, Array] = {name: self.arrays[name].copy() for name in self.weights}
        for name in self.weights:
            self.arrays[name] = self.state[name]
        self._accumulators: dict[str, Array] = {}
        self.clock = np.zeros(4, np.int64)
        self.clock.view(np.uint64)[SEED] = request.seed % 2**64

    def check_optimizer(self, optimizer: Optimizer) -> None:
        for name in optimizer.per_weight.keys() - self.trainable:
            raise unknown_name("trainable weight", name, self.trainable)

    def _subject(self, anchor: str) -> str:
        """The value whose gradient an anchor is."""
        name = anchor.removeprefix(GRADIENT_PREFIX)
        if name not in self.names:
            raise unknown_name("anchor", name, self.names)
        if self.request.loss is None:
            raise BadInput(f"anchor {anchor!r} is a gradient, which needs a loss")
        return name

    def _check_names(self) -> None:
        request = self.request
        if request.loss is not None and request.loss not in self.names:
            raise unknown_name("loss", request.loss, self.names)
        for name in request.returns.keys() - self.anchors:
            raise unknown_name("anchor in `returns`", name, self.anchors)
        ordered = (name for o in request.ordering or () for name in (o.before, o.after))
        if mentioned := [*request.hints, *ordered]:
            nodes = (node for graph in graphs_of(self.model.graph) for node in graph.node)
            known = {node.name for node in nodes if node.name}
            for name in mentioned:
                if name not in known:
                    raise unknown_name("node", name, known)

    def module(self, inputs: Mapping[str, Type], request: Request) -> Module:
        """`request` may differ from the first one in its switches and hints."""
        graph = Graph("main", Names(self.names), self.clock)
        module = Module(graph, request, self.anchors, trainable=self.trainable, state=self.state)
        module.accumulators = self._accumulators
        scope = Scope(graph, opsets_of(self.model))
        for name, array in self.arrays.items():
            value = scope.values[name] = module.named[name] = graph.stored(name, array)
            value.name = name
            if name in self.state or name in self.differentiated:
                value.kind, module.weights[name] = "weight", value
        graph.inputs = [Value(name, type, "input") for name, type in inputs.items()]
        for value in graph.inputs:
            scope.values[value.name] = module.named[value.name] = value

        importer = NodeImporter(self.model, request)
        anchored = {*self.anchors, *self.differentiated}
        for proto in self.model.graph.node:
            results = importer.node(proto, scope)
            scope.values.update(results)
            if any(value.kind == "constant" for value in results.values()):
                results = self._keep_if_observed(importer, proto, scope, results, anchored)
            for name, value in results.items():
                value.name, module.named[name] = name, value

        self._order(importer)
        self._settle_statistics(module)
        protected = [a if a in self.names else self._subject(a) for a in self.anchors]
        if request.loss is not None:
            module.loss = module.named[request.loss]
            protected.append(request.loss)
        graph.set_outputs(module.named[name] for name in protected)
        graph.sort()
        return module

    def _keep_if_observed(
        self,
        importer: NodeImporter,
        proto: NodeProto,
        scope: Scope,
        folded: dict[str, Value],
        anchored: set[str],
    ) -> dict[str, Value]:
        """A folded node still runs if it is anchored or kept. Its readers use the constant, which
        may decide a shape, unless its gradient is wanted."""
        results = folded
        hint = importer.request.hints.get(proto.name)
        is_observed = not anchored.isdisjoint(folded) or (hint is not None and hint.keep)
        if is_observed and all(value.kind == "constant" for value in folded.values()):
            growth, importer.growth = importer.growth, -math.inf
            results = importer.node(proto, scope)
            importer.growth = growth
        for name, value in results.items():
            if value.kind == "constant":
                # It may be another name's constant, passed through.
                kind = "weight" if name in self.differentiated else value.kind
                value = results[name] = Value(name, value.type, kind, value.data)
            if name in self.differentiated or results is folded:
                scope.values[name] = value
        return results

    def _settle_statistics(self, module: Module) -> None:
        """A running statistic moves only in training, and once: the last norm that has it wins."""
        for name, weight in module.weights.items():
            writers = [node for node in weight.readers if isinstance(node.op, Assign)]
            for node in writers[:-1] if name in self.state else writers:
                module.main.remove(node)

    def _order(self, importer: NodeImporter) -> None:
        for rule in importer.request.ordering or ():
            graph, earlier = importer.made.get(rule.before, (None, []))
            other, later = importer.made.get(rule.after, (None, []))
            if graph is not None and earlier and later:
                if graph is not other:
                    raise BadInput(f"{rule.before!r} and {rule.after!r} are in different graphs")
                # Every pair, since any one of a node's parts may prove dead and be pruned.
                for first, second in product(earlier, later):
                    graph.order(first, second)
                graph.order(earlier[-1], later[0], rule.tied)
