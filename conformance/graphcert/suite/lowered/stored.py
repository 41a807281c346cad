"""One case for each stored step. Its answer is the oracle's for the training case it came from."""

import gzip
from functools import partial
from importlib import resources
from importlib.resources.abc import Traversable

import numpy as np
import onnx

from graphcert import oracle
from graphcert.cases.case import Answer, Case, Run
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import register
from graphcert.checks.values import RightValues
from graphcert.interface import GraphcertError, Request
from graphcert.suite.lowered.sources import SOURCES

NEW = "new:"  # before the name of a weight, it names the output that holds the updated weight
SUMMARY = "A whole training step, backward pass and updates included, as an inference graph."


def step_file(name: str) -> Traversable:
    return (
        resources.files("graphcert.suite.lowered") / "steps" / f"{name.replace('/', '-')}.onnx.gz"
    )


def _build(name: str) -> Case:
    source = SOURCES[name]()
    model = onnx.ModelProto.FromString(gzip.decompress(step_file(name).read_bytes()))
    result = oracle.answers(source)
    if result.disputed:
        raise GraphcertError(f"the source of lowered/{name} is disputed: {result.disputed}")
    (run,), (answer,) = source.runs, result.answers
    weights = {t.name: onnx.numpy_helper.to_array(t) for t in source.model.graph.initializer}
    given = {**weights, **run.feeds}
    inputs = [Ref(info.name, info.type) for info in model.graph.input]
    # All else is optimizer state, which starts at zero.
    feeds = {str(x): np.array(given.get(x, np.zeros(x.shape)), x.dtype) for x in inputs}
    expected = {**answer.anchors, **{NEW + key: new for key, new in answer.weights.items()}}
    runs = [Run(feeds, answer=Answer(expected, {}))]
    return Case(f"lowered/{name}", model, Request(), runs, [RightValues("LOW-1")], SUMMARY)


for _name in SOURCES:
    register(f"lowered/{_name}", partial(_build, _name))
