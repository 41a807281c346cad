"""What the samples do not reach: ties, bad data, accuracy, randomness, and the table."""

import itertools

import numpy as np
import onnx
import pytest
from onnx_text import assert_same, floats, model, on_onnxruntime
from operator_table import PAGE, fresh_page
from scipy import special

import graphcert_ref
from graphcert.interface import SGD, BadInput, Request, Unsupported, gradient_of
from graphcert_ref.runtime.engine import Engine


def one_graph(body, opset=22, **stored):
    return model(f"g () => (float y) {{ {body} }}", opset, **stored)


def result(body, opset=22, **stored):
    return graphcert_ref.compile(one_graph(body, opset, **stored)).run({})["y"]


def gradient(body, x, **stored):
    """Of the sum of `y`, by `x`."""
    proto = one_graph(f"{body} loss = ReduceSum<keepdims=0>(y)", x=np.float32(x), **stored)
    request = Request(loss="loss", anchors=[gradient_of("x")])
    return graphcert_ref.compile(proto, request).run({})[gradient_of("x")].tolist()


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("y = ReduceMax(x)", [3, 1, 3], [0.5, 0, 0.5]),
        ("y = Min(x, x, x)", [2], [1]),
        ("y = MaxPool<kernel_shape=[2]>(x)", [[[1, 1, 1, 0]]], [[[0.5, 1, 1.5, 0]]]),
        ("y = ReduceProd(x)", [2, 0, 5], [0, 10, 0]),
        ("y = ReduceProd(x)", [0, 0, 5], [0, 0, 0]),
        ("y = ReduceL2(x)", [0, 0], [0, 0]),
        ("y = Relu(x)", [0, 1], [0, 1]),
        ("y = Clip(x, zero, six)", [0, 1, 6], [0, 1, 0]),
        ("y = Clip(x, zero)", [0, -1], [1, 0]),
        ("y = Abs(x)", [0, -1], [0, -1]),
        ("y = Floor(x)", [0.5], [0]),
        ("y = Gather(x, repeated)", [1, 2, 3], [0, 0, 3]),
    ],
)
def test_gradients_at_ties_and_kinks(body, x, expected):
    stored = {"repeated": [2, -1, 2], "zero": np.float32(0), "six": np.float32(6)}
    assert gradient(body, x, **stored) == expected


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMax(h, last)",
        "y = ReduceMin(h)",
        "n = Neg(h) y = Max(h, n, n)",
        "y = Min(x, h)",
        "y = GlobalMaxPool(h)",
        "y = MaxPool<kernel_shape=[2]>(h)",
        "p, i = MaxPool<kernel_shape=[2], strides=[2]>(h) y = MaxUnpool<kernel_shape=[2], "
        "strides=[2]>(p, i)",
        'n = Neg(h) y = ScatterElements<axis=2, reduction="max">(h, places, n)',
    ],
)
def test_a_winner_is_found_even_if_no_two_copies_of_its_operand_are_equal(body, monkeypatch):
    """A rerun may round differently, so here every node reads its operands a few bits off."""
    proto = one_graph(
        f"h = Sin(x) {body} z = Mul(y, y) loss = ReduceSum<keepdims=0>(z)",
        x=floats(1, 2, 4),
        last=[2],
        places=[[[1, 1, 0, 3], [2, 0, 0, 0]]],
    )
    request = Request(loss="loss", anchors=[gradient_of("x")], fuse=False, inplace=False)
    expected = graphcert_ref.compile(proto, request).run({})
    count = itertools.count(1)

    def bind(self, node, inputs, outputs, scratch):
        factor = np.float32(1 + 2e-7 * next(count))
        copies = [np.empty_like(x) for x in inputs]
        kernel = node.op.bind(copies, outputs, scratch)

        def run():
            for copy, x, value in zip(copies, inputs, node.inputs, strict=True):
                is_h = value.name == "h" or (value.producer and value.producer.op.name == "Reshape")
                copy[...] = x * factor if is_h and x.dtype == np.float32 else x
            kernel()

        return run

    monkeypatch.setattr(Engine, "bind", bind)
    assert_same(graphcert_ref.compile(proto, request).run({}), expected, rtol=1e-4)


def test_an_op_with_no_gradient_is_named():
    with pytest.raises(Unsupported, match=r"node 'y' \(Det\) .* no gradient"):
        gradient("y = Det(x)", np.eye(2))


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("Gather(x, i)", "2"),
        ("GatherElements<axis=1>(x, i)", "2,1"),
        ("GatherND(x, i)", "1,2"),
        ("ScatterElements(x, i, x)", "3,3"),
        ("SoftmaxCrossEntropyLoss(x, i)", "3"),
        ("NegativeLogLikelihoodLoss(x, i)", "3"),
    ],
)
@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_bad_input(node, shape, index):
    proto = model(f"g (int64[{shape}] i) => (float y) {{ y = {node} }}", x=floats(3, 3))
    indices = np.zeros([int(n) for n in shape.split(",")], np.int64)
    indices.flat[-1] = index
    with pytest.raises(BadInput, match=f"'y'.* {index} is out of range"):
        graphcert_ref.compile(proto).run({"i": indices})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = MatMul(x, v)", "cannot multiply"),
        ("y = Reshape(x, i)", "cannot reshape"),
        ("y = Softmax<axis=4>(x)", "axis 4 is out of range"),
        ("y = Conv<strides=[0]>(x, x)", "strides"),
        ("y = Conv<group=2>(x, x)", "channels"),
        ('y = Conv<auto_pad="SAME">(x, x)', "auto_pad"),
        ("y = MaxPool<kernel_shape=[9]>(x)", "larger than"),
        ("y = Pad(x, i)", "need 6 pads"),
        ('y = Einsum<equation="ij->i">(x)', "does not describe"),
        ("y = Concat<axis=0>(x, v)", "cannot join"),
        ("y = LSTM(x, x, x)", "input 1 must be"),
        ("y = BatchNormalization(x, v, v, v, v)", "do not suit"),
    ],
)
def test_an_invalid_node_is_named(body, message):
    with pytest.raises(BadInput, match=f"'y'.*{message}"):
        result(body, x=floats(2, 3, 4), v=floats(5), i=[7, 2])


def test_erf_is_accurate():
    x = np.concatenate([np.linspace(-6, 6, 10_001), [1e-30, np.inf, np.nan]]).astype(np.float32)
    np.testing.assert_allclose(result("y = Erf(x)", x=x), special.erf(np.float64(x)), rtol=5e-7)


def test_activations_survive_extremes():
    x = np.float32([-1e4, -20, 1e4])
    np.testing.assert_allclose(result("y = Softplus(x)", x=x), [0, np.exp(-20), 1e4], rtol=1e-6)
    np.testing.assert_allclose(result("y = Sigmoid(x)", x=x), [0, np.exp(-20), 1], rtol=1e-6)
    assert result("y = Softmax(x)", x=x).tolist() == [0, 0, 1]
    assert result("y = LogSoftmax(x)", x=np.float32([0, -20]))[0] == pytest.approx(
        -np.exp(-20), rel=1e-5, abs=0
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_long_sums_down_columns_stay_accurate(dtype):
    x = np.full((200_000, 2), 0.1, dtype)
    np.testing.assert_allclose(result("y = ReduceMean(x, i)", x=x, i=[0]), x[:1], rtol=1e-6)


def test_integer_arithmetic_truncates():
    a, b = np.int32([-7, 7, 2, -1]), np.int32([2, -2, -1, -3])
    assert result("y = Div(a, b)", a=a, b=b).tolist() == [-3, -3, -2, 0]
    assert result("y = Pow(a, b)", a=a, b=b).tolist() == [49, 0, 0, -1]
    assert result("y = ReduceMean(b)", b=b[:3]).tolist() == [0]


def test_neg_between_strided_views():
    """`np.negative` gets this wrong in numpy 2.4."""
    x = floats(16, 4)
    expected = -x[:, 1]
    neg = graphcert_ref.ops.registry.classes()["Neg"]()
    neg.bind([x[:, 1]], [x[:, 2]], np.empty(0, np.uint8))()
    np.testing.assert_array_equal(x[:, 2], expected)


def dropout_program(**fields):
    text = """g (float[300,200] x) => (float y, bool mask, float other) {
        y, mask = Dropout(x, ratio, on)  other = Dropout(x, ratio, on)  loss = ReduceSum(y) }"""
    anchors = ["y", "mask", "other", gradient_of("x")]
    request = Request(loss="loss", anchors=anchors, **fields)
    return graphcert_ref.compile(model(text, ratio=np.float32(0.25), on=True), request)


ONES = {"x": np.ones((300, 200), np.float32)}


def test_dropout_has_one_mask_for_each_node_step_and_seed():
    program = dropout_program()
    first, second, reseeded = (
        program.run(ONES),
        program.run(ONES),
        dropout_program(seed=1).run(ONES),
    )
    np.testing.assert_allclose(first["y"], first["mask"] / 0.75, rtol=1e-6)
    np.testing.assert_array_equal(first[gradient_of("x")], first["y"])
    assert first["mask"].mean() == pytest.approx(0.75, abs=0.01)
    for other in (first["other"] > 0, second["mask"], reseeded["mask"], np.roll(first["mask"], 1)):
        assert (other & first["mask"]).mean() == pytest.approx(0.75**2, abs=0.01)


def test_exported_dropout_draws_the_same_masks():
    program = dropout_program(seed=2**63 + 5)
    step, state = program.export(), program.state()
    found, expected = on_onnxruntime(step, ONES | state), program.run(ONES)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array)


def test_random_numbers_have_their_distributions():
    normal = result("y = RandomNormal<shape=[40000], mean=1.0, scale=2.0>()")
    assert (normal.mean(), normal.std()) == pytest.approx((1, 2), abs=0.04)
    uniform = result("y = RandomUniform<shape=[40000], low=-1.0>()")
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((-1, 0, 1), abs=0.02)
    chances = np.float32([[0.2, 0.5, 0.3]])
    picks = result("y = Multinomial<sample_size=40000>(x)", x=np.log(chances))
    assert np.bincount(picks[0]) / picks.size == pytest.approx(chances[0], abs=0.02)


@pytest.mark.skipif(not onnx.__version__.startswith("1.24."), reason="the table is of onnx 1.24")
def test_the_table_of_operators_is_fresh():
    assert PAGE.read_text(encoding="utf-8") == fresh_page(), "run tests/support/operator_table.py"


def test_gemm_with_a_beta_of_zero_ignores_its_bias_but_still_depends_on_it():
    body, a = "y = Gemm<beta=0.0>(a, a, x)", np.eye(2, dtype=np.float32)
    np.testing.assert_array_equal(result(body, a=a, x=np.float32([np.nan, 1])), a)
    proto = one_graph(f"{body} loss = ReduceSum(y)", a=a, x=np.float32([2, 4]))
    program = graphcert_ref.compile(proto, Request(loss="loss", optimizer=SGD(1, weight_decay=0.5)))
    program.run({})
    assert program.weights()["x"].tolist() == [1, 2]
