"""Runs the inference fixtures under a folder on unoptimised onnxruntime, without the kit.

Usage: python run_fixtures.py DIR

This is all that a harness in any language has to do. It leaves out sequences, optionals, the
element types that numpy lacks, disputed answers, and what onnxruntime declines.
"""

import json
import os
import re
import sys
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort

LACKS = re.compile(
    "NOT_IMPLEMENTED|not supported|Unsupported|under development|not a registered|No Op registered"
    "|construct locale|not defined for empty set"
)


def load(path):
    return onnx.numpy_helper.to_array(onnx.load_tensor(path))


def agrees(seen, folder, stored):
    right, allowed = load(folder / stored["file"]), stored.get("tolerance", 0.0)
    allowed = load(folder / allowed) if isinstance(allowed, str) else allowed
    if (seen.dtype, seen.shape) != (right.dtype, right.shape):
        return False
    same = (seen == right) | np.isinf(allowed)
    if right.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            same |= (np.isnan(seen) & np.isnan(right)) | (
                abs(seen - right.astype(float)) <= allowed
            )
    return bool(np.all(same))


def passes(folder, case):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = ort.InferenceSession(folder / "model.onnx", options)
    names = [output.name for output in session.get_outputs()]
    for run in case["runs"]:
        feeds = {name: load(folder / feed["file"]).copy() for name, feed in run["feeds"].items()}
        results = zip(names, session.run(names, feeds), strict=True)
        if not all(agrees(seen, folder, run["anchors"][name]) for name, seen in results):
            return False
    return True


def is_simple(folder, case):
    values = [v for run in case["runs"] for v in (*run["feeds"].values(), *run["anchors"].values())]
    return all(
        value.get("kind", "tensor") == "tensor"
        and load(folder / value["file"]).dtype.type.__module__ == "numpy"
        for value in values
    )


def outcome(path):
    case = json.loads(path.read_text(encoding="utf-8"))
    is_disputed = any(check.get("latitude") for check in case["checks"])
    if is_disputed or not case["inference"] or not is_simple(path.parent, case):
        return "left out"
    try:
        return "passed" if passes(path.parent, case) else "failed"
    except Exception as error:  # onnxruntime's errors share no base class
        return "left out" if LACKS.search(str(error)) else "failed"


def main(root):
    counts, worker = Counter(), ProcessPoolExecutor(1)
    for path in sorted(Path(root).rglob("case.json")):
        try:
            result = worker.submit(outcome, path).result()
        except BrokenProcessPool:  # some cases crash the engine
            result, worker = "failed", ProcessPoolExecutor(1)
        counts[result] += 1
        if result == "failed":
            print("FAIL", path.parent)
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("left out", "passed", "failed")))
    return counts["failed"] or not counts["passed"]


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1])))
