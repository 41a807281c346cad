"""The evidence, in plain float64, against the node tests whose answers the reference misses."""

import numpy as np
import onnx
import pytest

from graphcert.suite.onnx.store import decode_value, node_test


def stated(name):
    """The operands in float64, ONNX's answer, and whether its tolerance accepts another."""
    test = node_test(name)
    (answer,) = map(decode_value, test.outputs)

    def accepts(other):
        return np.isclose(other.astype(float), answer.astype(float), test.rtol, test.atol)

    return [decode_value(x).astype(float) for x in test.inputs], answer, accepts


@pytest.mark.parametrize("name", ["attention_4d_causal_fp16", "attention_4d_causal_fp16_expanded"])
def test_a_half_precision_value_nearer_the_truth_is_rejected(name):
    (q, k, v), answer, accepts = stated(name)
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = np.exp(scores) * np.tri(*scores.shape[-2:])
    true = weights / weights.sum(-1, keepdims=True) @ v
    nearest = true.astype(np.float16)
    assert accepts(nearest).all()
    # The true value lies between two float16 numbers. This is the other one.
    other = np.nextafter(nearest, np.where(nearest < true, np.inf, -np.inf).astype(np.float16))
    assert (~accepts(other) & (abs(other - true) < abs(answer - true))).any()


@pytest.mark.parametrize("name", ["dft_inverse", "dft_inverse_opset19"])
def test_the_true_inverse_transform_is_rejected(name):
    (x, *_), answer, accepts = stated(name)
    true = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=1)
    true = np.stack([true.real, true.imag], -1)
    rejected = ~accepts(true.astype(np.float32))
    assert rejected.any()
    assert abs(true[rejected]).max() < 1e-12
    assert abs(answer - true).max() < 1e-5


def test_the_average_counts_elements_that_are_neither_input_nor_pad():
    name = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    (x,), answer, accepts = stated(name)
    (node,) = onnx.ModelProto.FromString(node_test(name).model).graph.node
    assert "pads" not in [attribute.name for attribute in node.attribute]
    sums, counts = np.zeros((2, *answer.shape))
    for at in np.ndindex(answer.shape[2:]):
        window = x[0, 0][tuple(slice(3 * i, 3 * i + 9, 2) for i in at)]
        sums[0, 0][at], counts[0, 0][at] = window.sum(), window.size
    assert accepts(sums / 5**3).all()
    assert (accepts(sums / counts) == (counts == 5**3)).all()
    assert counts.min() < 5**3
