"""Chooses the smoke cases: a killer of each mutant, and then the most varied of the cheap ones."""

import heapq
from collections.abc import Iterable, Iterator
from math import prod
from typing import NamedTuple

import msgspec
from onnx import helper

from graphcert.cases.case import Case
from graphcert.checks.memory import RefusalNamesAReachableBudget
from graphcert.interface import Capability
from graphcert.models import all_nodes, default_opset
from graphcert.worker.aliasing import arrays_in
from graphcert_tools.fuzz.hunter import traits_of

_BUDGET = 16_000
_DEAREST = 400
"""Both in the units of `cost_of`."""


class _Candidate(NamedTuple):
    cost: float
    features: frozenset[object]


def cost_of(case: Case) -> float:
    """About in proportion to the time that it takes. It is counted, so every machine agrees."""
    request = case.request
    for check in case.checks:
        if Capability.HOST_MEMORY in check.shows or isinstance(check, RefusalNamesAReachableBudget):
            return float("inf")
    nodes = sum(1 for _ in all_nodes(case.model)) * (1 if request.loss is None else 4)
    nodes *= 1 if request.memory_budget is None else 4
    passes = prod(request.leading_shape) * (len(case.runs) + 1)
    fed = sum(array.nbytes for run in case.runs for array in arrays_in(run.feeds))
    return 10 + nodes * (1 + passes / 20) + (fed + case.model.ByteSize()) / 2000


def _features(case: Case) -> Iterator[object]:
    """What a fault could depend on."""
    yield from traits_of(case)
    yield from ((type(check), check.rule) for check in case.checks)
    dtypes = {value.type.tensor_type.elem_type for value in case.model.graph.input}
    for node in all_nodes(case.model):
        op = node.op_type
        yield from ((op, case.request.loss is None, dtype) for dtype in dtypes)
        yield op, default_opset(case.model), len(node.input), len(node.output)
        for given in node.attribute:
            if given.type in (given.INT, given.STRING):
                yield op, given.name, helper.get_attribute_value(given)
    request = msgspec.to_builtins(case.request)
    for field, value in request.items():
        yield case.area, field, value if isinstance(value, str | bool) else None
    for field in request.get("optimizer", ()):
        yield request["optimizer"]["kind"], field


def choose(cases: Iterable[Case], killers: Iterable[str]) -> list[str]:
    """Every family that has a cheap case gets one. What is left of the budget buys variety."""
    cheap = {
        case.id: _Candidate(cost, frozenset(_features(case)))
        for case in cases
        if (cost := cost_of(case)) <= _DEAREST
    }
    chosen = set(killers) & cheap.keys()
    seen = {feature for case_id in chosen for feature in cheap[case_id].features}

    def dullness(case_id: str) -> float:
        return -len(cheap[case_id].features - seen) / cheap[case_id].cost

    def take(case_id: str) -> None:
        chosen.add(case_id)
        seen.update(cheap[case_id].features)

    families: dict[str, list[str]] = {}
    for case_id in sorted(cheap):
        families.setdefault(case_id.rpartition("/")[0], []).append(case_id)
    for members in families.values():
        if chosen.isdisjoint(members):
            take(min(members, key=lambda case_id: (dullness(case_id), cheap[case_id].cost)))
    left = _BUDGET - sum(cheap[case_id].cost for case_id in chosen)
    # A case only gets duller as others are taken, so its place in the heap is a bound.
    heap = sorted((dullness(case_id), case_id) for case_id in cheap.keys() - chosen)
    while heap and left > 0:
        bound, case_id = heapq.heappop(heap)
        if (now := dullness(case_id)) > bound:
            heapq.heappush(heap, (now, case_id))
        else:
            take(case_id)
            left -= cheap[case_id].cost
    return sorted(chosen)
