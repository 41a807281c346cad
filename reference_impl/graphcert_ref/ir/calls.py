"""A schedule as the tree of its call sites."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from graphcert_ref.ir.node import Call, Node, Value


@dataclass(slots=True, eq=False)
class Site:
    callee: str
    items: "list[Node | Site]" = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    """Those of nested sites included."""

    def outputs(self) -> list[Value]:
        """Its results that outlive it."""
        inside = set(self.nodes)
        return [
            value
            for node in self.nodes
            for value in node.outputs
            if value.is_output or node.op.updates() or not inside.issuperset(value.readers)
        ]


def nest(nodes: Iterable[Node]) -> list[Node | Site]:
    top: list[Node | Site] = []
    sites: dict[Call, Site] = {}
    for node in nodes:
        item: Node | Site | None = node
        call = node.call
        while call is not None:
            is_new = call not in sites
            site = sites[call] = sites.get(call) or Site(call.callee)
            site.nodes.append(node)
            if item is not None:
                site.items.append(item)
            item, call = site if is_new else None, call.parent
        if item is not None:
            top.append(item)
    return top
