"""The table of patterns, and what they all need."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphcert_ref.ir import Graph, Node, Value
from graphcert_ref.ops.emitter import Tensor
from graphcert_ref.ops.foreign import Foreign
from graphcert_ref.passes.prune import has_effect
from graphcert_ref.passes.rewriting import substitute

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


def replace(graph: Graph, node: Node, build: Callable[..., Tensor]) -> list[Node]:
    """Make the only result by `build(g, *operands)`."""
    return substitute(graph, node, lambda g: [build(g, *g.tensors(node.inputs)).value])


def can_vanish(node: Node) -> bool:
    return not (node.after or node.before or has_effect(node) or node.mark == "checkpoint")


def inner(value: Value, op: str, name: str) -> Node | None:
    """The producer of a value, if it is that op and the pattern may look through it."""
    node = value.producer
    if node is None or node.op.name != op or value.is_output or not can_vanish(node):
        return None
    is_excluded = isinstance(node.op, Foreign) or name in (node.hint.exclude_patterns or ())
    return None if is_excluded else node


def drop_if_unread(graph: Graph, node: Node) -> None:
    if not node.is_removed and not any(value.readers for value in node.outputs):
        graph.remove(node)
