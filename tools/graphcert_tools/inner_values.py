"""The value of every tensor in a model's main graph, from onnxruntime with optimisations off."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from onnx import ModelProto

from graphcert.adapters.ort_session import Session
from graphcert.cases.case import Case
from graphcert.interface import Array, Unsupported
from graphcert.models import with_statistics_exposed


def inner_values(case: Case) -> list[dict[str, Array]]:
    """For each run, each node's tensors, with the same leading axes as the feeds.

    Weights keep their first values, so these are plausible data, and not expected results.
    """
    try:
        session = Session(_exposed(case.model))
        return [_run(session, run.feeds, case.request.leading_shape) for run in case.runs]
    except Exception as error:  # onnxruntime's errors share no base class
        raise Unsupported(f"onnxruntime cannot run the model: {error}") from error


def _exposed(model: ModelProto) -> ModelProto:
    model = deepcopy(with_statistics_exposed(model))
    shown = {"", *(value.name for value in model.graph.output)}
    for name in [name for node in model.graph.node for name in node.output if name not in shown]:
        model.graph.output.add(name=name)
    return model


def _run(session: Session, feeds: Mapping[str, Any], leading: Sequence[int]) -> dict[str, Array]:
    if not leading:
        results = session.run(deepcopy(feeds))  # some kernels write to their feeds
        return {name: value for name, value in results.items() if isinstance(value, np.ndarray)}
    parts = [
        _run(session, {name: feed[index] for name, feed in feeds.items()}, leading[1:])
        for index in range(leading[0])
    ]
    return {name: np.stack([part[name] for part in parts]) for name in parts[0]}
