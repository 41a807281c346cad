"""Patterns that remove or cheapen ops which only move data."""

import functools
import operator
from collections.abc import Sequence

from graphcert_ref.ir import Graph, Node
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.products import MatMulRhsGrad
from graphcert_ref.passes.patterns.table import can_vanish, drop_if_unread, inner, pattern, replace
from graphcert_ref.passes.prune import has_effect
from graphcert_ref.passes.rewriting import substitute, take_over


@pattern("PreUniRepl", "Sum", "Pad")
def _hand_name_to_producer(graph: Graph, node: Node) -> Sequence[Node] | None:
    source = node.inputs[0]
    if not node.op.is_identity(node) or not can_vanish(node) or len(source.readers) > 1:
        return None
    if source.producer is None or source.is_output or has_effect(source.producer):
        return None
    graph.remove(node)
    take_over(node.output, source)
    return ()


@pattern("PostNRepl", "Identity", "Sum", "Pad")
def _bypass(graph: Graph, node: Node) -> Sequence[Node] | None:
    if node.output.is_output or not node.op.is_identity(node) or not can_vanish(node):
        return None
    readers = list(node.output.readers)
    graph.remove(node)
    node.output.replace_uses(node.inputs[0])
    return readers


@pattern("OpToIdentity")
def _to_identity(graph: Graph, node: Node) -> Sequence[Node] | None:
    if node.op.name == "Identity" or len(node.outputs) > 1 or not node.op.is_identity(node):
        return None
    return replace(graph, node, lambda g, x, *_: g.Identity(x))


@pattern("PadSum", "Sum", "Add")
def _padded_sum_to_concat(graph: Graph, node: Node) -> Sequence[Node] | None:
    """The gradient of a tensor that was cut into slices is the slices' gradients, side by side."""
    if len(node.inputs) < 2:
        return None
    pieces = []
    for value in node.inputs:
        pad = inner(value, "Pad", "PadSum")
        if pad is None or value.type != node.output.type or not _pads_with_zeros(pad):
            return None
        if not (slots := pad.op.slots(pad)):
            return None
        pieces.append(([range(n)[cut] for n, cut in zip(value.shape, slots[0], strict=True)], pad))
    shape = node.output.shape
    cut = {i for spans, _ in pieces for i, span in enumerate(spans) if len(span) != shape[i]}
    if len(cut) != 1:
        return None
    (axis,) = cut
    pieces.sort(key=lambda piece: piece[0][axis].start)
    reached = 0
    for spans, _ in pieces:
        if spans[axis].start != reached or spans[axis].step != 1:
            return None
        reached = spans[axis].stop
    if reached != shape[axis]:
        return None
    sources = [pad.inputs[0] for _, pad in pieces]
    added = replace(graph, node, lambda g, *_: g.Concat(*g.tensors(sources), axis=axis))
    for _, pad in pieces:
        drop_if_unread(graph, pad)
    return added


def _pads_with_zeros(pad: Node) -> bool:
    attributes = pad.op.attributes()
    fills = [value.constant for value in pad.inputs[1:]] or [attributes.get("value", 0)]
    return attributes.get("mode", "constant") == "constant" and all(fill == 0 for fill in fills)


@pattern("SumToAdd", "Sum")
def _sum_to_add(graph: Graph, node: Node) -> Sequence[Node] | None:
    """A longer sum of gradients becomes a chain, so that each part can go as soon as it is made.
    Narrow floats would lose too much that way."""
    is_chain = node.role == "gradient" and node.output.dtype.itemsize >= 4
    if len(node.inputs) < 2 or (len(node.inputs) > 2 and not is_chain):
        return None
    replace(graph, node, lambda g, *parts: functools.reduce(operator.add, parts))
    return ()


@pattern("NegativeOneScale", "Scale")
def _scale_to_neg(graph: Graph, node: Node) -> Sequence[Node] | None:
    if node.op.attributes().get("factor") != -1:
        return None
    return replace(graph, node, lambda g, x: -x)


@pattern("TransposeToIdentityOrReshape", "Transpose")
def _cancel_transposes(graph: Graph, node: Node) -> Sequence[Node] | None:
    """Two that together move only axes of size one leave the elements in order."""
    first = inner(node.inputs[0], "Transpose", "TransposeToIdentityOrReshape")
    if first is None:
        return None
    source, order = first.inputs[0], first.op.attributes()["perm"]
    moved = [order[i] for i in node.op.attributes()["perm"] if source.shape[order[i]] != 1]
    if moved != sorted(moved):
        return None
    added = replace(graph, node, lambda g, _: Tensor(g, source).reshape(node.output.shape))
    drop_if_unread(graph, first)
    return added


@pattern("TransposedWeightGrad", "Transpose")
def _turn_weight_gradient(graph: Graph, node: Node) -> Sequence[Node] | None:
    """`(xᵀ·dy)ᵀ` is `dyᵀ·x`, which lies in memory as the weight does, so the update is quick."""
    product = inner(node.inputs[0], "MatMulRhsGrad", "TransposedWeightGrad")
    if product is None or len(product.output.readers) > 1 or product.device != node.device:
        return None
    if node.op.attributes()["perm"] != (1, 0) or product.stage != node.stage:
        return None
    op, operands = MatMulRhsGrad(node.output.shape), product.inputs[::-1]
    (turned,) = replace(graph, node, lambda g, _: g(op, *g.tensors(operands)))
    turned.origins = (*product.origins, *node.origins)
    graph.remove(product)
    return ()


@pattern("ExpandCast", "Cast")
def _cast_before_expand(graph: Graph, node: Node) -> Sequence[Node] | None:
    expand = inner(node.inputs[0], "Expand", "ExpandCast")
    if expand is None or len(expand.output.readers) > 1:
        return None

    def build(g: Emitter, _: Tensor) -> Tensor:
        return g(expand.op, g(node.op, Tensor(g, expand.inputs[0])))

    added = replace(graph, node, build)
    graph.remove(expand)
    return added


@pattern("SplitOp", "Split")
def _split_to_slices(graph: Graph, node: Node) -> Sequence[Node] | None:
    """Slices can be views, and those that nothing reads can be dropped."""
    added = substitute(graph, node, lambda g: g.expansion(node.op, node.inputs) or ())
    for part in added:
        if not part.output.is_output and not has_effect(part):
            drop_if_unread(graph, part)
    return added
