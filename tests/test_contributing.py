"""The op, the pass and the family of docs/contributing.md work as it says."""

import subprocess
import sys

from doc_pages import Page
from troubled_backends import ENVIRONMENT, ROOT

# In another process, since the examples register themselves for good.
TRIAL = """
import determinant, divisors, reciprocals
import numpy as np, onnx, graphcert_ref
from graphcert import Request, gradient_of
from graphcert.backends.engines import open_engine
from graphcert.cases.registry import entries
from graphcert.judge.runner import Judge
from graphcert_ref import compiler

model = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["": 18]> g (float[2,2] x) => (float y) { y = Det(x) }'
)
program = graphcert_ref.compile(model, Request(loss="y", anchors=["y", gradient_of("x")]))
found = program.run({"x": np.array([[1, 2], [3, 4]], np.float32)})
assert found["y"] == -2 and np.allclose(found[gradient_of("x")], [[4, -3], [-2, 1]])

usual = compiler.passes_for
compiler.passes_for = lambda r: [usual(r)[0], reciprocals.Reciprocals(), *usual(r)[1:]]
cases = [entry.build() for entry in entries(["rewrites/divisor"])]
with open_engine("reference", {"verify": "1"}, in_process=True) as engine:
    assert [Judge(engine, cache=False).judge(case).outcome for case in cases] == ["pass"] * 4
ops = [graphcert_ref.compile(case.model).plan().graphs[0].steps[0].op for case in cases]
assert ops == ["Div", "Mul", "Div", "Div"]
"""


def test_the_examples_work(tmp_path):
    for name, text in Page(ROOT / "docs/contributing.md").files().items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    subprocess.run([sys.executable, "-c", TRIAL], cwd=tmp_path, env=ENVIRONMENT, check=True)
