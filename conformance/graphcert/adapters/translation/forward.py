"""A model's forward pass as one function, with the request's recompute marks as checkpoints."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, numpy_helper, shape_inference

from graphcert.adapters.declining import require_tensors
from graphcert.adapters.translation.framework import Framework, Tensors
from graphcert.adapters.translation.nodes import Node
from graphcert.cases.data import is_float
from graphcert.interface import BadInput, Request, Unsupported
from graphcert.interface.errors import unknown_name
from graphcert.interface.request import GRADIENT_PREFIX
from graphcert.models import running_statistics

_NORMS = tuple(f"{kind}Normalization" for kind in ("Batch", "Group", "Instance", "Layer"))


class Forward:
    """Every node runs, in the model's order, and a value is let go after its last reader."""

    def __init__(self, model: ModelProto, request: Request) -> None:
        graph, self.loss = model.graph, request.loss or ""
        require_tensors("the translation", (*graph.input, *graph.output))
        self.nodes = [Node(node, model) for node in graph.node]
        self.constants = {t.name: numpy_helper.to_array(t).copy() for t in graph.initializer}
        outputs = [output.name for output in graph.output]
        self.anchors = list(outputs if request.anchors is None else request.anchors)
        self.statistics = running_statistics(model) if request.optimizer else {}
        self.trainable = self._chosen_weights(request) if request.optimizer else []
        known = {*self.constants, *(value.name for value in graph.input)}
        known.update(name for node in self.nodes for name in node.outputs)
        gradients = [n for n in self.anchors if n.startswith(GRADIENT_PREFIX) and n not in known]
        self.differentiated = [name.removeprefix(GRADIENT_PREFIX) for name in gradients]
        self.probed = [name for name in self.differentiated if name not in self.trainable]
        """Their gradients are those of zeros that are added to them."""
        self.returned = [name for name in self.anchors if name not in gradients]

        for name in {*self.returned, *self.differentiated, *filter(None, [self.loss])} - known:
            raise unknown_name("value", name, known)
        if self.differentiated and not self.loss:
            raise BadInput("a gradient anchor needs a loss")
        node_names = {node.name for node in self.nodes}
        for name in request.hints.keys() - node_names:
            raise unknown_name("node", name, node_names)
        if self.loss and _has_several_elements(model, self.loss):
            raise BadInput(f"the loss {self.loss!r} is not a scalar")
        self._last_reader = {name: at for at, node in enumerate(self.nodes) for name in node.inputs}
        self._to_loss = self._ancestors_of_loss()
        self.updated = [name for name in self.trainable if name in self._to_loss]
        self.has_backward = bool(self.updated or self.differentiated)
        self._marks = [self._is_recomputed(node, request) for node in self.nodes]
        self._regions = self._checkpointed_regions()

    def __call__(
        self, f: Framework, given: Tensors, probes: Tensors, wanted: Sequence[str]
    ) -> Tensors:
        values: dict[str, Any] = self.constants | given
        values |= self._probed(f, values, probes)
        at = 0
        while at < len(self.nodes):
            nodes = range(at, self._regions.get(at, at) + 1)
            if at in self._regions:
                read = {name for index in nodes for name in self.nodes[index].inputs}
                self._checkpointed(f, nodes, values, read, probes, wanted)
            else:
                self._evaluate(f, nodes, values, probes, wanted)
            at = nodes.stop
        return {name: _tensor(f, name, values[name]) for name in wanted}

    def _checkpointed(
        self,
        f: Framework,
        nodes: range,
        values: Tensors,
        read: set[str],
        probes: Tensors,
        wanted: Sequence[str],
    ) -> None:
        def region(known: Tensors, operands: Tensors) -> Tensors:
            inner = known | operands
            self._evaluate(f, nodes, inner, probes, wanted)
            host.update({n: v for n, v in inner.items() if isinstance(v, np.ndarray)})
            return {n: v for n, v in inner.items() if n not in host and n not in operands}

        host = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        operands = {name: values[name] for name in sorted(read & values.keys() - host.keys())}
        values |= f.checkpoint(partial(region, dict(host)), operands)
        values |= host
        self._let_go(values, list(operands), nodes[-1], wanted)

    def _evaluate(
        self, f: Framework, nodes: range, values: Tensors, probes: Tensors, wanted: Sequence[str]
    ) -> None:
        for at in nodes:
            node, recomputed = self.nodes[at], self._marks[at]
            with f.scope(at, recomputed):
                results = {
                    name: x if isinstance(x, np.ndarray) else f.named(name, x, recomputed)
                    for name, x in node.evaluate(f, values).items()
                }
            values |= results | self._probed(f, results, probes)
            del results
            self._let_go(values, (*node.inputs, *node.outputs), at, wanted)

    def _let_go(
        self, values: Tensors, names: Sequence[str], at: int, wanted: Sequence[str]
    ) -> None:
        for name in names:
            if self._last_reader.get(name, at) <= at and name not in wanted:
                values.pop(name, None)

    def _probed(self, f: Framework, values: Tensors, probes: Tensors) -> Tensors:
        return {n: _tensor(f, n, values[n]) + probe for n, probe in probes.items() if n in values}

    def _chosen_weights(self, request: Request) -> list[str]:
        def among(name: str, globs: Sequence[str]) -> bool:
            return any(name == glob or fnmatchcase(name, glob) for glob in globs)

        if request.trainable is None:
            raise Unsupported("the adapter does not choose which weights to train")
        own_values = request.optimizer.per_weight if request.optimizer else ()
        for glob in (*request.trainable, *request.freeze, *own_values):
            if not any(among(name, [glob]) for name in self.constants):
                raise unknown_name("weight", glob, self.constants)
        for name in self.constants.keys() & request.trainable:
            if not is_float(self.constants[name].dtype):
                raise BadInput(f"the weight {name!r} is not of a float type")
        return [
            name
            for name, array in self.constants.items()
            if is_float(array.dtype) and name not in self.statistics
            if among(name, request.trainable) and not among(name, request.freeze)
        ]

    def _ancestors_of_loss(self) -> set[str]:
        found = {self.loss} - {""}
        for node in reversed(self.nodes):
            if found.intersection(node.outputs) and node.op_type not in ("Shape", "Size"):
                found.update(filter(None, node.inputs))
        return found

    def _is_recomputed(self, node: Node, request: Request) -> bool:
        mode, hint = request.recompute or "none", request.hints.get(node.name)
        if mode == "none" or not self.has_backward or self._to_loss.isdisjoint(node.outputs):
            return False
        if hint and hint.recompute:
            return hint.recompute == "recompute"
        return mode == "all" or (mode == "norm_only" and node.op_type in _NORMS)

    def _checkpointed_regions(self) -> dict[int, int]:
        """The first and last node of each. A region holds the readers of its recomputed nodes too,
        since they would otherwise save those results for their own gradients.
        """
        regions: dict[int, int] = {}
        start = end = -1
        for at, node in enumerate(self.nodes):
            if self._marks[at]:
                start = start if at <= end else at
                end = max(
                    end, at, *(self._last_reader.get(name, at) for name in node.outputs if name)
                )
                regions[start] = end
        return regions


def _has_several_elements(model: ModelProto, name: str) -> bool:
    graph = shape_inference.infer_shapes(model).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = (value.type.tensor_type.shape for value in values if value.name == name)
    return any(size.dim_value > 1 for shape in shapes for size in shape.dim)


def _tensor(f: Framework, name: str, value: Any) -> Any:
    return f.tensor(value, name) if isinstance(value, np.ndarray) else value
