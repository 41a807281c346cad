"""Give the backward pass its own copies of the dropped nodes."""

from collections.abc import Container, Mapping

from graphcert_ref.ir import Graph, Module, Node
from graphcert_ref.passes.base import Decisions
from graphcert_ref.passes.phases import forward_stage, home_of, is_implicit
from graphcert_ref.passes.prune import prune

Marks = Mapping[Node, str]
"""The nodes to drop, each with the reason."""


def clone_for_backward(module: Module, marks: Marks, log: Decisions) -> None:
    """A clone reads what its original read, so it precedes any update of those operands.

    A clone may itself be marked in a later call. Other old clones then go on reading it.
    """
    if not marks:
        return
    graph = module.main
    originals = list(graph.nodes)
    position = {node: at for at, node in enumerate(originals)}
    trigger: dict[Node, Node] = {}
    # Later nodes go first, so that their clones count as backward readers of earlier ones.
    for node in reversed(originals):
        if node not in marks:
            continue
        node.mark = None
        groups = _backward_readers(module, node, trigger)
        for stage, readers in groups.items():
            clone = graph.clone(node)
            clone.role, clone.stage, clone.to_loss = "recompute", stage, False
            for old, new in zip(node.outputs, clone.outputs, strict=True):
                for reader in readers:
                    if reader in old.readers:
                        reader.replace_input(old, new)
            trigger[clone] = min((trigger.get(r, r) for r in readers), key=position.__getitem__)
            log.record(clone, f"a rerun for the gradient of {trigger[clone].name or 'a sum'}")
        reason = marks[node] if groups else "no backward step on its device needs it"
        log.record(node, f"{'recomputed' if groups else 'not recomputed'}: {reason}")
    _place(graph, originals, trigger, tied=is_implicit(module))
    prune(graph)


def _backward_readers(
    module: Module, node: Node, clones: Container[Node]
) -> dict[int | None, list[Node]]:
    """By stage. A pipeline reruns a node only on the device that holds its operands."""
    groups: dict[int | None, list[Node]] = {}
    for reader in {reader: None for value in node.outputs for reader in value.readers}:
        is_late = reader.role == "gradient" or reader in clones
        if is_late and _home(module, reader) == _home(module, node):
            groups.setdefault(reader.stage, []).append(reader)
    return groups


def _home(module: Module, node: Node) -> int | None:
    if node.stage is None:
        return None
    stage_by_stage = module.request.recompute == "pipeline" and is_implicit(module)
    return forward_stage(module, node) if stage_by_stage else home_of(module, node)


def _place(graph: Graph, originals: list[Node], trigger: dict[Node, Node], *, tied: bool) -> None:
    """Put the clones, in forward order, just before the first backward node that needs them."""
    waiting: dict[Node, list[Node]] = {}
    for clone, reader in reversed(trigger.items()):
        waiting.setdefault(reader, []).append(clone)
        if tied:
            graph.order(clone, reader, tied=True)
    graph.nodes = [step for node in originals for step in (*waiting.get(node, ()), node)]
    graph.sort()
