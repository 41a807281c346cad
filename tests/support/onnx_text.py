"""Small models from ONNX's text form, and onnxruntime's answers for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def model(text, opset=18, **initializers):
    """`text` is a graph, then functions of the domain `local`. Nodes take their results' names."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n'
    parsed = onnx.parser.parse_model(header + text)
    for node in parsed.graph.node:
        node.name = node.name or node.output[0]
    for name, array in initializers.items():
        parsed.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return parsed


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def on_onnxruntime(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return dict(zip((o.name for o in session.get_outputs()), session.run(None, feeds), strict=True))


def assert_same(found, expected, rtol=1e-5, atol=1e-6):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        pairs = zip(found[name], wanted, strict=True) if isinstance(wanted, list) else None
        for ours, theirs in pairs or [(found[name], wanted)]:
            np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=name, strict=True)


def ops_of(program):
    return [node.op.name for node in program.compilation().module.main.nodes]
