"""Optimizers, batches, anchors, state and export, on one small network."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_text import assert_same, floats, model, on_onnxruntime

import graphcert_ref
from graphcert.interface import SGD, Adam, AdamW, BadInput, Hint, Request

WEIGHTS = {name: floats(4, 4, seed=seed) for seed, name in enumerate(("a", "b", "c"))}
NETWORK = model(
    """g (float[N,4] x) => (float loss) {
        p = MatMul(x, a) h = Tanh(p) q = MatMul(h, b) i = Tanh(q) r = MatMul(i, c) j = Tanh(r)
        loss = ReduceSumSquare<keepdims = 0>(j) }""",
    **WEIGHTS,
)
OPTIMIZERS = [
    SGD(lr=0.1),
    SGD(lr=0.1, weight_decay=0.1, momentum=0.9, dampening=0.3, loss_scale=8),
    SGD(lr=0.1, momentum=0.5, nesterov=True, per_weight={"b": {"lr": 0.01, "weight_decay": 0.2}}),
    Adam(lr=0.05, weight_decay=0.1, beta1=0.8),
    AdamW(lr=0.05, weight_decay=0.1, eps=1e-3),
]


def compiled(optimizer, **fields):
    request = Request(loss="loss", optimizer=optimizer, input_shapes={"x": (2, 4)}, **fields)
    return graphcert_ref.compile(NETWORK, request, verify=True)


class Torch:
    def __init__(self, optimizer):
        self.torch = torch = pytest.importorskip("torch")
        self.weights = {name: torch.tensor(w, requires_grad=True) for name, w in WEIGHTS.items()}
        groups = [{"params": [w]} for w in self.weights.values()]
        self.optimizer = getattr(torch.optim, type(optimizer).__name__)(groups, lr=1)
        self.set(optimizer)

    def set(self, optimizer):
        for name, group in zip(self.weights, self.optimizer.param_groups, strict=True):
            values = optimizer.for_weight(name)
            group.update({f: getattr(values, f) for f in values.__struct_fields__ if f in group})
            if "betas" in group:
                group["betas"] = (values.beta1, values.beta2)

    def step(self, micro_batches, scale=1):
        self.optimizer.zero_grad()
        for x in micro_batches:
            h = self.torch.tensor(x)
            for w in self.weights.values():
                h = (h @ w).tanh()
            (h.square().sum() * scale).backward()
        self.optimizer.step()
        return {name: w.detach().numpy() for name, w in self.weights.items()}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_accumulated_batches_train_as_torch_does(optimizer):
    program = compiled(optimizer, batches_per_step=2, accumulation=3, accumulation_reduction="mean")
    peer = Torch(optimizer)
    for step in range(2):
        x = floats(2, 3, 2, 4, seed=step)
        program.run({"x": x})
        expected = [peer.step(batch, 1 / 3) for batch in x][-1]
        assert_same(program.weights(), expected, atol=1e-5)


@pytest.mark.parametrize(
    "later",
    [
        SGD(lr=0.3, loss_scale=4),
        SGD(lr=0.1, momentum=0.9, weight_decay=0.1),
        SGD(lr=0.1, per_weight={"a": {"lr": 0.5}}),
    ],
)
def test_set_optimizer_acts_from_the_next_step(later):
    program, peer, x = compiled(SGD(lr=0.1)), Torch(SGD(lr=0.1)), floats(2, 4)
    for _ in range(3):
        program.run({"x": x})
        assert_same(program.weights(), peer.step([x]), atol=1e-5)
        program.set_optimizer(later)
        peer.set(later)


def test_each_return_type():
    x, names = floats(4, 2, 2, 4), ["loss", "h", "a", "grad:a"]
    shape = {"batches_per_step": 4, "accumulation": 2, "anchors": names}
    program = compiled(SGD(lr=0.1), **shape)
    every = program.run({"x": x})
    np.testing.assert_array_equal(every["a"][-1], [program.weights()["a"]] * 2)
    for kind, pick in [
        ("final", lambda v: v[-1, -1]),
        ("sum", lambda v: v.sum((0, 1))),
        (2, lambda v: v[1::2]),
        (4, lambda v: v[3:]),
    ]:
        found = compiled(SGD(lr=0.1), **shape, returns=dict.fromkeys(names, kind)).run({"x": x})
        assert_same(found, {name: pick(value) for name, value in every.items()})


def test_a_loaded_state_repeats_a_step_in_another_program():
    first, x = compiled(Adam(lr=0.1)), {"x": floats(2, 4)}
    first.run(x)
    second = graphcert_ref.compile(NETWORK, Request(loss="loss", optimizer=Adam(lr=0.1)))
    second.load_state(first.state())
    assert_same(second.run(x), first.run(x), 0, 0)
    assert_same(second.state(), first.state(), 0, 0)


def test_a_new_shape_gets_a_cached_plan_that_shares_the_weights():
    program, peer, plans = compiled(OPTIMIZERS[1]), Torch(OPTIMIZERS[1]), []
    for rows in (2, 5, 2):
        program.run({"x": floats(rows, 4)})
        assert_same(program.weights(), peer.step([floats(rows, 4)]), atol=1e-5)
        plans.append(program.plan())
    assert plans[0] is plans[2] and plans[1].peak_bytes > plans[0].peak_bytes


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("shape", [{}, {"batches_per_step": 2, "accumulation": 2}])
def test_the_exported_step_trains_alike_on_onnxruntime(optimizer, shape):
    program = compiled(optimizer, anchors=["loss", "a", "grad:b"], **shape)
    exported, state = program.export(), program.state()
    onnx.checker.check_model(exported, full_check=True)
    assert exported.functions
    for step in range(3):
        feeds = {"x": floats(*program.request.leading_shape, 2, 4, seed=step)}
        results = on_onnxruntime(exported, feeds | state)
        state = {key: results.pop(f"new:{key}") for key in state}
        results["a"] = results.pop("anchor:a")
        assert_same(results, program.run(feeds), atol=1e-5)
        assert_same(state, program.state(), atol=1e-5)


def test_a_pipeline_overlaps_micro_batches_and_gives_the_same_weights():
    stages = {"p": 0, "h": 0, "q": 1, "i": 1, "r": 2, "j": 2, "loss": 2}
    hints = {node: Hint(device=stage, stage=stage) for node, stage in stages.items()}
    fields, x = {"accumulation": 6, "anchors": ["loss", "h"]}, {"x": floats(6, 2, 4)}
    plain, piped = (
        compiled(SGD(0.1), **fields),
        compiled(SGD(0.1), pipeline=True, hints=hints, **fields),
    )
    assert_same(piped.run(x), plain.run(x))
    assert_same(piped.weights(), plain.weights())
    order = [(step.micro_batch, step.stage) for step in piped.trace()]
    assert order.index((2, 0)) < order.index((0, 4))


def test_statistics_that_two_norms_share_move_once_and_only_in_training():
    text = """g (float[4,2] x) => (float loss, float[2] m2) {
        a, m1, v1 = BatchNormalization<training_mode = 1>(x, w, w, mean, variance)
        b, m2, v2 = BatchNormalization<training_mode = 1>(a, w, w, mean, variance)
        loss = ReduceSumSquare<keepdims = 0>(b) }"""
    proto = model(text, w=floats(2), mean=floats(2, seed=1), variance=np.ones(2, np.float32))
    x = {"x": floats(4, 2)}
    trained = graphcert_ref.compile(proto, Request(loss="loss", optimizer=SGD(0.1)), verify=True)
    np.testing.assert_array_equal(trained.run(x)["m2"], trained.weights()["mean"])
    fixed = graphcert_ref.compile(proto, Request(loss="loss", anchors=["m2", "grad:mean"]))
    assert_same(fixed.run(x), fixed.run(x), 0, 0)


@pytest.mark.parametrize("wrong", ["s", "t"])
@pytest.mark.parametrize(
    ("first", "accumulation"),
    [("n = Identity(x)", 1), ("n, p, q = BatchNormalization<training_mode = 1>(x, g, h, m, v)", 2)],
    ids=["two-heads", "statistics"],
)
def test_a_batch_that_is_refused_changes_no_state(wrong, first, accumulation):
    proto = model(
        f"""g (float[4,3] x, int64[4] s, int64[4] t) => (loss) {{
            {first} a = MatMul(n, wide) b = MatMul(n, narrow)
            k = SoftmaxCrossEntropyLoss(a, s) l = SoftmaxCrossEntropyLoss(b, t)
            loss = Add(k, l) }}""",
        wide=floats(3, 50),
        narrow=floats(3, 5),
        **{name: floats(3) + 2 for name in "ghmv"},
    )
    request = Request(loss="loss", optimizer=Adam(lr=0.1), accumulation=accumulation)
    program, leading = graphcert_ref.compile(proto, request), request.leading_shape
    feeds = {"x": floats(*leading, 4, 3)} | {k: np.ones((*leading, 4), np.int64) for k in "st"}
    program.run(feeds)
    before = program.state()
    feeds[wrong].flat[-1] = 99
    with pytest.raises(BadInput, match="label 99"):
        program.run(feeds)
    assert_same(program.state(), before, 0, 0)


def test_the_plans_for_several_shapes_share_their_memory():
    proto = model(
        "g (float[N,256] x) => (loss) { y = MatMul(x, w) loss = ReduceSumSquare(y) }",
        w=floats(256, 256),
    )
    request = Request(loss="loss", optimizer=SGD(lr=1e-6), accumulation=2)
    program = graphcert_ref.compile(proto, request, engine="numpy")
    tracemalloc.start()
    try:
        for rows in (200, 210, 220, 230, 240, 250, 200):
            program.run({"x": floats(2, rows, 256)})
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 1.5 * program.plan().peak_bytes


def test_runs_from_several_threads_take_turns():
    proto = model(
        "g (float[N,64] x) => (y) { h = MatMul(x, w) y = MatMul(h, w) }", w=floats(64, 64)
    )
    program = graphcert_ref.compile(proto, engine="numpy")
    batches = [{"x": floats(500 + seed % 2, 64, seed=seed)} for seed in range(8)] * 25
    wanted = [program.run(feeds) for feeds in batches]
    with ThreadPoolExecutor(4) as pool:
        for found, alone in zip(pool.map(program.run, batches), wanted, strict=True):
            assert_same(found, alone, atol=1e-4)
