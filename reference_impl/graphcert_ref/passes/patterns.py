"""The optional patterns: local rewrites, applied until none matches."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphcert_ref.ir import Graph, Module, Node, Value
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.foreign import Foreign
from graphcert_ref.ops.kinds import along
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.prune import has_effect
from graphcert_ref.passes.rewriting import substitute, take_over

Rewrite = Callable[[Graph, Node], Sequence[Node] | None]
"""Returns the nodes that are worth another look, or None if it did not apply."""


class Pattern(NamedTuple):
    ops: tuple[str, ...]
    """The ops that it starts from. Empty means any."""
    rewrite: Rewrite


PATTERNS: dict[str, Pattern] = {}


def pattern(name: str, *ops: str) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        PATTERNS[name] = Pattern(ops, rewrite)
        return rewrite

    return register


@dataclass(frozen=True)
class Patterns(Pass):
    name = "patterns"
    enabled: Collection[str]

    def run(self, module: Module, log: Decisions) -> None:
        for graph in module.graphs():
            self._rewrite(graph, log)

    def _rewrite(self, graph: Graph, log: Decisions) -> None:
        chosen = [(name, entry) for name, entry in PATTERNS.items() if name in self.enabled]
        by_op: dict[str, list[tuple[str, Rewrite]]] = {}
        pending, changed = graph.nodes[::-1], False
        while pending:
            node = pending.pop()
            if node.is_removed or isinstance(node.op, Foreign):
                continue
            if (op := node.op.name) not in by_op:
                by_op[op] = [(name, p.rewrite) for name, p in chosen if not p.ops or op in p.ops]
            for name, rewrite in by_op[op]:
                if name in (node.hint.exclude_patterns or ()):
                    continue
                first_new = len(graph.nodes)
                if (touched := rewrite(graph, node)) is not None:
                    for new in graph.nodes[first_new:]:
                        log.record(new, f"made from {op} by {name}")
                    pending.extend(touched)
                    changed = True
                    break
        if changed:
            graph.sort()


def _replace(graph: Graph, node: Node, build: Callable[..., Tensor]) -> list[Node]:
    """Make the only result by `build(g, *operands)`."""
    return substitute(graph, node, lambda g: [build(g, *g.tensors(node.inputs)).value])


def _can_vanish(node: Node) -> bool:
    return not (node.after or node.before or has_effect(node) or node.mark == "checkpoint")


def _inner(value: Value, op: str, name: str) -> Node | None:
    """The producer of a value, if it is that op and the pattern may look through it."""
    node = value.producer
    if node is None or node.op.name != op or value.is_output or not _can_vanish(node):
        return None
    is_excluded = isinstance(node.op, Foreign) or name in (node.hint.exclude_patterns or ())
    return None if is_excluded else node


def _drop_if_unread(graph: Graph, node: Node) -> None:
    if not node.is_removed and not any(value.readers for value in node.outputs):
        graph.remove(node)


@pattern("PreUniRepl", "Sum", "Pad")
def _hand_name_to_producer(graph: Graph, node: Node) -> Sequence[Node] | None:
    source = node.inputs[0]
    if not node.op.is_identity(node) or not _can_vanish(node) or len(source.readers) > 1:
        return None
    if source.producer is None or source.is_output or has_effect(source.producer):
        return None
    graph.remove(node)
    take_over(node.output, source)
    return ()


@pattern("PostNRepl", "Identity", "Sum", "Pad")
def _bypass(graph: Graph, node: Node) -> Sequence[Node] | None:
    if node.output.is_output or not node.op.is_identity(node) or not _can_vanish(node):
        return None
    readers = list(node.output.readers)
    graph.remove(node)
    node.output.replace_uses(node.inputs[0])
    return readers


@pattern("OpToIdentity")
def _to_identity(graph: Graph, node: Node) -> Sequence[Node] | None:
    if node.op.name == "Identity" or len(node.outputs) > 1 or not node.op.is_identity(node):
        return None
    return _replace(graph, node, lambda g, x, *_: g.Identity(x))


@pattern("PadSum", "Sum", "Add")
def _padded_sum_to_concat(graph: Graph, node: Node) -> Sequence[Node] | None:
    """The gradient of a tensor that was cut into slices is the slices' gradients, side by side."""
    if len(node.inputs) < 2:
        return None
    pieces = []
    for value in node.inputs:
        pad = _inner(value, "Pad", "PadSum")
        if pad is None or value.type != node.output.type or not _pads_with_zeros(pad):
            return None
        if (slot := pad.op.slot(pad, 0)) is None:
            return None
        pieces.append(([range(n)[part] for n, part in zip(value.shape, slot, strict=True)], pad))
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
    added = _replace(graph, node, lambda g, *_: g.Concat(*g.tensors(sources), axis=axis))
    for _, pad in pieces:
        _drop_if_unread(graph, pad)
    return added


def _pads_with_zeros(pad: Node) -> bool:
    attributes = pad.op.attributes()
    fills = [value.constant for value in pad.inputs[1:]] or [attributes.get("value", 0)]
    return attributes.get("mode", "constant") == "constant" and all(fill == 0 for fill in fills)


@pattern("SumToAdd", "Sum")
def _sum_to_add(graph: Graph, node: Node) -> Sequence[Node] | None:
    if len(node.inputs) != 2:
        return None
    return _replace(graph, node, lambda g, a, b: a + b)


@pattern("NegativeOneScale", "Scale")
def _scale_to_neg(graph: Graph, node: Node) -> Sequence[Node] | None:
    if node.op.attributes().get("factor") != -1:
        return None
    return _replace(graph, node, lambda g, x: -x)


@pattern("TransposeToIdentityOrReshape", "Transpose")
def _cancel_transposes(graph: Graph, node: Node) -> Sequence[Node] | None:
    """Two that together move only axes of size one leave the elements in order."""
    first = _inner(node.inputs[0], "Transpose", "TransposeToIdentityOrReshape")
    if first is None:
        return None
    source, inner = first.inputs[0], first.op.attributes()["perm"]
    moved = [inner[i] for i in node.op.attributes()["perm"] if source.shape[inner[i]] != 1]
    if moved != sorted(moved):
        return None
    added = _replace(graph, node, lambda g, _: Tensor(g, source).reshape(node.output.shape))
    _drop_if_unread(graph, first)
    return added


@pattern("ExpandCast", "Cast")
def _cast_before_expand(graph: Graph, node: Node) -> Sequence[Node] | None:
    expand = _inner(node.inputs[0], "Expand", "ExpandCast")
    if expand is None or len(expand.output.readers) > 1:
        return None

    def build(g: Emitter, _: Tensor) -> Tensor:
        return g(expand.op, g(node.op, Tensor(g, expand.inputs[0])))

    added = _replace(graph, node, build)
    graph.remove(expand)
    return added


@pattern("SplitOp", "Split")
def _split_to_slices(graph: Graph, node: Node) -> Sequence[Node] | None:
    """Slices can be views, and those that nothing reads can be dropped."""
    added = substitute(graph, node, lambda g: g.expansion(node.op, node.inputs) or ())
    for part in added:
        if not part.output.is_output and not has_effect(part):
            _drop_if_unread(graph, part)
    return added


@pattern("NlllWithSoftmaxGradDirect", "Likelihood")
@pattern("SoftmaxGradDirect", "Likelihood")
def _fuse_likelihood(graph: Graph, node: Node) -> Sequence[Node] | None:
    """The likelihood of a LogSoftmax is a cross-entropy, whose gradient is one op."""
    scores = node.inputs[0]
    softmax = _inner(scores, "LogSoftmax", "SoftmaxGradDirect")
    if softmax is None or len(scores.readers) > 1 or softmax.device != node.device:
        return None
    if softmax.op.attributes()["axes"] != (1,):
        return None

    def build(g: Emitter, _: Tensor, labels: Tensor) -> Tensor:
        classes = g.constant(along(np.arange(scores.shape[1]), 1, len(scores.shape)))
        return g.CrossEntropy(Tensor(g, softmax.inputs[0]), labels, classes, axes=(1,))

    (fused,) = _replace(graph, node, build)
    fused.origins = (*softmax.origins, *node.origins)
    graph.remove(softmax)
    return ()
