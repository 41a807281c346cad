import os
import subprocess
import sys
from pathlib import Path

import pytest
from onnx_text import assert_same, floats, model, on_onnxruntime

import graphcert_ref


@pytest.mark.skipif(sys.platform != "linux", reason="memory is measured only on Linux")
def test_the_measured_cases_pass_on_threaded_blas():
    """Under xdist the suite's workers have one thread each, which hides BLAS's larger buffers."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--case=*/measured/*"],
        cwd=Path(__file__).parents[2],
        env=os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "2"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


def test_a_tall_product_is_whole():
    proto = model("g (float[2,9000,3] x) => (y) { y = MatMul(x, w) }", w=floats(2, 3, 4))
    feeds = {"x": floats(2, 9000, 3)}
    found = graphcert_ref.compile(proto, engine="numpy").run(feeds)
    assert_same(found, on_onnxruntime(proto, feeds))
