"""Replacing one node by others, which inherit its names, marks and ordering."""

from collections.abc import Callable, Sequence

from graphcert_ref.ir import Graph, Node, Value
from graphcert_ref.ops.emitter import Emitter, Tensor


def substitute(graph: Graph, node: Node, build: Callable[[Emitter], Sequence[Value]]) -> list[Node]:
    """Make `node`'s results by what `build` emits, and return the new nodes."""
    g = Emitter(graph, node)
    first_new = len(graph.nodes)
    results = list(build(g))
    fresh = {value for new in graph.nodes[first_new:] for value in new.outputs}
    for position, value in enumerate(results):
        if value not in fresh:
            results[position] = g.Identity(Tensor(g, value)).value
        fresh.discard(value)
    added = graph.nodes[first_new:]
    for new in added:
        for earlier, tied in node.after.items():
            graph.order(earlier, new, tied and new is added[0])
        for later, tied in node.before.items():
            graph.order(new, later, tied and new is added[-1])
    added[-1].notes = node.notes
    graph.remove(node)
    for old, value in zip(node.outputs, results, strict=True):
        assert old.type == value.type, f"{node} gives {old.type}; its replacement {value.type}"
        take_over(old, value)
    return added


def take_over(kept: Value, dropped: Value) -> None:
    """The producer of `dropped` makes `kept` from now on, and its readers read that."""
    producer = dropped.producer
    assert producer is not None
    producer.outputs[producer.outputs.index(dropped)] = kept
    kept.producer, dropped.producer = producer, None
    dropped.replace_uses(kept)
