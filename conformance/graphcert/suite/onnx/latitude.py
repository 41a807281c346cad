"""The node tests that ask for more than ONNX's specification does, and by how much."""

import re
from typing import Any

import ml_dtypes
import numpy as np

from graphcert.checks.values import Latitude

_NARROW_CAST = re.compile(r"cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?")
_OVERHANG = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def latitude_of(name: str, feed: Any, answer: Any) -> Latitude | None:
    """`feed` and `answer` are the test's first input and output."""
    if _NARROW_CAST.fullmatch(name):
        limits = ml_dtypes.iinfo(answer.dtype)
        outside = (feed < limits.min) | (feed > limits.max)
        why = "a cast of a float that is out of range is undefined"
        return Latitude(why, open_elements=np.flatnonzero(outside).tolist())
    if name == _OVERHANG:
        last = np.indices(answer.shape)[2:].max(axis=0) == answer.shape[-1] - 1
        why = "ONNX does not say that what ceil_mode adds counts as padding"
        return Latitude(why, open_elements=np.flatnonzero(last).tolist())
    if name.startswith(("dft", "stft")):
        why = "a Fourier sum is rounded in proportion to its terms, even where they cancel"
        return Latitude(why, _epsilons(32, answer) * float(np.abs(answer).max()))
    if name.startswith(("logsoftmax_small_log_probability", "sce_small_loss")):
        why = "the operator's own function body rounds so small a result to zero"
        return Latitude(why, _epsilons(16, answer))
    if name.startswith("attention") and answer.dtype == np.float16:
        why = "the tolerance is one float16 epsilon, for a chain of many roundings"
        return Latitude(why, _epsilons(2, answer) * float(np.abs(answer).max()))
    if name.startswith("geglu"):
        why = "far below zero, the 1 + erf of Gelu's own formula cancels"
        return Latitude(why, _epsilons(4, answer) * float(np.abs(answer).max(initial=0)))
    if name in ("dynamicquantizelinear", "dynamicquantizelinear_expanded"):
        return Latitude("a quotient lies within one rounding of a tie", 1.0)
    return None


def _epsilons(count: int, like: Any) -> float:
    return count * float(ml_dtypes.finfo(like.dtype).eps)
