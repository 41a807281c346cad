"""Asks unoptimised onnxruntime for the forward values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from onnx import ModelProto

from graphcert.adapters.ort_session import Session
from graphcert.models import with_outputs, with_statistics_exposed


def forward_values(
    model: ModelProto, names: Sequence[str], batches: Iterable[Mapping[str, Any]]
) -> Iterator[Mapping[str, Any]]:
    """Raises `Unsupported` where onnxruntime has no kernel."""
    session = Session(with_statistics_exposed(with_outputs(model, names)), optimization="off")
    for feeds in batches:
        yield session.run(deepcopy(dict(feeds)))
