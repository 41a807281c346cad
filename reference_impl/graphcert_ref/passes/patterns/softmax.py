"""Patterns around the logarithm of a softmax."""

from collections.abc import Sequence

import numpy as np

from graphcert_ref.ir import Graph, Node
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.kinds import along
from graphcert_ref.passes.patterns.table import drop_if_unread, inner, pattern, replace


@pattern("LogSoftmax", "Sub")
def _recognise_log_softmax(graph: Graph, node: Node) -> Sequence[Node] | None:
    """`s - log(sum(exp(s)))` with `s = x - max(x)`. The op keeps results that are close to zero."""
    shifted, chain = node.inputs[0], [node.inputs[1]]
    parts = []
    for op in ("Log", "ReduceSum", "Exp", "Sub", "ReduceMax"):
        if (part := inner(chain[-1], op, "LogSoftmax")) is None:
            return None
        if (part.device, part.stage) != (node.device, node.stage):
            return None
        parts.append(part)
        chain.append(part.inputs[-1])
    _, total, _, shift, greatest = parts
    x, rows = greatest.inputs[0], greatest.op.attributes()
    if shift.output is not shifted or shift.inputs[0] is not x or total.op.attributes() != rows:
        return None
    if not rows["keepdims"] or not rows["axes"]:
        return None
    (fused,) = replace(graph, node, lambda g, *_: g.LogSoftmax(Tensor(g, x), axes=rows["axes"]))
    for part in parts:
        drop_if_unread(graph, part)
    fused.origins += tuple(name for part in parts if part.is_removed for name in part.origins)
    return list(fused.output.readers)


@pattern("NlllWithSoftmaxGradDirect", "Likelihood")
@pattern("SoftmaxGradDirect", "Likelihood")
def _fuse_likelihood(graph: Graph, node: Node) -> Sequence[Node] | None:
    """The likelihood of a LogSoftmax is a cross-entropy, whose gradient is one op."""
    scores = node.inputs[0]
    softmax = inner(scores, "LogSoftmax", "SoftmaxGradDirect")
    if softmax is None or len(scores.readers) > 1 or softmax.device != node.device:
        return None
    if softmax.op.attributes()["axes"] != (1,):
        return None

    def build(g: Emitter, _: Tensor, labels: Tensor) -> Tensor:
        classes = g.constant(along(np.arange(scores.shape[1]), 1, len(scores.shape)))
        return g.CrossEntropy(Tensor(g, softmax.inputs[0]), labels, classes, axes=(1,))

    (fused,) = replace(graph, node, build)
    fused.origins = (*softmax.origins, *node.origins)
    graph.remove(softmax)
    return ()
