"""Which initializers a request trains.

ONNX does not tell parameters from the other tensors that a model stores. The default leaves out
what has no gradient, what the exporter recorded as no parameter, and what has the very values of a
mask or a table of positions.
"""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from graphcert.interface import Array, BadInput, Request
from graphcert.interface.errors import unknown_name
from graphcert.interface.models import bodies
from graphcert_ref.importer import exporters
from graphcert_ref.importer.exporters import Read, reads_of
from graphcert_ref.importer.model import to_array, to_dtype
from graphcert_ref.ir.node import is_float

_NO_GRADIENT = (
    "ArgMax ArgMin Bernoulli Ceil ConstantOfShape Equal EyeLike Floor Greater GreaterOrEqual "
    "Hardmax IsInf IsNaN Less LessOrEqual Multinomial NonMaxSuppression NonZero OneHot "
    "QuantizeLinear RandomNormalLike RandomUniformLike Range Round Shape Sign Size"
)
_ONLY_THE_FIRST = (
    "CastLike Clip DequantizeLinear Dropout Gather GatherElements GatherND Pad "
    "NegativeLogLikelihoodLoss Resize RotaryEmbedding SoftmaxCrossEntropyLoss STFT Upsample"
)
_LEARNED_OPERANDS = {
    **dict.fromkeys(_NO_GRADIENT.split(), 0),
    **dict.fromkeys(_ONLY_THE_FIRST.split(), 1),
    "BatchNormalization": 3,
}
"""For the ops where it is not all of them, how many leading operands a parameter may lie behind."""

_MASKED_OUT = -100
_MAX_CALL_DEPTH = 64


def select_weights(model: ModelProto, request: Request) -> tuple[list[str], list[str]]:
    """The trainable initializers, and the running statistics that move in training."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    moving = [
        name
        for node in model.graph.node
        if node.op_type == "BatchNormalization" and any(node.output[1:])
        for name in node.input[3:]
        if name in tensors
    ]
    if request.trainable is None:
        chosen = {name for name, why in reasons_to_freeze(model, request.loss).items() if not why}
    else:
        chosen = tensors.keys() & request.trainable
        for name in sorted(chosen):
            if name in moving or not _is_float(tensors[name]):
                kind = "a running statistic" if name in moving else "not a float tensor"
                raise BadInput(f"{name!r} is {kind}, and cannot be trained")
        if globs := [pattern for pattern in request.trainable if pattern not in tensors]:
            chosen |= _matching(globs, tensors.keys() - _non_parameters(model).keys(), "weight")
    chosen -= _matching(request.freeze, tensors, "initializer")
    return [name for name in tensors if name in chosen], list(dict.fromkeys(moving))


def reasons_to_freeze(model: ModelProto, loss: str | None) -> dict[str, str]:
    """For each float initializer, why the default does not train it, or "" if it does."""
    others, reaching = _non_parameters(model), _Reach(model).of(model.graph.node, [loss or ""])
    return {
        tensor.name: others.get(tensor.name)
        or ("a scalar" if not tensor.dims else "")
        or ("no gradient reaches it" if tensor.name not in reaching else "")
        for tensor in filter(_is_float, model.graph.initializer)
    }


def _is_float(tensor: TensorProto) -> bool:
    return is_float(to_dtype(tensor.data_type))


def _matching(patterns: Sequence[str], names: Iterable[str], kind: str) -> set[str]:
    known, found = set(names), set[str]()
    for pattern in patterns:
        matches = [pattern] if pattern in known else [n for n in known if fnmatchcase(n, pattern)]
        if not matches:
            raise unknown_name(kind, pattern, known)
        found.update(matches)
    return found


def _non_parameters(model: ModelProto) -> dict[str, str]:
    """The initializers that no glob selects, each with what it is."""
    reads = reads_of(model.graph)
    found = exporters.constants(model, reads)
    for tensor in model.graph.initializer:
        uses = reads.get(tensor.name, [])
        if not _is_float(tensor):
            found[tensor.name] = "not a float tensor"
        elif any(use.is_statistic for use in uses):
            found[tensor.name] = "a running statistic"
        elif kind := _recognised(to_array(tensor), uses):
            found[tensor.name] = kind
    return found


def _recognised(array: Array, uses: Sequence[Read]) -> str:
    if not array.size:
        return ""
    # The first test keeps this quick on real weights.
    if len(np.unique(array.flat[:8])) <= 2 and len(values := np.unique(array)) <= 2:
        switches = (
            array.ndim > 1 and values.tolist() == [0, 1] and not any(use.is_weight for use in uses)
        )
        if switches or (values[0] <= _MASKED_OUT and values[-1] == 0) or np.isinf(values).any():
            return "a mask"
    table = array.squeeze()
    if table.ndim == 1 and len(table) > 2 and table[0] == 1 and 0 < table[1] < 0.99:
        frequencies = float(table[1]) ** np.arange(len(table))
        if np.allclose(table.astype(np.float64), frequencies, rtol=0.02, atol=0):
            return "the frequencies of a position encoding"
    if table.ndim == 2 and len(table) > 3:
        # Sinusoidal and rotary encodings both have a column of frequency one.
        head = table[:8].astype(np.float64)
        times = np.arange(len(head))[:, None]
        if any((abs(head - wave(times)) < 0.01).all(0).any() for wave in (np.sin, np.cos)):
            return "a table of position encodings"
    return ""


class _Reach:
    """Finds the values from which a gradient can come back."""

    def __init__(self, model: ModelProto) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._through: dict[tuple[str, str, str], list[bool]] = {}

    def of(self, nodes: Sequence[NodeProto], results: Iterable[str], depth: int = 0) -> set[str]:
        reached = set(results)
        for node in reversed(nodes):
            if not reached.isdisjoint(node.output):
                reached.update(self._operands(node, depth))
                for body in bodies(node):
                    reached |= self._of_body(body, depth)
                reached.discard("")
        return reached

    def _of_body(self, body: GraphProto, depth: int) -> set[str]:
        return self.of(body.node, (info.name for info in body.output), depth + 1)

    def _operands(self, node: NodeProto, depth: int) -> Iterable[str]:
        key = (node.domain, node.op_type, node.overload)
        function = self._functions.get(key)
        if function is None or depth > _MAX_CALL_DEPTH:
            return list(node.input)[: _LEARNED_OPERANDS.get(node.op_type)]
        if key not in self._through:
            reached = self.of(function.node, function.output, depth + 1)
            self._through[key] = [name in reached for name in function.input]
        return [
            name for name, passes in zip(node.input, self._through[key], strict=False) if passes
        ]
