"""Which values share a buffer, and which steps touch it. Scheduling and allocation both ask."""

from dataclasses import dataclass, field

from graphcert_ref.ir import Buffer, Graph, Layout, Place, Value


@dataclass(slots=True)
class Use:
    """The positions of the nodes that touch a buffer, in increasing order."""

    steps: list[int] = field(default_factory=list)
    from_start: bool = False
    to_end: bool = False


def own_buffer(value: Value) -> Buffer:
    """A buffer that just holds `value`."""
    persistent = value.data is not None and value.kind not in ("accumulator", "stash")
    return Buffer(
        value.nbytes, storage=value.data, persistent=persistent, is_outer=value.kind == "outer"
    )


def places_of(graph: Graph) -> dict[Value, Place]:
    """Each static value's place: the one that it was given, or else a buffer of its own."""
    places: dict[Value, Place] = {}
    for value in graph.values():
        if value.is_dynamic:
            continue
        node = value.producer
        if value.place is not None:
            places[value] = value.place
        elif node and node.overwrites and (result := node.outputs.index(value)) in node.overwrites:
            places[value] = places[node.inputs[node.overwrites[result]]]
        else:
            places[value] = Place(own_buffer(value), Layout.dense(value.shape))
    return places


def arena_uses(graph: Graph, places: dict[Value, Place]) -> dict[Buffer, Use]:
    """When each buffer of the arena is needed."""
    use_of: dict[Value, Use] = {}
    uses: dict[Buffer, Use] = {}
    for value, (buffer, _) in places.items():
        if buffer.storage is None and not buffer.is_outer:
            use_of[value] = use = uses.get(buffer) or uses.setdefault(buffer, Use())
            use.from_start |= value.producer is None
            use.to_end |= value.is_output
    for step, node in enumerate(graph.nodes):
        for value in (*node.inputs, *node.outputs):
            if value in use_of:
                use_of[value].steps.append(step)
    return uses
