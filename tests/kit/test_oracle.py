"""The oracle against values worked out by hand, and against faults that it must notice."""

from dataclasses import replace

import numpy as np
import pytest

from graphcert import SGD, Adam, AdamW, Unsupported, gradient_of, oracle
from graphcert.cases.builder import CaseBuilder
from graphcert.cases.case import Expected
from graphcert.cases.data import uniform
from graphcert.oracle import real
from graphcert.oracle.difference import difference


def answers_of(g, **options):
    result = oracle.answers(g.case("test/oracle/plain"), cache=False, **options)
    assert not result.disputed
    return result.answers


def accepts(expected, value):
    return difference(expected, np.asarray(value, expected.value.dtype)) is None


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_cancellation_is_allowed_the_error_of_the_true_dtype(dtype):
    g = CaseBuilder()
    x, y = g.input("x", dtype, [4096]), g.input("y", dtype, [4096], uniform(50, 100))
    g.output(g.Sub(g.Add(x, y), y, out="z"))
    feeds = g.case("a/b/c").runs[0].feeds
    expected = answers_of(g)[0].anchors["z"]
    assert accepts(expected, (feeds["x"] + feeds["y"]) - feeds["y"])
    assert accepts(expected, feeds["x"])
    assert not accepts(expected, feeds["x"] + feeds["y"])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_only_in_a_half_type_may_two_readers_see_one_value_rounded_and_unrounded(dtype):
    g = CaseBuilder()
    product = g.Mul(g.input("x", dtype, [64]), g.input("y", dtype, [64]))
    g.output(g.Sub(g.Identity(product), product, out="z"))
    x, y = g.case("a/b/c").runs[0].feeds.values()
    expected = answers_of(g)[0].anchors["z"]
    assert accepts(expected, x.astype(float) * y - x * y) == (dtype == "float16")
    assert not accepts(expected, x * y / 50)


def test_a_long_sum_may_be_taken_in_any_order_but_may_not_lose_a_term():
    g = CaseBuilder()
    g.output(g.ReduceSum(g.input("x", "float32", [8, 4096], uniform(1, 2)), [1], out="y"))
    x = g.case("a/b/c").runs[0].feeds["x"]
    expected = answers_of(g)[0].anchors["y"]
    assert accepts(expected, np.cumsum(x, axis=1)[:, -1:])
    assert not accepts(expected, x[:, 1:].sum(1, keepdims=True))


def test_moved_values_are_exact():
    g = CaseBuilder()
    g.output(g.Transpose(g.input("x", "float32", [2, 3]), out="y"))
    expected = answers_of(g)[0].anchors["y"]
    assert not accepts(expected, np.nextafter(expected.value, 9))


def test_a_comparison_on_the_boundary_is_not_judged_but_its_neighbours_are():
    g = CaseBuilder()
    x = g.input("x", "float32", [2], [0.3, 5.0])
    g.output(g.Greater(g.Mul(g.Div(x, 0.7), 0.7), g.const([0.3, 1.0], "float32"), out="y"))
    expected = answers_of(g)[0].anchors["y"]
    assert accepts(expected, [True, True])
    assert accepts(expected, [False, True])
    assert not accepts(expected, [False, False])


def test_a_gradient_one_percent_too_large_fails_even_beside_large_weights():
    g = CaseBuilder()
    shapes = {"A": [20, 8, 16], "B": [20, 16, 24], "C": [20, 24, 32]}
    a, b, c = (g.weight(name, "float32", shape, uniform(-4, 4)) for name, shape in shapes.items())
    g.train(g.L1(g.MatMul(g.MatMul(a, b), c)))
    a, b, c = (g.array(name, "float32", shape, uniform(-4, 4)) for name, shape in shapes.items())
    change = -0.01 * a.mT @ (0.1 * np.sign(a @ b @ c) / 5120 @ c.mT)
    expected = answers_of(g)[0].weights["B"]
    assert accepts(expected, b + change)
    assert not accepts(expected, b + 1.01 * change)


@pytest.mark.parametrize(
    ("optimizer", "after_three_steps"),
    [
        (SGD(lr=0.25, momentum=1), 100 - 0.25 * (1 + 2 + 3)),
        (SGD(lr=0.25, momentum=1, nesterov=True), 100 - 0.25 * (2 + 3 + 4)),
        (SGD(lr=1, momentum=0.5, dampening=0.5, loss_scale=8), 97),
        (SGD(lr=0.5, weight_decay=1), ((49.5 / 2 - 0.5) / 2) - 0.5),
        (Adam(lr=0.5), 98.5),
        (AdamW(lr=0.5, weight_decay=1), ((49.5 / 2 - 0.5) / 2) - 0.5),
    ],
)
def test_optimizers_on_a_constant_gradient(optimizer, after_three_steps):
    g = CaseBuilder()
    g.train(g.Abs(g.weight("w", "float32", [], 100)), optimizer)
    for _ in range(3):
        g.run()
    expected = answers_of(g)[2].weights["w"]
    assert accepts(expected, after_three_steps)
    assert not accepts(expected, after_three_steps + 0.005)


def test_batches_accumulation_and_anchor_returns():
    g = CaseBuilder()
    x = g.input("x", "float32", [], [[1, 2], [3, 4]])
    g.train(g.Mul(x, g.weight("w", "float32", [], 10), out="y"), SGD(lr=1))
    g.anchor("y", "w", gradient_of("w"), "x")
    g.ask(batches_per_step=2, accumulation=2, returns={gradient_of("w"): "sum", "x": 2})
    values = {name: e.value.tolist() for name, e in answers_of(g)[0].anchors.items()}
    assert values == {"y": [[10, 20], [21, 28]], "w": [[7, 7], [0, 0]], "grad:w": 10, "x": [[3, 4]]}


def test_repeated_indices_add_their_gradients():
    g = CaseBuilder()
    g.train(g.ReduceSum(g.Gather(g.weight("w", "float32", [3]), [2, 0, 2]), keepdims=0))
    g.anchor(gradient_of("w"))
    assert answers_of(g)[0].anchors["grad:w"].value.tolist() == [1, 0, 2]


def test_a_wrong_slope_in_the_oracle_is_caught_by_differences_of_the_whole_model(monkeypatch):
    def exp(x):
        return x.derive(np.exp(x.data), x.times_slope(lambda: 1.01 * np.exp(x.data)))

    monkeypatch.setattr(real.Real, "exp", exp)
    g = CaseBuilder()
    g.train(g.L1(g.LogSoftmax(g.weight("w", "float32", [2, 5])), 10))
    assert "slopes" in oracle.answers(g.case("a/b/c"), cache=False).disputed


def test_a_disagreement_with_onnxruntime_is_disputed_until_the_case_settles_it():
    g = CaseBuilder()
    g.opset = 19
    x = g.input("x", "float32", [1, 1, 6])
    g.output(g.AveragePool(x, kernel_shape=[2], dilations=[3], auto_pad="SAME_UPPER"))
    case = g.case("a/b/c")
    assert "onnxruntime" in oracle.answers(case, cache=False).disputed
    assert not oracle.answers(replace(case, settled="SAME keeps the size"), cache=False).disputed


def test_dropout_needs_its_mask():
    g = CaseBuilder()
    g.output(g.Dropout(g.input("x", "float32", [2], [1, 2]), 0.5, True, out="y"))
    with pytest.raises(Unsupported):
        answers_of(g)
    answer = answers_of(g, masks=[{"y": np.array([False, True])}])[0]
    assert answer.anchors["y"].value.tolist() == [0, 4]


def test_a_damaged_or_unwritable_cache_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCERT_CACHE", str(tmp_path))
    g = CaseBuilder()
    g.output(g.Neg(g.input("x", "bfloat16", [2], [1, 2]), out="y"))

    def value():
        return oracle.answers(g.case("a/b/c")).answers[0].anchors["y"].value.tolist()

    assert value() == value() == [-1, -2]
    (entry,) = (path for path in tmp_path.rglob("*") if path.is_file())
    entry.write_bytes(entry.read_bytes().replace(b"\x80\xbf", b"\x80\x3f"))
    assert value() == [-1, -2]
    monkeypatch.setenv("GRAPHCERT_CACHE", str(entry))
    assert value() == [-1, -2]


def test_a_default_may_be_read_as_float32_or_as_printed():
    g = CaseBuilder()
    g.output(g.LeakyRelu(g.input("x", "float64", [1], -1.0), out="y"))
    expected = answers_of(g)[0].anchors["y"]
    assert accepts(expected, [-0.01]) and accepts(expected, [-np.float32(0.01)])
    assert not accepts(expected, [-0.0100001])


def test_a_difference_gives_the_true_distance_or_none():
    assert "off by 1;" in difference(Expected(np.int64(2**60)), np.int64(2**60 + 1)).seen
    assert "off by" not in difference(Expected(np.float32(1)), np.float32("nan")).seen


def test_a_gradient_that_it_would_get_wrong_is_unsupported():
    g = CaseBuilder()
    image, grid = g.input("x", "float32", [1, 1, 3, 3]), g.input("at", "float32", [1, 1, 1, 2], 0.3)
    g.train(g.ReduceSum(g.GridSample(image, grid), keepdims=0))
    g.anchor(gradient_of(grid))
    with pytest.raises(Unsupported, match="grid"):
        answers_of(g)


def test_dequantising_may_start_from_the_lowest_level_but_not_miss_a_level():
    g = CaseBuilder()
    q, scale = np.arange(-128, 128), np.float32(0.037)
    g.output(g.DequantizeLinear(g.input("q", "int8", [256], q), scale, out="y"))
    expected = answers_of(g)[0].anchors["y"]
    assert accepts(expected, np.float32(q + 128) * scale - 128 * scale)
    assert not accepts(expected, np.float32(q + 0.01) * scale)
