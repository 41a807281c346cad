"""A Python script that shows a failure, and needs only the engine where that is possible.

Everything that comes from a model or a command line enters the script as a literal.
"""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, numpy_helper

from graphcert.backends.engines import EngineChoice
from graphcert.cases.case import Case, Expected
from graphcert.fixtures.writing import expected_values, is_inference
from graphcert.interface import Array, Description, Request
from graphcert.judge.fitting import fit
from graphcert.judge.runner import RUNS_CHECK
from graphcert_tools.reduce.failure import Failure

MAX_TEXT_BYTES = 1 << 17
"""A model with more data than this is not spelt out as text."""
_SESSION = """\
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
session = ort.InferenceSession({model}, options{arguments})
wanted = {{value.name for value in session.get_inputs() + session.get_overridable_initializers()}}


def run(feeds):
    return session.run(None, {{name: feed for name, feed in feeds.items() if name in wanted}})
"""
_LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_OPTIMIZERS = {
    "onnxscript": "optimizer:onnxscript.optimizer:optimize",
    "onnxslim": "optimizer:onnxslim:slim",
}
_OTHER_ENGINES = {
    "onnx-reference": (
        "from onnx.reference import ReferenceEvaluator",
        "evaluator = ReferenceEvaluator(model)\n\n\n"
        "def run(feeds):\n    return evaluator.run(None, feeds)\n",
    ),
    "openvino": (
        "import openvino",
        'core, options = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32"}\n'
        'compiled = core.compile_model(core.read_model(model), "CPU", options)'
        "\n\n\ndef run(feeds):\n    return compiled(feeds).to_tuple()\n",
    ),
}
_READ_BYTES = ("onnxruntime", "openvino")
"""These engines do not bring the `onnx` package with them, so their scripts do without it."""
_STANDALONE = '''\
"""Runs one small model, and fails if a result is not as the ONNX specification has it."""

import os

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")

{imports}

{model}
# For each run: the feeds, then each output's right value and the absolute error allowed.
runs = [
{runs}]

{engine}

for feeds, outputs in runs:
    for seen, (right, allowed) in zip(run(feeds), outputs, strict=True):
        print("expected", repr(right), "seen", repr(seen), sep="\\n")
        assert (seen.dtype, seen.shape) == (right.dtype, right.shape), "wrong type or shape"
        near = abs(seen.astype(float) - right.astype(float)) < allowed
        same = (seen == right) | ((seen != seen) & (right != right))
        assert np.all(near | same), "wrong values"
'''
_THROUGH_THE_KIT = '''\
"""Judges the fixture in this folder. It needs graphcert as well as the backend."""

from pathlib import Path

from graphcert.backends.engines import open_engine
from graphcert.fixtures import read_case
from graphcert.judge.explain import explain
from graphcert.judge.runner import Judge

with open_engine({spec!r}, {options!r}) as engine:
    result = Judge(engine).judge(read_case(Path(__file__).parent))
print(explain(result))
raise SystemExit(bool(result.faults))
'''


def script(case: Case, failure: Failure, choice: EngineChoice, backend: Description) -> str:
    standalone = failure.check in ("RightValues", RUNS_CHECK) and _standalone(case, choice, backend)
    return standalone or _THROUGH_THE_KIT.format(spec=choice.spec, options=dict(choice.options))


def _standalone(case: Case, choice: EngineChoice, backend: Description) -> str:
    engine = _engine(choice, case.request)
    found = expected_values(case)[0] if engine and is_inference(case) else None
    if engine is None or found is None:
        return ""
    model = fit(case, backend).model
    outputs = [[answer.anchors[value.name] for value in model.graph.output] for answer in found]
    arrays = [feed for run in case.runs for feed in run.feeds.values()]
    arrays += [expected.value for results in outputs for expected in results]
    if not all(map(_is_plain, arrays)):
        return ""
    if model.ByteSize() + sum(array.nbytes for array in arrays) > MAX_TEXT_BYTES:
        return ""
    runs = "".join(map(_run, (run.feeds for run in case.runs), outputs))
    modules, source = _as_bytes(model) if choice.spec in _READ_BYTES else _as_proto(model)
    imports = "\n".join([*(f"import {name}" for name in (*modules, "numpy as np")), engine[0]])
    return _STANDALONE.format(imports=imports, model=source, runs=runs, engine=engine[1])


def _engine(choice: EngineChoice, request: Request) -> tuple[str, str] | None:
    """The imports, and the code that defines `run`. Module names have been checked as names."""
    form, _, target = _OPTIMIZERS.get(choice.spec, choice.spec).partition(":")
    if form == "onnxruntime":
        return "import onnxruntime as ort", _session(choice.options, request)
    if choice.options:
        return None
    if form == "optimizer":
        module, _, function = target.partition(":")
        optimize = f"model = {module}.{function}(model) or model\n"
        unoptimised = _SESSION.format(
            level=_LEVELS["off"], model="model.SerializeToString()", arguments=""
        )
        return f"import onnxruntime as ort\n{_importing(module, choice)}", optimize + unoptimised
    if form == "onnx":
        run = "def run(feeds):\n    return prepared.run(list(feeds.values()))\n"
        return _importing(target, choice), f"prepared = {target}.prepare(model)\n\n\n{run}"
    return _OTHER_ENGINES.get(form)


def _importing(module: str, choice: EngineChoice) -> str:
    """graphcert looks for the user's own module in the current folder too, so its script must."""
    search = "" if choice.spec in _OPTIMIZERS else "import sys\n\nsys.path.append(os.getcwd())\n"
    return f"{search}import {module}"


def _session(options: Mapping[str, str], request: Request) -> str:
    arguments = f", providers={[options['provider']]!r}" if "provider" in options else ""
    if request.disabled_passes:
        arguments += f", disabled_optimizers={list(request.disabled_passes)!r}"
    level = _LEVELS[options.get("optimization", "all")]
    return _SESSION.format(level=level, model="model", arguments=arguments)


def _is_plain(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return value.dtype.type.__module__ == "numpy" and value.dtype.kind in "fiub"


def _run(feeds: Mapping[str, Array], results: Sequence[Expected]) -> str:
    given = ", ".join(f"{str(name)!r}: {_array(feed)}" for name, feed in feeds.items())
    right = ", ".join(f"({_array(e.value)}, {_allowed(e)})" for e in results)
    return f"    (\n        {{{given}}},\n        [{right}],\n    ),\n"


def _array(array: Array) -> str:
    # str gives the shortest digits that name a number in its own type.
    items = [str(item) if np.isfinite(item) else f"float({str(item)!r})" for item in array.flat]
    return f"np.array([{', '.join(items)}], {array.dtype.name!r}).reshape({list(array.shape)})"


def _allowed(expected: Expected) -> str:
    tolerance = np.asarray(expected.tolerance)
    if not tolerance.size or tolerance.max() <= 4 * tolerance.min() < np.inf:
        return f"{tolerance.max(initial=0):.2g}"
    return _array(tolerance.astype(np.float32))


def _as_bytes(model: ModelProto) -> tuple[list[str], str]:
    """The modules and the code that make `model` its file's bytes, with its text as a comment."""
    encoded = base64.encodebytes(model.SerializeToString()).decode()
    comment = "".join(f"# {line}\n" for line in _harmless_text(model).splitlines())
    return ["base64"], f"{comment}model = base64.b64decode('''\n{encoded}''')"


def _as_proto(model: ModelProto) -> tuple[list[str], str]:
    """The same for a ModelProto: from text, if that parses back to the same model."""
    if (text := _harmless_text(model)) and _parses_to(text, model):
        return ["onnx"], f"model = onnx.parser.parse_model('''\n{text}\n''')"
    modules, source = _as_bytes(model)
    return [*modules, "onnx"], f"{source}\nmodel = onnx.load_model_from_string(model)"


def _harmless_text(model: ModelProto) -> str:
    """The model as ONNX text, or nothing if that could break out of quotes or a comment."""
    text: str = onnx.printer.to_text(model)
    return text if re.fullmatch(r"[\n -~]*", text) and not set("\\'") & set(text) else ""


def _parses_to(text: str, model: ModelProto) -> bool:
    def numbers(graph: onnx.GraphProto) -> list[bytes]:
        return [numpy_helper.to_array(tensor).tobytes() for tensor in graph.initializer]

    try:
        parsed = onnx.parser.parse_model(text)
    except onnx.parser.ParseError:
        return False
    return onnx.printer.to_text(parsed) == text and numbers(parsed.graph) == numbers(model.graph)
