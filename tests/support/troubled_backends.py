"""Backends that misbehave on purpose, and ways to run the kit on them."""

import os
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator

from graphcert import Backend, Program, Unsupported
from graphcert.cases.builder import CaseBuilder
from graphcert.judge.observation import Job

SPEC = "py:troubled_backends:Troubled"
ROOT = Path(__file__).parents[2]
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def python(*words, cwd=ROOT):
    command = [sys.executable, "-m", *map(str, words)]
    return subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)


def job(trouble="", size=4, measure=False):
    """The name of its input tells `Troubled` what to do."""
    g = CaseBuilder()
    g.output(g.Neg(g.input(trouble or "x", "float32", [size]), out="y"))
    case = g.case("a/b/c")
    return Job(case.model, case.request, case.runs, measure)


def fate(feeds):
    """One case in ten crashes, and one in a hundred hangs."""
    draw = zlib.crc32(b"".join(np.asarray(feed).tobytes() for feed in feeds.values())) % 100
    return "crash" if draw < 10 else "hang" if draw == 10 else ""


class Troubled(Backend):
    name = "troubled"

    def __init__(self, trouble="", pids=""):
        if trouble == "no_start":
            raise RuntimeError("no licence for the accelerator")
        self.trouble, self.pids = trouble, pids
        ReferenceEvaluator(job().model)  # its slow imports should not count against a deadline

    def compile(self, model, request):
        return TroubledProgram(model, self.trouble or model.graph.input[0].name, self.pids)


class TroubledProgram(Program):
    def __init__(self, model, trouble, pids):
        self.engine, self.trouble, self.pids = ReferenceEvaluator(model), trouble, pids
        self.held = self.first = None

    def run(self, feeds):
        trouble = fate(feeds) if self.trouble == "by_lot" else self.trouble
        self.first = self.first or feeds
        arrays = self.engine.run(None, self.first if trouble == "stale" else feeds)
        arrays = [np.array(array) for array in arrays]
        match trouble:
            case "crash":
                print("the last words", file=sys.stderr)
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                if self.pids:
                    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
                    Path(self.pids).write_text(f"{os.getpid()} {child.pid}")
                time.sleep(99)
            case "hog":
                self.held = np.ones(400 << 20, np.uint8)
                time.sleep(99)
            case "chatter":
                os.write(1, b"GCRT\0\xff" * 100_000)
            case "raises":
                raise KeyError("no such kernel")
            case "wraps":
                raise RuntimeError("a pass failed") from KeyError("axis")
            case "wraps_silence":
                raise RuntimeError("no device") from StopIteration()
            case "declines":
                raise Unsupported("not today")
            case "writes_feed":
                next(iter(feeds.values()))[...] = 7
            case "one_buffer":
                self.held = self.held or arrays
                self.held[0][...] = arrays[0]
                arrays = self.held
            case "cached":
                arrays = self.held = self.held or arrays
            case "nonsense":
                return {"y": object()}
            case "list":
                return arrays
            case "swapped":
                arrays.reverse()
            case "widened":
                arrays = [array.astype(np.float64) for array in arrays]
            case "bad_matmul" if any(node.op_type == "MatMul" for node in self.engine.rt_nodes_):
                arrays[0] *= 1.01
            case "bad_relu" if any(node.op_type == "Relu" for node in self.engine.rt_nodes_):
                arrays[0] += 1
        return dict(zip(self.engine.output_names, arrays, strict=True))


class Narrow(Troubled):
    """Like many small engines, it knows one domain and keeps the first sizes that it sees."""

    def compile(self, model, request):
        if any(entry.domain for entry in model.opset_import):
            raise ValueError("no such domain")
        return NarrowProgram(model, "", "")


class NarrowProgram(TroubledProgram):
    def run(self, feeds):
        if any(feed.shape != (self.first or feeds)[name].shape for name, feed in feeds.items()):
            raise ValueError("the sizes changed")
        feeds = {name: feed.astype(np.float32) for name, feed in feeds.items()}
        return super().run({name: feed for name, feed in feeds.items() if name != "default"})


class Inlining(Narrow):
    inline_functions = True


class Boastful(Troubled):
    capabilities = ("plan.order", "trace")
