"""Bad models, requests and feeds get one clear message."""

import numpy as np
import onnx
import pytest
from onnx_text import assert_same, floats, model

import graphcert_ref
from graphcert.interface import SGD, Adam, BadInput, Hint, Ordering, Request

GOOD = model(
    """g (float[N,3] x, int64[2] k) => (float[2,3] y) {
        hidden = Mul(x, weight) y = Gather(hidden, k) loss = ReduceSum<keepdims = 0>(y) }""",
    weight=floats(3),
)
FEEDS = {"x": floats(2, 3), "k": np.array([1, 0])}
RECURSIVE = """y = local.F(x) } <domain: "local", opset_import: ["local": 1]>
    F (a) => (b) { b = local.F(a) """


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relux(x)", "unknown op 'Relux'; did you mean 'Relu'"),
        ("y = Gelu(x)", "'Gelu' is not in opset 18"),
        ("a = Relu(y) y = Relu(a)", "cyclic"),
        ("y = Relu(x) y = Exp(x)", "defines 'y' twice"),
        ("z = Relu(x)", "unknown anchor 'y'"),
        ("y = Add(x)", r"node 'y' \(Add\): it cannot take 1 inputs"),
        ("y = Add(x, huge)", "'x' is float32 but 'huge' is int64"),
        ("y = Concat(x, x)", "attribute 'axis' is missing"),
        ("y = MatMul(x, x)", r"node 'y' \(MatMul\)"),
        ("y = Expand(x, huge)", "would need .* GiB"),
        ("y = ConstantOfShape(huge)", "would need .* GiB"),
        (RECURSIVE, "calls itself"),
    ],
)
def test_bad_models(body, message):
    proto = model(f"g (float[2,3] x) => (y) {{ {body} }}", huge=np.array([10**6, 10**6, 2, 3]))
    with pytest.raises(BadInput, match=message):
        graphcert_ref.compile(proto)


def test_an_unknown_opset_or_an_empty_model():
    with pytest.raises(BadInput, match="opset 99"):
        graphcert_ref.compile(model("g (float x) => (float y) { y = Relu(x) }", opset=99))
    with pytest.raises(BadInput, match="lacks a graph"):
        graphcert_ref.compile(onnx.ModelProto())


def test_external_data_needs_the_path(tmp_path):
    path, proto = tmp_path / "model.onnx", onnx.ModelProto.FromString(GOOD.SerializeToString())
    onnx.save(proto, path, save_as_external_data=True, location="data", size_threshold=0)
    assert_same(graphcert_ref.compile(path).run(FEEDS), graphcert_ref.compile(GOOD).run(FEEDS))
    with pytest.raises(BadInput, match="pass the model's path"):
        graphcert_ref.compile(onnx.load(path, load_external_data=False))
    (tmp_path / "data").unlink()
    with pytest.raises(BadInput, match="external data"):
        graphcert_ref.compile(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"anchors": ["hiden"]}, "did you mean 'hidden'"),
        ({"anchors": ["grad:x"]}, "needs a loss"),
        ({"anchors": ["grad:k"], "loss": "loss"}, "'k' has no gradient"),
        ({"loss": "los"}, "did you mean 'loss'"),
        ({"loss": "y"}, "must be a float scalar"),
        ({"loss": "loss", "optimizer": SGD(0.1), "trainable": ["wait"]}, "'wait'"),
        ({"loss": "loss", "optimizer": SGD(0.1, per_weight={"w": {"lr": 1}})}, "'w'"),
        ({"inplace": "no"}, r"got `str` - at `\$.inplace`"),
        ({"loss": "loss", "optimizer": "sgd"}, r"\$.optimizer"),
        ({"input_shapes": {"x": 2}}, r"\$.input_shapes"),
        ({"returns": {"z": "sum"}}, "'z'"),
        ({"hints": {"hiden": Hint(keep=True)}}, "unknown node 'hiden'"),
        ({"ordering": [Ordering(before="y", after="hidden")]}, "cycle"),
        ({"patterns": ["SumToAd"]}, "did you mean 'SumToAdd'"),
        ({"stop_after": "autodif"}, "did you mean 'autodiff'"),
        ({"disabled_passes": ["allocate"]}, "unknown optional pass"),
        ({"input_shapes": {"x": (2, 4)}}, r"cannot be \[2, 4\]"),
        ({"input_shapes": {"x": (-1, 3)}}, r"cannot be \[-1, 3\]"),
        ({"input_shapes": {"x": (10**12, 3)}}, "GiB"),
        ({"input_shapes": {"z": (2, 3)}}, "unknown input 'z'"),
    ],
)
def test_bad_requests(fields, message):
    with pytest.raises(BadInput, match=message):
        graphcert_ref.compile(GOOD, Request(**{"input_shapes": {"x": (2, 3)}, **fields}))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": FEEDS["x"]}, "'k' is not fed"),
        ([*FEEDS.values()], "must map input names"),
        (FEEDS | {"xx": FEEDS["x"]}, "did you mean 'x'"),
        (FEEDS | {"x": np.ones((2, 3))}, "must be float32, not float64"),
        (FEEDS | {"x": [[1.0] * 3]}, "must be an array"),
        (FEEDS | {"x": floats(3)}, r"cannot be \[3\]"),
        (FEEDS | {"k": np.array([0, 7])}, r"node 'y' \(Gather\).*7"),
    ],
)
def test_bad_feeds_leave_the_program_usable(feeds, message):
    program = graphcert_ref.compile(GOOD)
    expected = program.run(FEEDS)
    with pytest.raises(BadInput, match=message):
        program.run(feeds)
    assert_same(program.run(FEEDS), expected)


def test_misuse_of_a_program():
    program = graphcert_ref.compile(GOOD, Request(loss="loss", optimizer=SGD(0.1)))
    with pytest.raises(BadInput, match="'x' is symbolic"):
        program.plan()
    with pytest.raises(BadInput, match="cannot become Adam"):
        program.set_optimizer(Adam(0.1))
    with pytest.raises(BadInput, match="lacks 'clock'"):
        program.load_state(program.weights())
    with pytest.raises(BadInput, match="must be float32 of shape"):
        program.load_state(program.state() | {"weight": floats(4)})
    with pytest.raises(BadInput, match="cannot run"):
        graphcert_ref.compile(GOOD, Request(stop_after="prune")).run(FEEDS)
    with pytest.raises(BadInput, match=r"start with \[4\]"):
        graphcert_ref.compile(GOOD, Request(batches_per_step=4)).run(FEEDS)


def test_functions_that_double_at_each_level_are_refused_at_once():
    header = '<domain: "local", opset_import: ["local": 1]>'
    levels = [
        f"F{i} (a) => (b) {{ t = local.F{i + 1}(a) b = local.F{i + 1}(t) }}" for i in range(40)
    ]
    with pytest.raises(BadInput, match="more than 2,000,000 nodes"):
        graphcert_ref.compile(
            model(header.join(["g (float x) => (y) { y = local.F0(x) }", *levels]))
        )
