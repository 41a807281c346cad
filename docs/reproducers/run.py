"""Shows one fault, with only numpy, onnx and the engine: python run.py ENGINE/NAME.onnxtxt

The file is a model as ONNX text. Its comments say what to do, in order:

    # feed x float32 [2] = [1, 2]      a feed for the next run
    # run                              run the model
    # expect y float32 [2] = [2, 4]    the right result, within `# tolerance T` if that is stated
    # differ y z                       two random results must differ (with one name: from a rerun)
    # apart y z                        two results must not share memory
    # option inplace                   a setting of the engine

Exits with 0 if the engine gets it all right. A fault is an exception or a crash.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")


def onnxruntime(model, options):
    import onnxruntime as ort

    settings = ort.SessionOptions()
    if "unoptimised" in options:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), settings)
    return lambda feeds: session.run(None, feeds)


def onnxscript(model, options):
    from onnxscript.optimizer import optimize

    return onnxruntime(optimize(model), ["unoptimised"])


def onnxslim(model, options):
    from onnxslim import slim

    return onnxruntime(slim(model), ["unoptimised"])


def onnx_reference(model, options):
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(model)
    return lambda feeds: evaluator.run(None, feeds)


def opencv(model, options):
    import cv2

    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))

    def run(feeds):
        for name, feed in feeds.items():
            net.setInput(cv2.Mat(feed, wrap_channels=False), name)
        return net.forward([output.name for output in model.graph.output])

    return run


def openvino(model, options):
    import openvino as ov

    for stored in model.graph.initializer if "raw-data" in options else ():  # as exporters do
        array = onnx.numpy_helper.to_array(stored)
        stored.CopyFrom(onnx.numpy_helper.from_array(array, stored.name))
    core = ov.Core()
    read = core.read_model(model.SerializeToString())
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(read, "CPU", settings)
    return lambda feeds: compiled(list(feeds.values())).to_tuple()


def tvm(model, options):
    from tvm import compile, cpu, relax, runtime
    from tvm.relax.frontend.onnx import from_onnx

    module = from_onnx(model)
    if "training" not in options:
        module = relax.transform.DecomposeOpsForInference()(module)
    if "inplace" in options:
        module = relax.transform.DataflowUseInplaceCalls()(module)
    main = relax.VirtualMachine(compile(module, target="llvm"), cpu())["main"]

    def run(feeds):
        results = main(*map(runtime.tensor, feeds.values()))
        return [result.numpy() for result in (results if model.graph.output[1:] else [results])]

    return run


def tensor(words):
    head, numbers = " ".join(words).split(" = ")
    name, dtype, shape = head.split(" ", 2)
    return name, np.array(json.loads(numbers), dtype).reshape(json.loads(shape))


def compare(name, seen, right, tolerance):
    assert seen is not None, f"there is no result {name}"
    kinds = [f"{x.dtype}{list(x.shape)}" for x in (seen, right)]
    assert kinds[0] == kinds[1], f"{name} is {kinds[0]}, and should be {kinds[1]}"
    same = np.array_equal(seen, right)
    if right.dtype.kind not in "biu":
        same = np.allclose(seen.astype(float), right.astype(float), 0, tolerance, equal_nan=True)
    assert same, f"{name} is {seen.ravel().tolist()}, and should be {right.ravel().tolist()}"


def main(path):
    text = path.read_text(encoding="utf-8")
    lines = [line.split()[1:] for line in text.splitlines() if line.startswith("# ")]
    model = onnx.parser.parse_model(text)
    onnx.checker.check_model(model, full_check=True)
    names = [output.name for output in model.graph.output]
    options = [words[0] for verb, *words in lines if verb == "option"]
    run = globals()[path.resolve().parent.name.replace("-", "_")](model, options)
    feeds, fed, results, tolerance = {}, {}, {}, 0.0
    for verb, *words in lines:
        if verb == "feed":
            feeds.update([tensor(words)])
        elif verb == "run":
            fed = {name: feed.copy() for name, feed in feeds.items()}
            results = dict(zip(names, run(fed), strict=True))
            for name, feed in feeds.items():
                compare(f"after the run, the feed {name}", fed[name], feed, 0)
            feeds = {}
        elif verb == "tolerance":
            tolerance = float(words[0])
        elif verb == "expect":
            name, right = tensor(words)
            compare(name, results[name], right, tolerance)
        elif verb == "differ":
            other = results[words[1]] if words[1:] else run(fed)[names.index(words[0])]
            assert not np.array_equal(results[words[0]], other), "two random draws are the same"
        elif verb == "apart":
            assert not np.shares_memory(*map(results.get, words)), "two results share memory"
    print("no fault")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
