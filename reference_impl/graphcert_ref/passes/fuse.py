"""Group chains of elementwise and row-reducing nodes, so that each crosses memory once."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from graphcert_ref.ir import Graph, Module, Node, Shape, Value
from graphcert_ref.ops.definition import Trait
from graphcert_ref.ops.fused import Fused, Member, Reducing, as_formula
from graphcert_ref.ops.kinds import Formula, broadcast
from graphcert_ref.ops.reductions import reduced_shape
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.phases import is_backward

_MOST_MEMBERS = 32
_MOST_SPENT = 3
"""Whole operands that are made for the group alone. They are all live at once, which raises the
peak; apart, each could go before the next is made."""
_LONGEST_ROW = 1 << 16
"""Of a plain reduction. The numpy engine holds temporaries of a whole row."""
_FUSIBLE = Trait.ELEMENTWISE | Trait.ROW_REDUCTION | Trait.NORM | Trait.REDUCTION
# Half precision would lose its roundings, and integer formulas rely on the cast into their result.
_RESULT_TYPES = frozenset(map(np.dtype, (np.float32, np.float64, bool)))
_OPERAND_TYPES = _RESULT_TYPES | frozenset(map(np.dtype, (np.int32, np.int64)))


class _Loops(NamedTuple):
    """What the members of a group must agree on, to run in one nest of loops."""

    shape: Shape
    axes: tuple[int, ...]
    aligner: Formula | None
    is_plain: bool
    """Its arrays are whole or single numbers, so they can be seen as any aligner sees them."""


class _Group:
    def __init__(self, node: Node, loops: _Loops) -> None:
        self.nodes, self.loops = [node], loops
        self.is_open = True
        """Nothing outside depends on it yet, so it can still move down to a later node."""


@dataclass(frozen=True)
class Fuse(Pass):
    """Greedy, in the graph's order. Nodes over fewer than `smallest` elements are left alone."""

    name = "fuse"
    smallest: int = 2

    def run(self, module: Module, log: Decisions) -> None:
        for graph in module.graphs():
            if groups := self._groups(graph):
                order = list(graph.nodes)
                fused = {group.nodes[-1]: _replace(graph, group, log) for group in groups}
                graph.nodes = [fused.get(node, node) for node in order]
                graph.sort()

    def _groups(self, graph: Graph) -> list[_Group]:
        group_of: dict[Node, _Group] = {}
        for node in _open_longest(graph.nodes):
            touched = {group_of[p]: None for p in node.predecessors() if p in group_of}
            own = None
            if loops := _loops_of(node):
                own = _Group(node, loops)
                for other in touched:
                    if joint := other.is_open and _joint_loops(other, own, node):
                        own.nodes, own.loops = other.nodes + own.nodes, joint
                if prod(own.loops.shape) >= self.smallest:
                    group_of.update(dict.fromkeys(own.nodes, own))
            for other in touched:
                other.is_open = False
        return [group for group in dict.fromkeys(group_of.values()) if len(group.nodes) > 1]


def _open_longest(nodes: list[Node]) -> list[Node]:
    """An order that closes groups late: a bias's gradient comes straight after its operand, and
    updates that nothing waits for come last."""
    order: dict[Node, None] = {}
    for node in nodes:
        order[node] = None
        for value in node.outputs:
            for reader in value.readers:
                if Trait.REDUCTION in reader.op.traits and not reader.after:
                    order[reader] = None
    return sorted(order, key=_is_final_update)


def _is_final_update(node: Node) -> bool:
    return bool(node.op.updates()) and not (node.before or any(v.readers for v in node.outputs))


def _loops_of(node: Node) -> _Loops | None:
    hint, arrays = node.hint, (*node.inputs, *node.outputs)
    hinted = hint.keep or hint.schedule_priority or hint.inplace_priority is not None
    if hinted or not node.op.traits & _FUSIBLE or any(not value.size for value in arrays):
        return None
    if any(v.dtype not in _RESULT_TYPES for v in node.outputs) or node.op.is_identity(node):
        return None
    if (op := as_formula(node)) is None or any(v.dtype not in _OPERAND_TYPES for v in node.inputs):
        return None
    if isinstance(op, Reducing):
        (x,) = node.inputs
        if x.dtype == bool or op.infer(x) != node.output.type or node.output.size > _LONGEST_ROW:
            return None
        is_row = not _is_tally(node) and x.size <= node.output.size * _LONGEST_ROW
        return _Loops(x.shape, op.axes * is_row, None, False) if is_row or _is_tally(node) else None
    if any(op.aligned(value.shape) != value.shape for value in arrays):
        return _Loops(node.output.shape, op.row_axes(), op, True)
    shape = broadcast(*(value.shape for value in arrays))
    is_plain = not op.row_axes() and all(v.shape in (shape, ()) for v in arrays)
    return _Loops(shape, op.row_axes(), None, is_plain)


def _is_tally(node: Node) -> bool:
    """A sum across rows, which is complete only when the loops end."""
    op = as_formula(node)
    if not isinstance(op, Reducing) or op.kind != "ReduceSum":
        return False
    return bool(op.dropped) or len(node.inputs[0].shape) - 1 not in op.axes


def _joint_loops(earlier: _Group, later: _Group, reader: Node) -> _Loops | None:
    a, b, first = earlier.loops, later.loops, earlier.nodes[-1]
    if len(earlier.nodes) + len(later.nodes) > _MOST_MEMBERS or _setting(first) != _setting(reader):
        return None
    passed = [value for value in reader.inputs if value.producer in earlier.nodes]
    if not passed or not all(_is_ready(value, a) for value in passed):
        return None
    if _spent(earlier.nodes + later.nodes, a.shape) > _MOST_SPENT:
        return None
    if (
        a.axes
        and not (a.aligner or b.aligner or b.axes)
        and b.shape == reduced_shape(a.shape, a.axes)
    ):
        # Arithmetic on each row's statistics.
        return a if Trait.REDUCTION not in reader.op.traits and len(later.nodes) == 1 else None
    if a.shape != b.shape or (a.axes and b.axes and a.axes != b.axes):
        return None
    if a.aligner or b.aligner:
        views = {(x.aligned(a.shape), x.row_axes()) for x in (a.aligner, b.aligner) if x}
        if len(views) > 1 or not (a.is_plain and b.is_plain):
            return None
    return _Loops(a.shape, a.axes or b.axes, a.aligner or b.aligner, a.is_plain and b.is_plain)


def _spent(nodes: list[Node], shape: Shape) -> int:
    inside, phase = set(nodes), is_backward(nodes[0])
    return sum(
        value.shape == shape and is_backward(value.producer) == phase
        for value in {value for node in nodes for value in node.inputs}
        if value.producer and value.producer not in inside and inside.issuperset(value.readers)
    )


def _is_ready(value: Value, loops: _Loops) -> bool:
    """Whether a member's result can be read inside the loops."""
    if value.shape == loops.shape:
        return True
    whole = loops.aligner.aligned(loops.shape) if loops.aligner else loops.shape
    is_statistic = value.shape == reduced_shape(whole, loops.axes)
    return is_statistic and value.producer is not None and not _is_tally(value.producer)


def _setting(node: Node) -> tuple[object, ...]:
    return is_backward(node), node.device, node.stage, node.once_per_batch, node.hint.outline_tag


def _replace(graph: Graph, group: _Group, log: Decisions) -> Node:
    nodes, inside = group.nodes, set(group.nodes)
    made = [value for node in nodes for value in node.outputs]
    inputs = list({v: None for node in nodes for v in node.inputs if v.producer not in inside})
    outputs = [value for value in made if value.is_output or not inside.issuperset(value.readers)]
    # Only the first result can take an operand's place.
    outputs = sorted(outputs or made[-1:], key=lambda value: -value.nbytes)
    number = {value: at for at, value in enumerate(inputs + made)}
    members = tuple(
        Member(op, tuple(number[value] for value in node.inputs))
        for node in nodes
        if (op := as_formula(node))
    )
    fused_op = Fused(members, tuple(map(number.__getitem__, outputs)), *group.loops[1:3])
    after = [pair for node in nodes for pair in node.after.items() if pair[0] not in inside]
    before = [pair for node in nodes for pair in node.before.items() if pair[0] not in inside]
    for node in nodes:
        graph.remove(node)
    like = next((node for node in reversed(nodes) if node.role == "gradient"), nodes[-1])
    fused = graph.add(fused_op, inputs, outputs, like=like)
    fused.body, fused.origins = nodes, tuple({name: None for n in nodes for name in n.origins})
    for earlier, tied in after:
        graph.order(earlier, fused, tied)
    for later, tied in before:
        graph.order(fused, later, tied)
    log.record(fused, f"fused from {', '.join(node.op.name for node in nodes)}")
    return fused
