"""The tuned engine, against onnxruntime, float64 and the numpy engine."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Event, current_thread, main_thread

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx_text import assert_same, floats, model, on_onnxruntime
from scipy import special
from small_networks import encoder
from threadpoolctl import threadpool_info, threadpool_limits

import graphcert_ref
from graphcert import SGD, Request
from graphcert_ref.jit import lowering
from graphcert_ref.jit.jobs import Jobs
from graphcert_ref.runtime.engine import Engine

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-30, -1e-30, 88.0, -87.0, 1e30, -1e30]
FUNCTIONS = {
    "Exp": np.exp,
    "Tanh": np.tanh,
    "Erf": special.erf,
    "Sigmoid": special.expit,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Relu": lambda x: np.maximum(x, 0),
    "Sign": np.sign,
}


@pytest.fixture
def left_to_numpy(monkeypatch):
    """The ops that the tuned engine declined."""
    names, bind = [], Engine.bind

    def noting(self, node, *arrays):
        names.extend([node.op.name] * (type(self) is not Engine))
        return bind(self, node, *arrays)

    monkeypatch.setattr(Engine, "bind", noting)
    return names


@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_function_is_within_a_few_roundings(op, left_to_numpy):
    x = np.concatenate([np.linspace(-20, 20, 20_001), SPECIAL]).astype(np.float32)
    proto = model(f"g (float[{x.size}] x) => (y) {{ y = {op}(x) }}")
    found = graphcert_ref.compile(proto, engine="jit").run({"x": x})["y"]
    with np.errstate(all="ignore"):
        wanted = FUNCTIONS[op](x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-37)
    assert left_to_numpy == []


def trained(proto, feeds, engine):
    request = Request(loss="loss", optimizer=SGD(lr=1.0))
    program = graphcert_ref.compile(proto, request, engine=engine)
    return program.run(feeds) | program.weights()


def test_direct_convolution_and_its_gradient_in_any_geometry(monkeypatch):
    taken, convolve = [], lowering.convolve_directly

    def noting(to, op, *arrays):
        is_taken = convolve(to, op, *arrays)
        taken.extend([op.name] * is_taken)
        return is_taken

    monkeypatch.setattr(lowering, "convolve_directly", noting)
    small, pad = st.integers(1, 3), st.integers(0, 3)
    axis = st.tuples(st.integers(5, 24), st.integers(2, 4), small, st.integers(1, 2), pad, pad)

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(st.lists(axis, min_size=1, max_size=3), st.sampled_from([1, 1, 2]), st.integers(8, 13))
    def check(axes, batch, maps):
        sizes, kernel, strides, dilations, before, after = map(list, zip(*axes, strict=True))
        assume(all(n + a + b > (k - 1) * d for n, k, _, d, a, b in axes))
        attributes = f"strides = {strides}, dilations = {dilations}, pads = {before + after}"
        body = f"y = Conv<{attributes}>(x, w, b) s = Sin(y) loss = ReduceSum<keepdims = 0>(s)"
        arrays = {"x": floats(batch, 9, *sizes), "w": floats(maps, 9, *kernel) / 8}
        proto = model(f"g () => (y, loss) {{ {body} }}", b=floats(maps), **arrays)
        found, wanted = (trained(proto, {}, engine) for engine in ("jit", "numpy"))
        assert_same({"y": found["y"]}, {"y": on_onnxruntime(proto, {})["y"]}, atol=2e-5)
        assert_same({"x": found["x"]}, {"x": wanted["x"]}, atol=2e-5)

    check()
    assert min(taken.count("Conv"), taken.count("ConvDataGrad")) >= 15


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_an_encoder_trains_alike_on_any_number_of_threads(threads, left_to_numpy):
    proto, feeds = encoder(layers=2, batch=6)
    with threadpool_limits(threads):
        found = trained(proto, feeds, "jit")
    assert left_to_numpy == []
    assert_same(found, trained(proto, feeds, "numpy"), atol=1e-5)


def test_a_step_allocates_nothing_and_the_arena_is_the_planned_peak():
    proto, feeds = encoder(layers=2, batch=32)
    request = Request(loss="loss", optimizer=SGD(lr=0.1))
    graphcert_ref.compile(proto, request, engine="jit").run(feeds)  # loads the kernels
    program = graphcert_ref.compile(proto, request, engine="jit")
    planned = program.plan().peak_bytes
    tracemalloc.start()
    try:
        program.run(feeds)
        held, first = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        program.run(feeds)
        later = tracemalloc.get_traced_memory()[1] - held
    finally:
        tracemalloc.stop()
    assert planned <= first <= 1.1 * planned
    assert later < 20_000


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("op", "axes"),
    [("ReduceMean", [0, 1]), ("ReduceSum", [0, 1]), ("ReduceSum", [0])],
)
def test_a_long_sum_does_not_drift(op, axes, threads, left_to_numpy):
    x = np.full((300_001, 7), 0.1, np.float32)
    proto = model(f"g (float{list(x.shape)} x) => (y) {{ y = {op}(x, axes) }}", axes=axes)
    with threadpool_limits(threads):
        found = graphcert_ref.compile(proto, engine="jit").run({"x": x})["y"]
    wanted = (np.sum if op == "ReduceSum" else np.mean)(x, tuple(axes), float, keepdims=True)
    np.testing.assert_allclose(found, wanted, rtol=2e-7)
    assert left_to_numpy == []


def test_programs_that_run_at_once_give_blas_its_threads_back(monkeypatch):
    proto, feeds = model("g (float[8] x) => (y) { y = Exp(x) }"), {"x": floats(8)}
    first, second = (graphcert_ref.compile(proto, engine="jit") for _ in range(2))
    started, may_end = Event(), Event()

    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        usual, later = threadpool_info(), []

        def work(self, state):
            """The second starts during the first, and ends after it."""
            if current_thread() is main_thread():
                later.append(pool.submit(second.run, feeds))
                assert started.wait(60)
            else:
                started.set()
                assert may_end.wait(60)

        monkeypatch.setattr(Jobs, "_work", work)
        first.run(feeds)
        may_end.set()
        later[0].result()
        assert threadpool_info() == usual
