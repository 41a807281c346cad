"""Attention, embeddings and rotary positions, as exporters write them."""

from typing import Any

import numpy as np

from graphcert.cases.data import integers, uniform
from graphcert.cases.graph_builder import Ref
from graphcert.suite._sketch import END, Sketch
from graphcert.suite.rewrites.table import miss, pattern

HEADS = (2, 2, 4, 4)  # batch, heads, positions, width of a head
TO_HEADS = [0, 2, 1, 3]
MASK = [[1, 1, 1, 0], [1, 0, 1, 1]]
WORDS = integers(0, 5)


@pattern(
    HEADS,
    multiplied=miss(scale=("Mul", 0.5)),
    other_scale=miss(scale=("Div", 3.0)),
    unscaled=miss(scale="Identity"),
    scale_per_head=miss(scale=("Mul", [[[0.5]], [[0.25]]])),
    mask_before_scale=miss(order=-1),
    mask_multiplied=miss(masking="Mul"),
    mask_per_query=miss(mask=(4, 1)),
    mask_widens_batch=miss(shape=(1, 2, 4, 4), keys=(1, 2, 4, 4)),
    one_key_head=miss(keys=(2, 1, 4, 4)),
    more_keys=miss(keys=(2, 2, 5, 4), mask=(4, 5)),
    three_axes=miss(shape=(2, 4, 4), keys=(2, 4, 4), mask=(4, 4), perm=[0, 2, 1]),
    log_softmax=miss(weights="LogSoftmax"),
)
def scaled_attention(
    s: Sketch,
    x: Ref,
    scale: Any = ("Div", 2.0),
    order: int = 1,
    masking: str = "Add",
    mask: Any = (2, 1, 1, 4),
    keys: Any = HEADS,
    perm: Any = (0, 1, 3, 2),
    weights: str = "Softmax",
) -> Any:
    """Softmax(q kᵀ / sqrt(width) + mask) v is one attention operator."""
    scores = s.MatMul(x, s.Transpose(s.fed(*keys), perm=list(perm)))
    scores = s.chain(scores, *[scale, (masking, s.fed(*mask))][::order])
    return s.MatMul(s.op(weights, scores, axis=-1), s.fed(*keys))


@pattern(
    HEADS,
    sees_the_future=miss(visible=np.triu(np.ones((4, 4), bool))),
    one_ahead=miss(visible=np.tri(4, 4, 1, bool)),
    window=miss(visible=np.tri(4, 4, 0, bool) & ~np.tri(4, 4, -2, bool)),
    row_all_hidden=miss(visible=np.tri(4, 4, -1, bool)),
    mild_penalty=miss(hidden=-2.0),
    minus_infinity=miss(hidden=-np.inf),
    aligned_to_last_key=miss(shape=(2, 2, 2, 4), visible=np.tri(2, 4, 2, bool)),
)
def causal_attention(s: Sketch, x: Ref, visible: Any = None, hidden: float = -1e4) -> Any:
    """A constant triangular mask becomes a causal flag."""
    scores = s.Mul(s.MatMul(x, s.fed(*HEADS)), 0.5)
    masked = s.Where(np.tri(4, dtype=bool) if visible is None else visible, scores, hidden)
    return s.MatMul(s.Softmax(masked, axis=-1), s.fed(*HEADS))


@pattern(
    (2, 4, 4),
    miss(opset=13),
    mild_penalty=miss(penalty=-2.0),
    mask_of_twos=miss(mask=[[1, 1, 2, 0], [1, 0, 1, 1]], penalty=-2.0),
    other_scale=miss(scale=3.0),
    heads_interleaved=miss(merge=[0, 2, 3, 1]),
    opset17=miss(opset=17),
)
def encoder_attention(
    s: Sketch,
    x: Ref,
    penalty: float = -1e4,
    mask: Any = MASK,
    scale: float = 2**0.5,
    merge: Any = TO_HEADS,
) -> Any:
    """BERT's block, from the norm to the residual, is one operator with packed weights."""
    if s.g.opset >= 17:
        x = s.LayerNormalization(x, s.w(4), s.w(4))
    else:
        centred = s.Sub(x, s.ReduceMean(x, axes=[-1]))
        variance = s.ReduceMean(s.Pow(centred, 2.0), axes=[-1])
        x = s.chain(
            centred, ("Div", s.Sqrt(s.Add(variance, 1e-5))), ("Mul", s.w(4)), ("Add", s.w(4))
        )

    def project(value: Ref) -> Any:
        return s.Add(s.MatMul(value, s.w(4, 4, values=uniform(-0.5, 0.5))), s.w(4))

    q, k, v = (
        s.Transpose(s.Reshape(project(x), [0, 0, 2, 2]), perm=list(perm))
        for perm in (TO_HEADS, [0, 2, 3, 1], TO_HEADS)
    )
    seen = s.Unsqueeze(s.Unsqueeze(s.fed(2, 4, values=mask, dtype="int64"), axes=[1]), axes=[2])
    bias = s.Mul(s.Sub(1.0, s.cast(seen, x.dtype)), penalty)
    weights = s.Softmax(s.Add(s.Div(s.MatMul(q, k), scale), bias), axis=3)
    merged = s.Reshape(s.Transpose(s.MatMul(weights, v), perm=merge), [0, 0, 4])
    return s.Add(project(merged), x)


@pattern((1, 4, 3, 2), miss(opset=23), heads_tiled=miss(axis=1), causal=miss(is_causal=1))
def grouped_attention(s: Sketch, x: Ref, axis: int = 2, **attributes: Any) -> Any:
    """Key heads that are repeated in turn become grouped-query attention; tiled ones do not."""
    repeated, cached = [], []
    for _ in "kv":
        cached.append(s.Concat(s.fed(1, 2, 2, 2), s.fed(1, 2, 3, 2), axis=-2))
        grown = s.Expand(s.Unsqueeze(cached[-1], axes=[axis]), [1, 2, 2, 5, 2])
        repeated.append(s.Reshape(grown, [1, 4, 5, 2]))
    return s.Attention(x, *repeated, **attributes), *cached


@pattern(
    (1, 2, 3, 4),
    miss(opset=23),
    other_half_negated=miss(negated=0),
    uneven_halves=miss(cut=1),
    angles_differ=miss(repeated=False),
    one_position=miss(angles=(1, 1, 2)),
)
def rotary(
    s: Sketch,
    x: Ref,
    negated: int = 1,
    cut: int = 2,
    repeated: bool = True,
    angles: Any = (1, 3, 2),
) -> Any:
    """x cos + rotate_half(x) sin is RotaryEmbedding."""
    half = s.fed(*angles)
    both = s.Concat(half, half if repeated else s.fed(*angles), axis=-1)
    cos, sin = (s.Unsqueeze(s.op(op, both), axes=[1]) for op in ("Cos", "Sin"))
    parts = [s.Slice(x, [0], [cut], [3], [1]), s.Slice(x, [cut], [END], [3], [1])]
    parts[negated] = s.Neg(parts[negated])
    return s.Add(s.Mul(x, cos), s.Mul(s.Concat(*parts[::-1], axis=-1), sin))


@pattern(
    (5, 4),
    negative_ids=miss(ids=integers(-5, 0)),
    positions_reversed=miss(positions=[[2, 1, 0]]),
    positions_offset=miss(positions=[[2, 3, 4]]),
    positions_per_batch=miss(positions=[[0, 1, 2], [2, 0, 1]]),
    no_segments=miss(segments=None),
    segments_broadcast=miss(segments=(1, 3)),
    two_axes=miss(axis=1),
    default_epsilon=miss(epsilon=None, size=1e-3),
)
def embedding_norm(
    s: Sketch,
    x: Ref,
    ids: Any = WORDS,
    positions: Any = ((0, 1, 2),),
    segments: Any = (2, 3),
    axis: int = -1,
    epsilon: Any = 1e-3,
    size: float = 1.0,
) -> Any:
    """Word, position and segment embeddings, summed and normalised, are one operator."""

    def table() -> Ref:
        return s.w(5, 4, values=uniform(-size, size))

    words = s.Gather(table(), s.fed(2, 3, values=ids, dtype="int64"))
    total = s.Add(words, s.Gather(table(), positions))
    if segments:
        total = s.Add(
            total, s.Gather(table(), s.fed(*segments, values=integers(0, 2), dtype="int64"))
        )
    y = s.LayerNormalization(total, s.w(4), s.w(4), axis=axis, epsilon=epsilon)
    return s.MatMul(y, s.Transpose(x))
