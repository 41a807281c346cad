"""An onnxruntime session that takes and returns every element type, on one thread, in silence."""

import ctypes
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from graphcert.adapters.declining import declining
from graphcert.interface import Array, Unsupported

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

VERSION: str = ort.__version__
PROVIDERS: list[str] = ort.get_available_providers()
CPU = "CPUExecutionProvider"
LEVELS = {
    "off": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_FATAL_ONLY = 4
_LACKS = (
    "NOT_IMPLEMENTED",
    "is under development",
    "is not a registered function",
    "No Op registered for",
    "Failed to construct locale",
    "is not defined for empty set",
)
_BEYOND_NUMPY = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")


def session_options(optimization: str) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = LEVELS[optimization]
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return options


class Session:
    """Raises `Unsupported` only if onnxruntime cannot load the model even unoptimised.

    Feeds are passed as they are, and some kernels write to them. `options`, from `session_options`,
    is for callers that set more than the level.
    """

    def __init__(
        self,
        model: ModelProto,
        optimization: str = "off",
        provider: str = CPU,
        disabled_passes: Sequence[str] = (),
        options: Any = None,
    ) -> None:
        self._model, self._optimization, self._provider = model, optimization, provider
        with self._declining(None):
            self.engine = ort.InferenceSession(
                model.SerializeToString(),
                options or session_options(optimization),
                providers=[provider],
                disabled_optimizers=set(disabled_passes),
                enable_fallback=False,
            )
        outputs = self.engine.get_outputs()
        self._names = [output.name for output in outputs]
        self._raw_results = any(_BEYOND_NUMPY.search(output.type) for output in outputs)

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        with self._declining(feeds):
            if self._raw_results:
                values = {name: _to_value(feed) for name, feed in feeds.items()}
                results = map(_to_array, self.engine.run_with_ort_values(self._names, values))
            else:
                results = self.engine.run(self._names, {n: _to_feed(f) for n, f in feeds.items()})
        return dict(zip(self._names, results, strict=True))

    @contextmanager
    def _declining(self, feeds: Mapping[str, Any] | None) -> Iterator[None]:
        """What goes wrong only with the optimiser on is a fault, whatever the message says."""
        try:
            yield
        except Unsupported:
            raise
        except Exception as error:
            if self._optimization == "off":
                with declining("onnxruntime", _LACKS):
                    raise
            try:
                plain = Session(self._model, "off", self._provider)
                if feeds is not None:
                    plain.run(feeds)
            except Unsupported:
                raise
            except Exception:
                raise error from None
            raise


def _is_beyond_numpy(feed: Any) -> bool:
    return isinstance(feed, np.ndarray) and feed.dtype.type.__module__ == "ml_dtypes"


def _to_feed(feed: Any) -> Any:
    if isinstance(feed, np.generic):
        feed = np.asarray(feed)
    return _to_value(feed) if _is_beyond_numpy(feed) else feed


def _to_value(feed: Any) -> Any:
    if not isinstance(feed, np.ndarray | np.generic) or feed.dtype.kind in "OU":
        raise Unsupported("onnxruntime's Python API cannot mix this feed with narrow results")
    if not _is_beyond_numpy(feed := np.asarray(feed, order="C")):
        return ort.OrtValue.ortvalue_from_numpy(feed)
    tensor = numpy_helper.from_array(feed)  # packs the types of under a byte
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(feed.shape), tensor.data_type)
    if feed.size:
        ctypes.memmove(value.data_ptr(), tensor.raw_data, value.tensor_size_in_bytes())
    return value


def _to_array(value: Any) -> Array:
    if not value.is_tensor():
        raise Unsupported("onnxruntime's Python API cannot mix sequences with narrow results")
    if not _BEYOND_NUMPY.search(value.data_type()):
        return np.array(value.numpy())
    if not (size := value.tensor_size_in_bytes()):
        return np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
    raw = ctypes.string_at(value.data_ptr(), size)
    tensor = TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=raw)
    return np.array(numpy_helper.to_array(tensor))
