"""One optimizer step for each trainable weight."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcert.interface import SGD, AdamW, Array, Optimizer, Request
from graphcert_ref.ir import Module, Node, Value
from graphcert_ref.ops.updates import (
    Accumulate,
    AdamUpdate,
    Assign,
    Settings,
    SGDUpdate,
    Update,
    working_dtype,
)
from graphcert_ref.passes.base import Decisions, Pass


@dataclass(frozen=True)
class Updates(Pass):
    """A weight that does not lead to the loss is left alone, as in `torch.optim`."""

    name = "autodiff"  # the last step of it, which `stop_after` sees

    def run(self, module: Module, log: Decisions) -> None:
        request, graph = module.request, module.main
        if request.optimizer is None:
            return
        latest = {n.inputs[0]: n.output for n in graph.nodes if isinstance(n.op, Assign)}
        shared: dict[Settings, Value] = {}
        for name in module.trainable:
            weight = module.weights[name]
            if weight not in module.gradients:
                continue
            op, settings = step_for(request, name)
            if settings not in shared:
                shared[settings] = graph.stored("settings", np.array(settings, float), "state")
            module.settings[name] = shared[settings]
            latest[weight] = _add_update(module, name, op)
        graph.set_outputs([latest.get(value, value) for value in graph.outputs])
        graph.sort()


def _add_update(module: Module, name: str, op: Update) -> Value:
    graph, weight = module.main, module.weights[name]
    grad = module.gradients[weight]
    dtype = working_dtype(weight.dtype)
    like = Node(op)
    like.role = "gradient"
    if grad.producer is not None:
        like.device, like.stage = grad.producer.device, grad.producer.stage
    if module.request.accumulation > 1:
        zeros = module.accumulators.setdefault(name, np.zeros(weight.shape, dtype))
        total = graph.stored(f"{name}:accumulator", zeros, "accumulator")
        grad = graph.add(Accumulate(), [total, grad], like=like).output
        like.once_per_batch = True
    like.role = "update"
    keys = moments_for(module.state, name, op)
    moments = [graph.stored(key, module.state[key], "state") for key in keys]
    results = [graph.value(f"new:{old.name}", old.type, old.kind) for old in (weight, *moments)]
    operands = [weight, grad, module.settings[name], graph.clock, *moments]
    return graph.add(op, operands, results, like=like).output


def moments_for(state: dict[str, Array], weight: str, op: Update) -> list[str]:
    """The keys of a weight's moments in `state`, where they are put if they are new."""
    keys = [f"{moment}:{weight}" for moment in op.moments]
    for key in keys:
        if key not in state:
            state[key] = np.zeros(state[weight].shape, working_dtype(state[weight].dtype))
    return keys


def step_for(request: Request, weight: str) -> tuple[Update, Settings]:
    """The op that updates a weight, and the values that it reads."""
    assert request.optimizer is not None
    values: Optimizer = request.optimizer
    if weight in values.per_weight:
        values = values.for_weight(weight)
    count = request.accumulation if request.accumulation_reduction == "mean" else 1
    common: tuple[Any, Any, Any] = (values.lr, values.weight_decay, 1 / (values.loss_scale * count))
    decays = values.weight_decay != 0
    if isinstance(values, SGD):
        op = SGDUpdate(decays, values.momentum != 0, values.nesterov)
        return op, Settings(*common, momentum=values.momentum, dampening=values.dampening)
    settings = Settings(*common, beta1=values.beta1, beta2=values.beta2, eps=values.eps)
    return AdamUpdate(decays, isinstance(values, AdamW)), settings
