"""onnxruntime with its optimisations off, as a second opinion."""

import onnxruntime


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def outputs_of(session, feeds):
    names = [output.name for output in session.get_outputs()]
    copies = {name: array.copy() for name, array in feeds.items()}
    return dict(zip(names, session.run(None, copies), strict=True))
