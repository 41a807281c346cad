"""Devices are labels. A value that is read under another label than its own is copied."""

from dataclasses import dataclass
from itertools import accumulate

from graphcert.interface import BadInput
from graphcert_ref.algorithms.partition import balanced_cuts
from graphcert_ref.ir import Module, Node, Value
from graphcert_ref.ops.definition import Op
from graphcert_ref.ops.transfers import DeviceCopy
from graphcert_ref.passes.base import Decisions, Pass


@dataclass(frozen=True)
class AssignDevices(Pass):
    """Check the forward graph's labels, or spread it over `request.devices`."""

    name = "devices"

    def run(self, module: Module, log: Decisions) -> None:
        nodes, count = module.main.nodes, module.request.devices
        if count is None:
            require_all_or_none(nodes, "device")
            return
        trains = module.loss is not None
        cuts = balanced_cuts(_costs(nodes, trains), _narrowest_places(nodes, count - 1), count)
        for device, (start, stop) in enumerate(zip([0, *cuts], [*cuts, len(nodes)], strict=True)):
            for node in nodes[start:stop]:
                node.device = device
        for cut in cuts:
            reason = f"starts device {nodes[cut].device}: a cut here best balances the memory"
            log.record(nodes[cut], reason)


def require_all_or_none(nodes: list[Node], label: str) -> None:
    missing = [node for node in nodes if getattr(node, label) is None]
    if 0 < len(missing) < len(nodes):
        raise BadInput(
            f"node {(missing[0].name or missing[0].op.name)!r} has no {label}, though others do: "
            f"give every node a {label}, or none"
        )


def _costs(nodes: list[Node], trains: bool) -> list[int]:
    """The bytes of weights, and of results held for the backward pass. No node is quite free."""
    return [
        1
        + sum(value.nbytes for value in node.inputs if value.data is not None)
        + trains * sum(value.nbytes for value in node.outputs)
        for node in nodes
    ]


def _narrowest_places(nodes: list[Node], wanted: int) -> list[int]:
    """Where all data passes through one node; or through a few, if there are too few of those."""
    position = {node: at for at, node in enumerate(nodes)}
    change = [0] * (len(nodes) + 1)
    for at, node in enumerate(nodes):
        change[at + 1] += 1
        last = max((position[r] for value in node.outputs for r in value.readers), default=at)
        change[last + 1] -= 1
    widths = list(accumulate(change))[1:-1]
    widest = max([1, *sorted(widths)[:wanted]])
    return [at for at, width in enumerate(widths, 1) if width <= widest]


@dataclass(frozen=True)
class InsertCopies(Pass):
    """Feeds and stored values need no copy. A pipeline has its own links."""

    name = "copies"

    def run(self, module: Module, log: Decisions) -> None:
        graph = module.main
        if module.pipelined or all(node.device is None for node in graph.nodes):
            return
        copies: dict[tuple[Value, int | None], Node] = {}
        for node in list(graph.nodes):
            for value in dict.fromkeys(node.inputs):
                source = value.producer
                if source is None or source.overwrites:
                    continue
                if node.device is None:
                    node.device = source.device
                elif source.device not in (None, node.device):
                    if (value, node.device) not in copies:
                        copy = graph.add(DeviceCopy(), [value], like=carrier(node))
                        copies[value, node.device] = copy
                        log.record(copy, f"{value.name} is made on device {source.device}")
                    copy = copies[value, node.device]
                    copy.to_loss |= node.to_loss
                    node.replace_input(value, copy.output)
        graph.sort()


def carrier(neighbour: Node) -> Node:
    """What a node that only moves data inherits from the node that it serves."""
    like = Node(Op())
    like.role, like.device, like.stage = "other", neighbour.device, neighbour.stage
    return like
