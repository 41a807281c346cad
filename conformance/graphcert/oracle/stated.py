"""Tolerances for answers that come with a case, as those of ONNX's test data and of fixtures do."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphcert.cases.case import Answer, Case, Expected
from graphcert.cases.data import is_float
from graphcert.interface import Unsupported
from graphcert.oracle import answers
from graphcert.oracle.difference import items_of
from graphcert.oracle.rounding import unit_roundoff

_BFLOAT16_RTOL = 2**-6  # two units in the last place


def runners_tolerance(value: Any, rtol: float = 1e-3, atol: float = 1e-7) -> Any:
    """What ONNX's own test runner allows. The defaults are its own too."""
    if isinstance(value, list):
        return [runners_tolerance(item, rtol, atol) for item in value]
    if value is None or "float" not in value.dtype.name:
        return 0.0
    if value.dtype.name == "bfloat16":
        rtol = max(rtol, _BFLOAT16_RTOL)
    with np.errstate(invalid="ignore"):
        sizes = np.nan_to_num(np.abs(value.astype(np.float64)), posinf=0)
    return np.asarray(atol + rtol * sizes)


def in_precision(case: Case, precision: str | None, cache: bool = True) -> Case | None:
    """The same stated values, with the room that the oracle gives a narrower float type.

    None if that type changes nothing, or the oracle cannot judge the model.
    """
    if precision is None or (stated := case.stated_answers) is None:
        return None
    tensors = [feed for run in case.runs for feed in run.feeds.values()]
    tensors += [expected.value for answer in stated for expected in answer.anchors.values()]
    dtypes = {tensor.dtype for tensor in tensors if isinstance(tensor, np.ndarray)}
    unit = unit_roundoff(np.dtype(precision))
    if not any(is_float(dtype) and unit_roundoff(dtype) < unit for dtype in dtypes):
        return None
    try:
        derived = answers(case.without_answers(), cache, precision)
    except Unsupported:
        return None
    if derived.disputed:
        return None
    return case.with_answers(
        [
            Answer(_all_widened(old.anchors, new.anchors), _all_widened(old.weights, new.weights))
            for old, new in zip(stated, derived.answers, strict=True)
        ]
    )


def _all_widened(
    stated: Mapping[str, Expected], derived: Mapping[str, Expected]
) -> dict[str, Expected]:
    return {name: _widened(one, derived.get(name, one)) for name, one in stated.items()}


def _widened(stated: Expected, derived: Expected) -> Expected:
    if isinstance(stated.value, list):
        items = map(_widened, items_of(stated), items_of(derived))
        return Expected(stated.value, [np.asarray(item.tolerance) for item in items])
    if np.shape(stated.value) != np.shape(derived.value):
        return stated
    wider = np.maximum(np.asarray(stated.tolerance), np.asarray(derived.tolerance))
    return Expected(stated.value, np.asarray(wider))
