"""Asks unoptimised onnxruntime for the forward values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from onnx import ModelProto

from graphcert.adapters.ort_session import Session
from graphcert.models import trains_batch_norm, with_outputs


def forward_values(
    model: ModelProto, names: Sequence[str], batches: Iterable[Mapping[str, Any]]
) -> Iterator[Mapping[str, Any]]:
    """Raises `Unsupported` where onnxruntime has no kernel."""
    model = with_outputs(model, names)
    # Unless the running statistics are outputs, its kernel writes them over its operands.
    statistics = []
    for at, node in enumerate(filter(trains_batch_norm, model.graph.node)):
        node.output[1:] = [name or f"unused/{at}/{i}" for i, name in enumerate(node.output[1:])]
        statistics += node.output[1:]
    if statistics:
        model = with_outputs(model, list(dict.fromkeys([*names, *statistics])))
    session = Session(model, optimization="off")
    for feeds in batches:
        yield session.run(deepcopy(dict(feeds)))
