"""The table of docs/operators.md. Run this file to rewrite it.

The last column is measured: the op's first node test, or its sample, is compiled for a gradient.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference.ops import _op_list
from operator_samples import SAMPLES

import graphcert_ref
from graphcert.interface import BadInput, Request, Unsupported, gradient_of
from graphcert.interface.files import write_atomically
from graphcert.suite.onnx.store import decode_value, node_test, node_test_names
from graphcert_ref.importer import control
from graphcert_ref.ir.node import is_float
from graphcert_ref.ops import registry
from graphcert_ref.ops.definition import Trait

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
HEADER = "| Operator | Runs as | Gradient |\n|---|---|---|\n"


def _examples():
    """For each op, a model of that one node whose operands are all stored, and include a float."""
    candidates = [sample.model(np.float32) for sample in SAMPLES]
    for test in map(node_test, node_test_names()):
        model = onnx.ModelProto.FromString(test.model)
        names = [info.name for info in model.graph.input]
        candidates.append((model, dict(zip(names, map(decode_value, test.inputs), strict=True))))
    examples = {}
    for model, feeds in candidates:
        graph, arrays = model.graph, all(isinstance(x, np.ndarray) for x in feeds.values())
        floats = [name for name in feeds if arrays and is_float(feeds[name].dtype)]
        if len(graph.node) == 1 and floats and graph.node[0].op_type not in examples:
            graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in feeds.items())
            del graph.input[:]
            examples[graph.node[0].op_type] = model, floats[0]
    return examples


def _gradient(model, operand):
    result = model.graph.output[0].name
    y = graphcert_ref.compile(model).run({})[result]
    if not isinstance(y, np.ndarray) or not is_float(y.dtype):
        return ""
    model.graph.node.append(helper.make_node("ReduceSum", [result], ["the loss"], keepdims=0))
    request = Request(loss="the loss", anchors=[result, gradient_of(operand)])
    try:
        graphcert_ref.compile(model, request)
    except (Unsupported, BadInput):  # the second for a result whose shape depends on the data
        return "no"
    definition = registry.classes().get(model.graph.node[0].op_type)
    return "zero" if definition and Trait.NO_GRADIENT in definition.traits else "yes"


def _row(schema, examples):
    name = schema.name
    if name in control.IMPORTERS:
        return "control flow", "yes" if name == "If" else "with a static trip count"
    if "Sequence" in name and ("", name) not in registry.loaders() and name != "SequenceMap":
        return "resolved on import, or borrowed", "" if name == "SequenceLength" else "if resolved"
    if ("", name) in registry.loaders():
        kind = "own"
    elif schema.has_function or schema.has_context_dependent_function:
        kind = "function body"
    elif name.startswith("Optional") or any(op.partition("_")[0] == name for op in dir(_op_list)):
        kind = "borrowed"
    else:
        return "not offered", ""
    takes_only_a_shape = name in ("EyeLike", "Range", "Bernoulli") or name.startswith("Random")
    return kind, _gradient(*examples[name]) if name in examples and not takes_only_a_shape else ""


def fresh_page():
    examples = _examples()
    schemas = {s.name: s for s in onnx.defs.get_all_schemas() if not s.domain}
    rows = [(name, *_row(schemas[name], examples)) for name in sorted(schemas)]
    prose = PAGE.read_text(encoding="utf-8").partition(HEADER)[0]
    return prose + HEADER + "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    write_atomically(PAGE, fresh_page().encode())
