"""One case for each setting of the backend's switches."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from onnx import ModelProto

from graphcert.cases.case import Case, Run
from graphcert.checks.values import RightValues
from graphcert.fixtures.reading import id_part
from graphcert.interface import SGD, Array, Description, Request
from graphcert.interface.errors import unknown_name
from graphcert_tools.switches import switch_settings


def base_case(name: str, model: ModelProto, feeds: Mapping[str, Array], loss: str | None) -> Case:
    """With a loss, the case is one training step of every float matrix."""
    request = Request()
    if loss is not None:
        outputs = [value.name for value in model.graph.output]
        if loss not in outputs:
            raise unknown_name("output", loss, outputs)
        floats = [t for t in model.graph.initializer if t.data_type in (t.FLOAT, t.DOUBLE)]
        trainable = [tensor.name for tensor in floats if len(tensor.dims) > 1]
        request = Request(loss=loss, optimizer=SGD(lr=0.01), trainable=trainable)
    checks = (RightValues("VAL-1"),)
    return Case(f"check/{id_part(name)}/defaults", _named(model), request, [Run(feeds)], checks)


def _named(model: ModelProto) -> ModelProto:
    """Plans and reports point to nodes by name, so each needs one of its own."""
    names = [node.name for node in model.graph.node]
    if len(set(names) - {""}) < len(names):
        model, taken = deepcopy(model), {""}
        for index, node in enumerate(model.graph.node):
            if node.name in taken:
                node.name = f"{node.name or node.op_type}#{index}"
            taken.add(node.name)
    return model


def variants(case: Case, backend: Description) -> Iterator[Case]:
    """The defaults; then everything off, each setting alone, and everything on."""
    yield case
    settings = switch_settings(backend, case.request.loss is not None)
    off = {field: options[0] for field, options in settings.items()}
    # These only tune a pass, so alone they would change nothing.
    tunes = {
        "outline_threshold": "outline",
        "outline_trim": "outline",
        "recompute_form": "recompute",
    }
    requests: dict[str, dict[str, Any]] = {}
    if settings or backend.passes:
        requests["all_off"] = off | {"disabled_passes": backend.passes or None}
    for field, options in settings.items():
        main = tunes.get(field, field)
        on = {main: settings[main][-1]} if main in settings else {}
        for option in options[1:]:
            label = field if option in (None, True) else f"{field}-{option}"
            requests[label] = off | on | {field: option}
    if settings:
        requests["all_on"] = {field: options[-1] for field, options in settings.items()}
    family = case.id.rpartition("/")[0]
    for label, changes in requests.items():
        yield replace(case, id=f"{family}/{label}", request=case.request.replace(**changes))


def without_each_pass(case: Case, backend: Description) -> Iterator[Case]:
    """One pass can destroy the pattern that another would have got wrong."""
    family = case.id.rpartition("/")[0]
    for name in backend.passes:
        request = case.request.replace(disabled_passes=[name])
        yield replace(case, id=f"{family}/without-{id_part(name)}", request=request)
