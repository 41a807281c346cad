"""The main graph as the recompute planner sees it: costs, sizes and an order."""

from collections.abc import Collection, Iterable

from graphcert_ref.algorithms.recomputation import Choice, Planner, Task, Timeline
from graphcert_ref.ir import Layout, Module, Node, Value
from graphcert_ref.ops.definition import Trait
from graphcert_ref.passes.phases import is_backward
from graphcert_ref.passes.schedule import reorder

OPERATIONS_PER_BYTE = 12
"""The arithmetic that a CPU does in the time that it takes to move a byte."""
_NEARLY_FREE = 0.3
"""The share of the forward pass that "auto" may repeat. That is about a tenth of a step."""
_WORTH_SAVING = 1 << 20
"""Unless it is asked for by name, "auto" leaves alone a step that stores fewer bytes."""


def can_rerun(node: Node) -> bool:
    return node.role in ("forward", "recompute") and not node.op.updates()


def cost_of(node: Node) -> float:
    moved = sum(value.nbytes for value in (*node.inputs, *node.outputs))
    return node.op.cost(node) + OPERATIONS_PER_BYTE * moved


class CostModel:
    """Schedules the main graph. Views become other names for their source, and share its fate."""

    def __init__(self, module: Module) -> None:
        graph = module.main
        reorder(module, graph, forward_first=True)
        _delay_preparations(module)
        last_reader = {value: node for node in graph.nodes for value in node.inputs}
        in_place = module.request.inplace is not False
        self._views: list[Node] = []
        self.nodes: list[Node] = []
        layouts: dict[Value, Layout] = {}
        tensors: dict[Value, int] = {}
        sizes: list[int] = []

        def tensor(value: Value) -> int:
            if value not in tensors:
                tensors[value] = len(sizes)
                in_arena = value.kind in ("input", "activation", "gradient")
                sizes.append(value.nbytes if in_arena else 0)
            return tensors[value]

        tasks = []
        for node in graph.nodes:
            reads = [tensor(value) for value in node.inputs]
            if in_place and (layout := as_view(node, layouts)):
                layouts[node.output], tensors[node.output] = layout, reads[0]
                self._views.append(node)
            else:
                writes = [tensor(value) for value in node.outputs]
                overwrites = in_place and any(
                    sizes[reads[at]] and last_reader[node.inputs[at]] is node
                    for at in node.op.overwritable(node)
                )
                extra = node.op.scratch_bytes(node) - (node.output.nbytes if overwrites else 0)
                tasks.append(Task(cost_of(node), reads, writes, node.role == "gradient", extra))
                self.nodes.append(node)
        self.timeline = Timeline(tasks, sizes, [tensor(value) for value in graph.outputs])

    def planner(self, forced: Collection[Node], kept: Collection[Node] = ()) -> Planner:
        tasks = list(enumerate(self.nodes))
        optional = [task for task, node in tasks if _is_optional(node) and node not in kept]
        return Planner(self.timeline, optional, [task for task, node in tasks if node in forced])

    def dropped(self, choice: Choice) -> set[Node]:
        nodes = {self.nodes[task] for task in choice.reruns}
        for view in self._views:
            if view.inputs[0].producer in nodes and _is_optional(view):
                nodes.add(view)
        return nodes


def _delay_preparations(module: Module) -> None:
    """Backward nodes that need no gradient wait for their first reader, and so do their reruns."""
    graph = module.main
    preparations: set[Node] = set()
    for node in graph.nodes:
        seeded = any(value.data is module.loss_scale for value in node.inputs)
        sources = filter(is_backward, node.predecessors())
        if is_backward(node) and not seeded and preparations.issuperset(sources):
            preparations.add(node)
    graph.nodes.sort(key=preparations.__contains__)
    graph.sort()


def as_view(node: Node, layouts: dict[Value, Layout]) -> Layout | None:
    if Trait.VIEW not in node.op.traits or node.mark or (source := node.inputs[0]).is_dynamic:
        return None
    return node.op.view(layouts.get(source) or Layout.dense(source.shape))


def _is_optional(node: Node) -> bool:
    """What an If or Loop costs, and what a dynamic value saves, is not known."""
    unknown = node.graphs or any(value.is_dynamic for value in (*node.inputs, *node.outputs))
    return can_rerun(node) and node.mark is None and not unknown


def nearly_free(module: Module) -> Iterable[Node]:
    """Light nodes, and heavy ones that do far less per byte than the rest, within an allowance."""
    nodes = module.main.nodes
    stored = {value for node in nodes if is_backward(node) for value in node.inputs}
    stored_bytes = sum(value.nbytes for value in stored if value.kind == "activation")
    if stored_bytes < (1 if module.request.recompute else _WORTH_SAVING):
        return ()
    heavy = {
        node: (node.op.cost(node), node.output.nbytes)
        for node in nodes
        if node.role == "forward" and Trait.HEAVY in node.op.traits
        if Trait.NORM not in node.op.traits
    }
    all_work, all_bytes = (sum(pair[side] for pair in heavy.values()) for side in (0, 1))
    dear = {node for node, (work, size) in heavy.items() if 2 * work * all_bytes > all_work * size}
    model = CostModel(module)
    planner = model.planner({n for n in nodes if n.mark == "recompute" and can_rerun(n)}, dear)
    allowance = _NEARLY_FREE * sum(task.cost for task in model.timeline.tasks if not task.backward)
    return model.dropped(planner.lowest_within(allowance))
