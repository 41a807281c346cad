"""Let one step update several weights."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from graphcert.interface import BadInput
from graphcert_ref.ir import Graph, Module, Node
from graphcert_ref.ops.merged import MergedUpdate
from graphcert_ref.passes.base import Decisions, Pass

_MOST_STEPS = 100_000


class _Part(NamedTuple):
    """The elements of one update's weight from `start` to `stop`."""

    node: Node
    start: int
    stop: int


@dataclass(frozen=True)
class MergeUpdates(Pass):
    """Like updates become one ("all"), or one for each `threshold` bytes of weights.

    "tight" splits weights to meet the threshold exactly, and "loose" keeps them whole. Weights
    whose gradients are ready together go together, so that few gradients have to wait.
    """

    name = "merge_updates"
    mode: Literal["none", "all", "tight", "loose"] = "none"
    threshold: int = 1_000_000

    def run(self, module: Module, log: Decisions) -> None:
        if self.mode == "none":
            return
        if self.threshold < 1:
            raise BadInput(f"merge_threshold must be at least 1, but is {self.threshold}")
        graph = module.main
        position = {node: at for at, node in enumerate(graph.nodes)}
        updates = [n for n in graph.nodes if n.role == "update" and n.overwrites and n.output.size]
        updates.sort(key=lambda node: position.get(node.inputs[1].producer or node, 0))
        groups: dict[Hashable, list[Node]] = {}
        for node in updates:
            groups.setdefault(_kind(node), []).append(node)
        for nodes in groups.values():
            for parts in self._tight(nodes) if self.mode == "tight" else self._whole(nodes):
                if parts != [_Part(parts[0].node, 0, parts[0].node.output.size)]:
                    reason = f"merged: it updates {len(parts)} of {len(nodes)} like tensors"
                    log.record(_merge(graph, parts), reason)
        graph.sort()

    def _whole(self, nodes: list[Node]) -> Iterator[list[_Part]]:
        parts: list[_Part] = []
        size = 0
        for node in nodes:
            parts.append(_Part(node, 0, node.output.size))
            size += node.output.nbytes
            if node is nodes[-1] or (self.mode == "loose" and size >= self.threshold):
                yield parts
                parts, size = [], 0

    def _tight(self, nodes: list[Node]) -> Iterator[list[_Part]]:
        """An element goes to the step in whose share of the bytes it ends."""
        width = nodes[0].output.dtype.itemsize
        share = max(self.threshold, width)
        if sum(node.output.nbytes for node in nodes) > _MOST_STEPS * share:
            raise BadInput(
                f"merge_threshold={self.threshold} would need over {_MOST_STEPS} update steps"
            )
        steps: dict[int, list[_Part]] = {}
        earlier = 0
        for node in nodes:
            start = 0
            while start < node.output.size:
                step = ((earlier + start + 1) * width - 1) // share
                stop = min((step + 1) * share // width - earlier, node.output.size)
                steps.setdefault(step, []).append(_Part(node, start, stop))
                start = stop
            earlier += node.output.size
        yield from steps.values()


def _kind(node: Node) -> Hashable:
    updated = node.overwrites.values()
    shared = [x for at, x in enumerate(node.inputs) if at != 1 and at not in updated]
    when = None if node.once_per_batch else node.stage
    return (node.op, node.output.dtype, node.device, node.once_per_batch, when, *shared)


def _merge(graph: Graph, parts: list[_Part]) -> Node:
    """A node whose weight is not finished stays, and now reads what is done so far."""
    first = parts[0].node
    op = MergedUpdate(first.op, len(first.inputs), tuple(part[1:] for part in parts))
    inputs = [value for part in parts for value in part.node.inputs]
    outputs = []
    for node, _, stop in parts:
        if stop == node.output.size:
            outputs += node.outputs
            graph.remove(node)
            continue
        for result, operand in node.overwrites.items():
            final = node.outputs[result]
            outputs.append(graph.value(final.name, final.type, final.kind))
            node.set_input(operand, outputs[-1])
    merged = graph.add(op, inputs, outputs, like=first)
    merged.origins = tuple({origin: None for part in parts for origin in part.node.origins})
    return merged
