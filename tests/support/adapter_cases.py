"""Small cases for the adapters' tests, and a way to put one to an engine that may be missing."""

from functools import cache

import onnx
import pytest

from graphcert.analysis.facts import Facts
from graphcert.backends.engines import InProcessEngine
from graphcert.backends.loading import load_backend
from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import positive
from graphcert.judge.explain import explain
from graphcert.judge.fitting import fit
from graphcert.judge.runner import Judge

MODULES = {"torch-inductor": "torch", "jax": "optax", "opencv": "cv2", "onnx-reference": "onnx"}


@cache
def backend(name, **options):
    pytest.importorskip(MODULES.get(name, name), reason=f"{name} is not installed")
    return load_backend(name, options)


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')


def assert_passes(name, g):
    result = Judge(InProcessEngine(backend(name)), cache=False).judge(g.case("a/b/c"))
    assert result.outcome_of("values") == "pass" and not result.faults, explain(result)


def observe(name, g, **options):
    engine = InProcessEngine(backend(name, **options))
    return engine.observe(fit(g.case("a/b/c"), engine.description))


def steps_by_node(name, g, **options):
    """The plan's facts, and the last step that each node has a part in."""
    facts = Facts(observe(name, g, **options).plan)
    return facts, {node: step for step in facts.steps for node in step.origins}


def relu_chain():
    """`spared` cannot work in place, as `join` still needs its operand. `first` can."""
    g = CaseBuilder()
    x = g.input("x", "float32", [4, 4])
    h = g.Relu(g.MatMul(x, x, name="square"), name="first")
    other = g.Softmax(g.Relu(h, name="spared"), name="softmax")
    g.output(g.MatMul(g.MatMul(other, h, name="join"), x, name="last"))
    return g


def normed_blocks(blocks, recompute):
    g = CaseBuilder()
    h = g.input("x", "float32", [2, 4, 6, 6])
    for i in range(blocks):
        h = g.Conv(h, g.weight(f"w{i}", "float32", [4, 4, 1, 1]), name=f"conv{i}")
        learned = [g.weight(f"{kind}{i}", "float32", [4]) for kind in ("scale", "bias")]
        moving = [g.filled(f"{kind}{i}", "float32", [4], positive) for kind in ("mean", "var")]
        h = g.BatchNormalization(h, *learned, *moving, training_mode=1, out=3, name=f"norm{i}")[0]
        h = g.Tanh(h, name=f"tanh{i}")
    g.train(g.L1(h))
    g.ask(recompute=recompute)
    return g
