"""Attaching a loss, choosing the weights, and getting the trained model back."""

import numpy as np
import onnx
import pytest
from onnx_text import floats, model, on_onnxruntime
from scipy import special

import graphcert_ref
from graphcert import SGD, Adam, Request
from graphcert.interface import BadInput, Unsupported
from graphcert_ref.training import Trainer, attach_loss, with_weights


def linear(shape="N,4", opset=18):
    text = f"g (float[{shape}] x) => (float[{shape}] y) {{ h = MatMul(x, w)  y = Add(h, b) }}"
    return model(text, opset, w=floats(4, 4), b=floats(4))


def loss_of(proto, x, target):
    onnx.checker.check_model(proto, full_check=True)
    feeds = {"x": x, "target": target}
    ours, theirs = graphcert_ref.compile(proto).run(feeds), on_onnxruntime(proto, feeds)
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-5)
    return theirs["y"], theirs["loss"]


@pytest.mark.parametrize("opset", [9, 11, 18])
@pytest.mark.parametrize(("shape", "axis"), [((5, 4), 1), ((2, 3, 4), 2), ((2, 4, 3, 4), 1)])
def test_cross_entropy(shape, axis, opset):
    proto = attach_loss(linear(",".join(map(str, shape)), opset), "cross_entropy")
    labels = np.random.default_rng(0).integers(4, size=np.delete(shape, axis))
    labels.flat[0] = -100
    y, loss = loss_of(proto, floats(*shape), labels)
    picked = np.take_along_axis(
        special.log_softmax(y, axis), np.expand_dims(labels.clip(0), axis), axis
    )
    assert loss == pytest.approx(-picked.ravel()[1:].mean(), rel=1e-5)


@pytest.mark.parametrize(("kind", "measure"), [("mse", np.square), ("l1", np.abs)])
def test_regression_losses(kind, measure):
    target = floats(5, 4, seed=1)
    y, loss = loss_of(attach_loss(linear(), kind), floats(5, 4), target)
    assert loss == pytest.approx(measure(y - target).mean(), rel=1e-5)


def test_the_trained_model_runs_elsewhere_and_the_original_is_untouched():
    original, x = linear(opset=11), floats(32, 4)
    before, trainer = original.SerializeToString(), Trainer(original, "mse", Adam(lr=0.1))
    losses = [trainer.step({"x": x}, np.float64(2 * x + 1)) for _ in range(200)]
    trained = trainer.model()
    assert losses[-1] < 1e-4 < losses[0] and original.SerializeToString() == before
    assert (trained.graph.node, trained.opset_import) == (
        original.graph.node,
        original.opset_import,
    )
    np.testing.assert_allclose(on_onnxruntime(trained, {"x": x})["y"], 2 * x + 1, atol=0.02)
    assert with_weights(original, trainer.program.weights()) == trained


def mixed_bag():
    text = """g (float[2,4,4] x) => (float[2,4,4] y) {
        a = BatchNormalization(x, ones, zeros, zeros, ones)
        alias = Identity(layer_w)
        b = MatMul(a, layer_w)
        c = MatMul(b, alias)
        d = Add(c, mask)
        e = Softmax(d)
        f = Mul(e, keep)
        h = Mul(f, half)
        i = Resize(h, , scales)
        j = MatMul(i, eye)
        y = LayerNormalization(j, ones, zeros)
        aside = Add(y, unused) }"""
    stored = {
        "ones": np.ones(4),
        "zeros": np.zeros(4),
        "layer_w": floats(4, 4),
        "mask": np.triu(np.full((4, 4), -1e9), 1),
        "keep": np.tri(4),
        "half": 0.5,
        "scales": np.ones(3),
        "eye": np.eye(4),
        "unused": floats(4),
    }
    return model(text, **{name: np.float32(value) for name, value in stored.items()})


def test_the_default_leaves_out_what_is_no_parameter_and_separates_what_was_shared():
    trainer, x = Trainer(mixed_bag(), "mse", SGD(lr=0.1)), {"x": floats(2, 4, 4)}
    expected = {"ones", "ones.2", "zeros", "zeros.2", "layer_w", "alias", "eye"}
    assert set(trainer.trainable) == expected
    for line in [
        "mask [4, 4]: keep (a mask)",
        "keep [4, 4]: keep (a mask)",
        "ones.1 [4]: keep (a running statistic)",
        "half []: keep (a scalar)",
        "scales [3]: keep (no gradient reaches it)",
        "unused [4]: keep (no gradient reaches it)",
    ]:
        assert line in str(trainer)
    np.testing.assert_array_equal(
        on_onnxruntime(trainer.model(), x)["y"], on_onnxruntime(mixed_bag(), x)["y"]
    )
    trainer.step(x, floats(2, 4, 4, seed=1))
    weights = trainer.program.weights()
    assert not np.array_equal(weights["layer_w"], weights["alias"])
    assert not np.array_equal(weights["ones"], weights["ones.2"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"freeze": ["ones*", "zeros*"]}, {"layer_w", "alias", "eye"}),
        ({"trainable": ["layer_*", "mask"]}, {"layer_w", "mask"}),
        ({"trainable": ["ones*"], "freeze": ["ones"]}, {"ones.2"}),
    ],
)
def test_globs_select_and_freeze(options, expected):
    assert set(Trainer(mixed_bag(), "l1", SGD(lr=0.1), **options).trainable) == expected


@pytest.mark.parametrize(("producer", "count"), [("pytorch", 7), ("by hand", 2)])
def test_compile_separates_parameters_only_for_an_exporter(producer, count):
    proto = mixed_bag()
    proto.producer_name = producer
    proto.graph.node.append(onnx.helper.make_node("ReduceSum", ["y"], ["loss"]))
    program = graphcert_ref.compile(proto, Request(loss="loss", optimizer=SGD(lr=0.1)))
    assert len(program.trainable) == count


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        ("cross-entropy", {}, "did you mean 'cross_entropy'"),
        ("mse", {"output": "yy"}, "unknown output"),
        ("mse", {"frozen": ["w"]}, "did you mean 'freeze'"),
        ("mse", {"freeze": ["v*"]}, "unknown initializer"),
        ("mse", {"freeze": ["*"]}, "nothing to train"),
        ("cross_entropy", {"class_axis": 2}, "no class axis"),
    ],
)
def test_bad_arguments(loss, options, message):
    with pytest.raises(BadInput, match=message):
        Trainer(linear(), loss, SGD(lr=0.1), **options)


@pytest.mark.parametrize(
    ("loss", "target"),
    [("mse", floats(1, 4)), ("cross_entropy", floats(3)), ("cross_entropy", [0, 1, 4])],
)
def test_a_bad_target_changes_no_weight(loss, target):
    trainer = Trainer(linear(), loss, SGD(lr=0.1))
    with pytest.raises(BadInput):
        trainer.step({"x": floats(3, 4)}, target)
    np.testing.assert_array_equal(trainer.program.weights()["w"], floats(4, 4))


@pytest.mark.parametrize(
    ("loss", "output", "target"),
    [
        ("mse", (2, 3, 4), (3, 2, 4)),
        ("l1", (2, 3, 4), (2, 1, 4)),
        ("mse", (2, 1, 4), (2, 3, 4)),
        ("mse", (3, 1, 4), (1, 3, 4)),
        ("cross_entropy", (2, 3, 4), (3, 2)),
        ("cross_entropy", (2, 3, 4), (2, 1)),
        ("cross_entropy", (2, 1, 4), (2, 3)),
        ("cross_entropy", (3, 1, 4), (1, 3)),
    ],
)
def test_a_target_of_another_shape_is_refused_where_sizes_are_symbolic(loss, output, target):
    trainer = Trainer(linear("N,T,4"), loss, SGD(lr=0.1))
    with pytest.raises(BadInput):
        trainer.step({"x": floats(*output)}, np.zeros(target, int))


@pytest.mark.parametrize("opset", [11, 18])
def test_cross_entropy_of_probabilities_takes_no_second_softmax(opset):
    text = "g (float[3,4] x) => (float[3,4] y) { h = MatMul(x, w) p = Softmax(h) y = Identity(p) }"
    proto = attach_loss(model(text, opset, w=floats(4, 4)), "cross_entropy")
    y, loss = loss_of(proto, floats(3, 4), np.arange(3))
    assert loss == pytest.approx(-np.log(y.diagonal()).mean(), rel=1e-5)


def test_the_node_whose_shape_depends_on_data_is_named():
    text = """g (float[3,4] x, bool[3] keep) => (float[N,4] y) {
        h = MatMul(x, w) some = Compress<axis = 0>(h, keep) y = Relu(some) }"""
    with pytest.raises(Unsupported, match=r"node 'some' \(Compress\) .* no gradient"):
        Trainer(model(text, w=floats(4, 4)), "mse", SGD(lr=0.1)).step(
            {"x": floats(3, 4), "keep": np.ones(3, bool)}, floats(3, 4)
        )


def test_external_weights_of_opset_7_train_and_come_back_in_that_opset(tmp_path):
    proto = linear(opset=7)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    trainer, feeds = Trainer(tmp_path / "m.onnx", "mse", SGD(lr=0.1)), {"x": floats(3, 4)}
    first, trained = trainer.step(feeds, np.zeros((3, 4))), trainer.model()
    second = np.square(on_onnxruntime(trained, feeds)["y"]).mean()
    assert trained.opset_import[0].version == 7
    assert first > second == pytest.approx(trainer.step(feeds, np.zeros((3, 4))))


def test_a_norm_that_is_written_out_on_running_statistics_stays_frozen():
    text = """g (float[3,4] x) => (float[3,4] y) { h = MatMul(x, w)
        c = Sub(h, "n.running_mean") s = Sqrt("n.running_var") d = Div(c, s)
        e = Mul(d, "n.weight") y = Add(e, "n.bias") }"""
    names = ("weight", "bias", "running_mean", "running_var")
    proto = model(text, w=floats(4, 4), **{f"n.{name}": floats(4) + 2 for name in names})
    proto.producer_name = "pytorch"
    assert Trainer(proto, "mse", SGD(lr=0.1)).trainable == ["w"]
