"""An onnxruntime session that takes and returns every element type, on one thread, in silence."""

import ctypes
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from graphcert.interface import Array, Unsupported

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

VERSION: str = ort.__version__
CPU = "CPUExecutionProvider"
LEVELS = {
    "off": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_FATAL_ONLY = 4
# How onnxruntime says that it lacks something, when it does not raise NotImplemented.
_LACKS = re.compile(
    r"official(ly)? (released|support)|Unsupported model IR version|is not a registered function"
    r"|No Op registered for|is not currently registered or supported"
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
        try:
            self.engine = ort.InferenceSession(
                model.SerializeToString(),
                options or session_options(optimization),
                providers=[provider],
                disabled_optimizers=set(disabled_passes),
                enable_fallback=False,
            )
        except Exception as error:
            if optimization != "off":
                Session(model, "off", provider)
            elif isinstance(error, NoKernel) or _LACKS.search(str(error)):
                raise Unsupported(_reason(error)) from error
            raise
        self._optimization = optimization
        outputs = self.engine.get_outputs()
        self._names = [output.name for output in outputs]
        self._raw_results = any(_BEYOND_NUMPY.search(output.type) for output in outputs)

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        try:
            if self._raw_results:
                values = {name: _to_value(feed) for name, feed in feeds.items()}
                results = map(_to_array, self.engine.run_with_ort_values(self._names, values))
            else:
                results = self.engine.run(self._names, {n: _to_feed(f) for n, f in feeds.items()})
        except NoKernel as error:
            if self._optimization != "off":
                raise
            raise Unsupported(_reason(error)) from error
        return dict(zip(self._names, results, strict=True))


def _reason(error: Exception) -> str:
    """The message, without the status code and the place in onnxruntime's source."""
    message = str(error).split(" : ", 3)[-1].strip()
    if found := re.search(r"Opset \d+ is under development", message):
        return f"onnxruntime: {found[0]}"
    return "onnxruntime: " + re.sub(r" node with name '.*'", "", message)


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
