"""Reverse-mode differentiation: one walk back over the graph, asking each op for its rule."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graphcert.interface import BadInput, Hint, Unsupported, gradient_of
from graphcert.interface.request import GRADIENT_PREFIX
from graphcert_ref.ir import Graph, Module, Node, Value
from graphcert_ref.ir.node import NO_HINT, is_float
from graphcert_ref.ops import registry
from graphcert_ref.ops.definition import Backward, NoGradient, Op, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.prune import prune


@dataclass(frozen=True)
class Autodiff(Pass):
    """Add the gradients of the trainable weights, and those that are anchored.

    Until now the loss, and each value whose gradient is anchored, were outputs, to protect them.
    """

    name = "gradients"

    def run(self, module: Module, log: Decisions) -> None:
        graph, loss = module.main, module.loss
        if loss is None:
            return
        if loss.is_dynamic:
            raise Unsupported(
                f"{_first_dynamic(loss)} leads to the loss but has no gradient: "
                "its shape is known only at run time"
            )
        if loss.size != 1 or not is_float(loss.dtype):
            found = f"{loss.dtype}{list(loss.shape)}"
            raise BadInput(f"the loss {loss.name!r} must be a float scalar, not {found}")
        _label_paths_to(loss)
        module.loss_stage = loss.producer.stage if loss.producer else None
        optimizer = module.request.optimizer
        module.loss_scale = np.full(
            loss.shape, optimizer.loss_scale if optimizer else 1, loss.dtype
        )
        seed = graph.stored("loss_scale", module.loss_scale, "state")

        outputs = graph.outputs[: len(module.anchors)]
        anchored = [i for i, name in enumerate(module.anchors) if module.is_gradient(name)]
        targets = [module.weights[name] for name in module.trainable]
        targets += [outputs[i] for i in anchored]
        module.gradients = backpropagate(graph, [(loss, seed)], targets, module.loss_stage)
        for i in anchored:
            value = outputs[i]
            if value.is_dynamic or not is_float(value.dtype):
                name = module.anchors[i].removeprefix(GRADIENT_PREFIX)
                raise BadInput(f"{name!r} has no gradient: it is not a float tensor of fixed shape")
            zeros = Emitter(graph, _template(loss.producer, module.loss_stage, named=False)).full
            outputs[i] = module.gradients.get(value) or zeros(value.shape, 0, value.dtype).value
        graph.set_outputs(outputs)
        graph.sort()


def _first_dynamic(value: Value) -> str:
    """Where a dynamic value's shape first became unknown."""
    while (node := value.producer) is not None:
        if (earlier := next((x for x in node.inputs if x.is_dynamic), None)) is None:
            return f"node {node.name or value.name!r} ({node.op.name})"
        value = earlier
    return f"input {value.name!r}"


def _label_paths_to(loss: Value) -> None:
    pending = [loss]
    while pending:
        node = pending.pop().producer
        if node is not None and not node.to_loss:
            node.to_loss = True
            pending.extend(node.inputs)


def backpropagate(
    graph: Graph,
    seeds: Iterable[tuple[Value, Value]],
    targets: Collection[Value],
    loss_stage: int | None = None,
) -> dict[Value, Value]:
    """Append the backward pass from (value, gradient) pairs. A target with no path is left out."""
    forward = list(graph.nodes)
    active = _downstream_of(targets, forward)
    parts: dict[Value, list[Value]] = {}
    for value, seed in seeds:
        parts.setdefault(value, []).append(seed)
    gradients: dict[Value, Value] = {}

    def total(value: Value) -> Value | None:
        if value in parts:
            gradients[value] = _sum(graph, value, parts.pop(value), loss_stage)
        return gradients.get(value)

    for node in reversed(forward):
        wanted = [value in active for value in node.inputs]
        if not any(wanted) or not any(v in parts and v in active for v in node.outputs):
            continue
        grads = [total(value) for value in node.outputs]
        if Trait.NO_GRADIENT not in node.op.traits:
            for value, part in _apply_rule(graph, node, grads, wanted, loss_stage):
                parts.setdefault(value, []).append(part)
    return {value: found for value in targets if (found := total(value)) is not None}


def _downstream_of(targets: Iterable[Value], nodes: Sequence[Node]) -> set[Value]:
    active = set(targets)
    for node in nodes:
        if Trait.NO_GRADIENT not in node.op.traits and not active.isdisjoint(node.inputs):
            active.update(v for v in node.outputs if is_float(v.dtype) or v.dtype == object)
    return active


def _apply_rule(
    graph: Graph, node: Node, grads: list[Value | None], wanted: list[bool], loss_stage: int | None
) -> list[tuple[Value, Value]]:
    g = Emitter(graph, _template(node, loss_stage, named=True))
    incoming = [None if grad is None else Tensor(g, grad) for grad in grads]
    operands, results = g.tensors(node.inputs), g.tensors(node.outputs)
    at = Backward(operands, results, incoming, wanted, node, _backward_branch)
    first_new = len(graph.nodes)
    try:
        parts = node.op.gradient(g, at)
    except NoGradient as missing:
        reason = f": {missing}" if str(missing) else ""
        raise Unsupported(
            f"node {node.name!r} ({node.op.name}) leads to the loss but has no gradient{reason}"
        ) from None
    found = [
        (value, result.value)
        for value, result, is_wanted in zip(node.inputs, parts, wanted, strict=False)
        if is_wanted and result is not None
    ]
    for value, part in found:
        assert part.type == value.type, f"{node} gives {value} a gradient of {part.type}"
    kept = {part for _, part in found}
    for new in reversed(graph.nodes[first_new:]):
        if not any(value.readers or value in kept for value in new.outputs):
            graph.remove(new)
    return found


def _sum(graph: Graph, value: Value, parts: list[Value], loss_stage: int | None) -> Value:
    """Every gradient but a seed is the result of a Sum, so that it has a node and a name."""
    producers = [part.producer for part in parts if part.producer is not None]
    if len(parts) == 1 and not producers:
        return parts[0]
    like = _template(value.producer, loss_stage, named=False)
    if value.producer is None and producers:
        last = max(producers, key=lambda node: node.stage or 0)
        like.device, like.stage = last.device, last.stage
    result = graph.value(gradient_of(value.name), value.type, "gradient")
    return graph.add(registry.classes()["Sum"](), parts, [result], like=like).output


def _template(forward: Node | None, loss_stage: int | None, named: bool) -> Node:
    """What the gradient nodes of a forward node inherit."""
    like = Node(Op())
    like.role = "gradient"
    if forward is not None:
        like.device = forward.device
        if forward.stage is not None and loss_stage is not None:
            like.stage = 2 * loss_stage - forward.stage
        if named:
            like.name, like.origins = forward.name, forward.origins
            if (hint := forward.hint) is not NO_HINT:
                like.hint = Hint(
                    outline_tag=hint.outline_tag, exclude_patterns=hint.exclude_patterns
                )
    return like


def _backward_branch(forward: Graph, grads: dict[int, Tensor], wanted: list[int]) -> Graph:
    """Run the branch again, since its inner values do not outlive it, and then go back."""
    graph = forward.copy()
    targets = [graph.inputs[i - 1] for i in wanted]
    seeds = [
        (graph.outputs[i], graph.value("grad", grad.value.type, "outer"))
        for i, grad in grads.items()
    ]
    graph.inputs += [seed for _, seed in seeds]
    found = backpropagate(graph, seeds, targets)
    g = Emitter(graph)
    graph.set_outputs(found.get(x) or g.full(x.shape, 0, x.dtype).value for x in targets)
    prune(graph)
    for inner in graph.walk():
        for node in inner.nodes:
            node.role, node.mark, node.stage = "gradient", None, None
    return graph
