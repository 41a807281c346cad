"""One case for each of ONNX's node tests, with ONNX's answer and tolerance."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx

from graphcert.cases.case import Answer, Case, Expected, Run
from graphcert.cases.registry import register
from graphcert.checks.base import Check
from graphcert.checks.properties import ZeroOrKept
from graphcert.checks.values import RightValues
from graphcert.interface import Request
from graphcert.oracle.stated import runners_tolerance
from graphcert.suite.onnx.latitude import latitude_of
from graphcert.suite.onnx.store import decode_value, node_test, node_test_names


def _random_check(name: str, outputs: list[str], feeds: Mapping[str, Any]) -> Check | None:
    """ONNX states one draw of numpy's generator for these, which binds nobody."""
    if name.startswith("bernoulli"):
        return ZeroOrKept("ONNX-2", outputs[0], np.ones(feeds["x"].shape).tolist())
    if name.startswith("training_dropout") and feeds["r"] > 0:
        kept = feeds["x"] / (1 - feeds["r"])
        return ZeroOrKept("ONNX-2", outputs[0], kept.tolist(), *outputs[1:])
    return None


def _build(case_id: str, name: str) -> Case:
    test = node_test(name)
    model = onnx.ModelProto.FromString(test.model)
    inputs = [info.name for info in model.graph.input]
    outputs = [info.name for info in model.graph.output]
    feeds = dict(zip(inputs, map(decode_value, test.inputs), strict=True))
    summary = f"ONNX's node test test_{name}."
    if check := _random_check(name, outputs, feeds):
        return Case(case_id, model, Request(), [Run(feeds)], [check], summary)
    expected = {
        output: Expected(value, runners_tolerance(value, test.rtol, test.atol))
        for output, value in zip(outputs, map(decode_value, test.outputs), strict=True)
    }
    run = Run(feeds, answer=Answer(expected, {}))
    latitude = latitude_of(name, next(iter(feeds.values()), None), expected[outputs[0]].value)
    return Case(case_id, model, Request(), [run], [RightValues("ONNX-1", latitude)], summary)


for _name in node_test_names():
    _id = f"onnx/{_name.partition('_')[0]}/{_name}"
    register(_id, partial(_build, _id, _name))
