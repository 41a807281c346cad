"""Times NNSmith's fuzzing loop on onnxruntime, and then `graphcert fuzz`, with one process each.

Usage: python time_nnsmith.py SECONDS

Run it with a Python that has nnsmith, torch and onnxruntime, and with `graphcert` on the PATH.
NNSmith 0.1.0 fails with z3 5, and works with `z3-solver==4.12.2.0` and `setuptools<80`.
The first run also waits for NNSmith to find out which ops it can use; that is not timed.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import hydra
import onnx
import torch
from nnsmith.cli.fuzz import FuzzingLoop

# NNSmith 0.1.0 was written for the earlier exporter, and for a helper that onnx has dropped.
torch.onnx.export = partial(torch.onnx.export, dynamo=False)
onnx._serialize = onnx.ModelProto.SerializeToString
logging.disable(logging.CRITICAL)

seconds = int(sys.argv[1])
with tempfile.TemporaryDirectory() as out:
    settings = ["model.type=onnx", "backend.type=onnxruntime", "mgen.max_nodes=10"]
    settings += [f"fuzz.time={seconds}", f"fuzz.root={out}/nnsmith", "fuzz.seed=1"]
    with hydra.initialize_config_module("nnsmith.config", version_base=None):
        loop = FuzzingLoop(hydra.compose("main", settings))
    began = time.monotonic()
    loop.run()
    judged, unmade = loop.status.n_testcases, loop.status.n_fail_make_test
    rate = judged / (time.monotonic() - began)
    print(f"NNSmith: {judged} graphs judged ({rate:.1f} a second), {unmade} not made", flush=True)
    options = ["--backend=onnxruntime", f"--seconds={seconds}", "--jobs=1", f"--out={out}/ours"]
    # NNSmith does not reduce what it finds.
    subprocess.run(["graphcert", "fuzz", *options, "--reduce-seconds=0.1"], check=False)
