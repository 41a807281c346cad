"""Five small networks. Each adds its nodes and weights, and returns class scores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.cases.data import integers, positive, uniform
from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import Sketch, loop_body

BATCH, LENGTH, WIDTH, CLASSES = 2, 3, 4, 5
SMALL = uniform(-0.6, 0.6)


def _weight(s: Sketch, *shape: int, values: Any = SMALL) -> Ref:
    return s.g.weight(s.g.shared.fresh("weight"), s.dtype, shape, values)


def _dense(s: Sketch, x: Ref, width: int = WIDTH) -> Any:
    return s.Add(s.MatMul(x, _weight(s, x.shape[-1], width)), _weight(s, width))


def _conv(s: Sketch, x: Ref, channels: int, **attributes: Any) -> Any:
    return s.Conv(x, _weight(s, channels, x.shape[1], 3, 3), pads=[1] * 4, **attributes)


def _gain_and_bias(s: Sketch, size: int) -> tuple[Ref, Ref]:
    return _weight(s, size, values=uniform(0.75, 1.25)), _weight(s, size)


def residual_cnn(s: Sketch, training: bool) -> Any:
    def conv_norm(x: Ref) -> Any:
        operands = _conv(s, x, 2), *_gain_and_bias(s, 2), s.w(2), s.w(2, values=positive)
        if training:
            return s.BatchNormalization(*operands, training_mode=1, out=3)[0]
        return s.BatchNormalization(*operands)

    x = s.fed(BATCH, 2, 4, 4)
    for _ in range(2):
        x = s.Relu(s.Add(conv_norm(s.Relu(conv_norm(x))), x))
    pooled = s.Flatten(s.GlobalAveragePool(x))
    return s.Gemm(pooled, _weight(s, CLASSES, 2), _weight(s, CLASSES), transB=1)


def _norm(s: Sketch, x: Ref) -> Any:
    return s.LayerNormalization(x, *_gain_and_bias(s, WIDTH), epsilon=0.01)


def _attend(s: Sketch, x: Ref, causal: bool) -> Any:
    packed = s.Reshape(_dense(s, x, 3 * WIDTH), [BATCH, LENGTH, 6, WIDTH // 2])
    q, k, v = s.Split(s.Transpose(packed, perm=[0, 2, 1, 3]), axis=1, num_outputs=3, out=3)
    scores = s.Mul(s.MatMul(q, s.Transpose(k, perm=[0, 1, 3, 2])), 0.7)
    if causal:
        scores = s.Where(np.tri(LENGTH, dtype=bool), scores, -1e4)
    mixed = s.Transpose(s.MatMul(s.Softmax(scores), v), perm=[0, 2, 1, 3])
    return s.Reshape(mixed, x.shape)


def encoder(s: Sketch, training: bool) -> Any:
    x = s.fed(BATCH, LENGTH, WIDTH)
    for _ in range(2):
        x = _norm(s, s.Add(x, _attend(s, x, causal=False)))
        x = _norm(s, s.Add(x, _dense(s, s.Gelu(_dense(s, x, 2 * WIDTH)))))
    return _dense(s, s.ReduceMean(x, [1], keepdims=0), CLASSES)


def decoder(s: Sketch, training: bool) -> Any:
    table = _weight(s, CLASSES, WIDTH, values=None)
    tokens = s.fed(BATCH, LENGTH, dtype="int64", values=integers(0, CLASSES))
    x = s.Add(s.Gather(table, tokens), _weight(s, LENGTH, WIDTH))
    for _ in range(2):
        x = s.Add(x, _attend(s, _norm(s, x), causal=True))
        gate = _dense(s, _norm(s, x))
        x = s.Add(x, s.Mul(gate, s.Sigmoid(gate)))
    return s.MatMul(s.Gather(x, np.int64(-1), axis=1), s.Transpose(table))


def unet(s: Sketch, training: bool) -> Any:
    def block(x: Ref) -> Any:
        return s.LeakyRelu(
            s.InstanceNormalization(_conv(s, x, 2), *_gain_and_bias(s, 2), epsilon=0.01), alpha=0.2
        )

    top = block(s.fed(BATCH, 1, 8, 4))
    middle = block(s.MaxPool(top, kernel_shape=[2, 2], strides=[2, 2]))
    bottom = s.Tanh(_conv(s, middle, 2, strides=[2, 2]))
    x = s.ConvTranspose(bottom, _weight(s, 2, 2, 2, 2), strides=[2, 2])
    x = s.Resize(block(s.Concat(x, middle, axis=1)), None, [1.0, 1.0, 2.0, 2.0])
    return s.ReduceMean(_conv(s, s.Concat(top, x, axis=1), CLASSES), [2, 3], keepdims=0)


def recurrent(s: Sketch, training: bool) -> Any:
    inputs = _dense(s, s.fed(LENGTH, BATCH, WIDTH))
    start, mix = _weight(s, BATCH, WIDTH), _weight(s, 2 * WIDTH, 2 * WIDTH)
    body, trip, going, state = loop_body(s.g, start)
    joined = body.MatMul(body.Concat(state, body.Gather(inputs, trip), axis=1), mix)
    gate, update = body.Split(joined, axis=1, num_outputs=2, out=2)
    change = body.Mul(body.Sigmoid(gate), body.Sub(body.Tanh(update), state))
    body.output(body.Identity(going), body.Add(state, change))
    last = s.Loop(np.int64(LENGTH), True, start, body=body)
    return _dense(s, s.Tanh(_dense(s, _norm(s, last))), CLASSES)


NETWORKS: dict[str, Callable[[Sketch, bool], Any]] = {
    network.__name__: network for network in (residual_cnn, encoder, decoder, unet, recurrent)
}
