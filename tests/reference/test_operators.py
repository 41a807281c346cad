"""Each operator's kernel against onnxruntime, its gradient against differences, and its export."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_text import on_onnxruntime
from operator_samples import SAMPLES

import graphcert_ref
from graphcert import Request
from graphcert.interface import gradient_of
from graphcert_ref.kernels import blocks, convolution
from graphcert_ref.ops import convolution as convolution_ops

samples = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.op_type)


def assert_close(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name, want in expected.items():
        assert found[name].shape == want.shape, name
        got, want = found[name].astype(np.float64), want.astype(np.float64)
        scale = max(abs(want).max(initial=0), 1)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=name)


def with_loss(sample, dtype):
    """A model whose loss is a random weighting of the results, and a request for every gradient."""
    model, feeds = sample.model(dtype)
    results = graphcert_ref.compile(model).run(feeds)
    if sample.op_type == "BatchNormalization":
        results = {"y0": results["y0"]}
    graph, rng, terms = model.graph, np.random.default_rng(1), []
    for name, y in results.items():
        if y.dtype == dtype:
            shares = np.asarray(rng.normal(size=y.shape), dtype)
            graph.initializer.append(numpy_helper.from_array(shares, f"{name}.shares"))
            graph.node.append(helper.make_node("Mul", [name, f"{name}.shares"], [f"{name}.terms"]))
            graph.node.append(
                helper.make_node("ReduceSum", [f"{name}.terms"], [f"{name}.sum"], keepdims=0)
            )
            terms.append(f"{name}.sum")
    graph.node.append(helper.make_node("Sum", terms, ["loss"]))
    return model, feeds, Request(loss="loss", anchors=[*results, *map(gradient_of, feeds)])


@samples
def test_kernel_matches_onnxruntime(sample):
    model, feeds = sample.model(np.float32)
    found, expected = graphcert_ref.compile(model).run(feeds), on_onnxruntime(model, feeds)
    assert [y.dtype for y in found.values()] == [y.dtype for y in expected.values()]
    assert_close(found, expected, 1e-5)


@samples
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 4e-3), (ml_dtypes.bfloat16, 3e-2)])
def test_half_precision_is_close_to_single(sample, dtype, tolerance):
    model, feeds, request = with_loss(sample, dtype)
    found = graphcert_ref.compile(model, request, verify=True).run(feeds)
    assert all(found[gradient_of(name)].dtype == dtype for name in feeds)
    single, _ = sample.model(np.float32)
    expected = graphcert_ref.compile(single).run(
        {k: x.astype(np.float32) for k, x in feeds.items()}
    )
    assert_close({"y0": found["y0"]}, {"y0": expected["y0"]}, tolerance)


@samples
def test_gradient_matches_central_differences(sample):
    model, feeds, request = with_loss(sample, np.float64)
    grads = graphcert_ref.compile(model, request, verify=True).run(feeds)
    forward = graphcert_ref.compile(model, Request(anchors=["loss"]))
    rng, step = np.random.default_rng(2), 1e-6
    for name, x in feeds.items():
        direction = rng.normal(size=x.shape)
        above, below = (
            forward.run(feeds | {name: np.asarray(x + sign * step * direction)})["loss"]
            for sign in (1, -1)
        )
        slope = (grads[gradient_of(name)] * direction).sum()
        assert slope == pytest.approx((above - below) / (2 * step), rel=1e-5, abs=1e-6), name


@samples
def test_export_gives_the_same_on_onnxruntime(sample):
    model, feeds, request = with_loss(sample, np.float32)
    program = graphcert_ref.compile(model, request)
    step, state = program.export(), program.state()
    onnx.checker.check_model(step, full_check=True)
    expected, found = program.run(feeds), on_onnxruntime(step, feeds | state)
    assert_close({name: found[name] for name in expected}, expected, 2e-5)


@samples
def test_small_blocks_and_strided_operands_change_nothing(sample, monkeypatch):
    model, feeds, request = with_loss(sample, np.float64)
    expected = graphcert_ref.compile(model, request.replace(inplace=False)).run(feeds)
    monkeypatch.setattr(blocks.blocks, "__defaults__", ((), 3))
    monkeypatch.setattr(convolution, "BLOCK_BYTES", 1)
    monkeypatch.setattr(convolution, "MIN_COLUMNS", 7)
    monkeypatch.setattr(convolution_ops, "_algorithm", convolution.Convolution)
    for info in model.graph.input:
        # Fed transposed, so that the kernel reads a view.
        model.graph.node.insert(0, helper.make_node("Transpose", [f"{info.name}.T"], [info.name]))
        info.name += ".T"
        info.type.tensor_type.shape.dim.reverse()
    turned = {f"{name}.T": x.T.copy() for name, x in feeds.items()}
    assert_close(graphcert_ref.compile(model, request).run(turned), expected, 1e-9)
