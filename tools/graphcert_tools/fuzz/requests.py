"""Draws the request: every switch and hint that the backend declares."""

from collections.abc import Sequence
from random import Random
from typing import Any

import msgspec

from graphcert.cases.builder import CaseBuilder
from graphcert.interface import (
    SGD,
    Adam,
    AdamW,
    Capability,
    Description,
    Optimizer,
    Ordering,
    Request,
)
from graphcert.judge.fitting import drop_undeclared
from graphcert_tools.switches import switch_settings

_HINTS: dict[Capability, dict[str, Sequence[Any]]] = {
    Capability.RECOMPUTE_MANUAL: {"recompute": ("recompute", "recompute", "checkpoint")},
    Capability.INPLACE_PRIORITY: {
        "inplace_priority": (0.0, 1.0, 50.0, 1000.0),
        "inplace_operand": (None, None, 0),
    },
    Capability.SCHEDULE_PRIORITY: {"schedule_priority": (-2.0, -1.0, 1.0, 2.0)},
    Capability.OUTLINE_THRESHOLD: {"outline_tag": ("a", "b")},
    Capability.KEEP: {"keep": (True,)},
}


def draw_optimizer(rng: Random, weights: Sequence[str]) -> Optimizer:
    common: dict[str, Any] = {
        "lr": rng.choice([0.01, 0.05]),
        "weight_decay": rng.choice([0.0, 0.0, 0.1]),
        "loss_scale": rng.choice([1.0, 1.0, 8.0]),
        "per_weight": {rng.choice(weights): {"lr": 0.02}} if rng.random() < 0.2 else {},
    }
    # With the usual epsilon, Adam turns the rounding error of a zero gradient into a full step.
    options: list[Optimizer] = [
        SGD(**common),
        SGD(**common),
        SGD(momentum=0.9, dampening=rng.choice([0.0, 0.25]), **common),
        SGD(momentum=0.5, nesterov=True, **common),
        Adam(eps=0.01, beta1=0.8, **common),
        AdamW(eps=0.01, beta2=0.9, **common),
    ]
    return rng.choice(options)


def with_other_values(optimizer: Optimizer, rng: Random, weights: Sequence[str]) -> Optimizer:
    changes: list[dict[str, Any]] = [
        {"lr": 0.03},
        {"weight_decay": 0.3},
        {"loss_scale": 4.0},
        {"per_weight": {rng.choice(weights): {"lr": 0.04}}},
        {"momentum": 0.7} if isinstance(optimizer, SGD) else {"beta1": 0.5},
    ]
    return msgspec.structs.replace(optimizer, **rng.choice(changes))


def draw_batching(g: CaseBuilder, rng: Random, backend: Description) -> None:
    can = backend.capabilities
    if Capability.ACCUMULATION in can and g.request.optimizer and rng.random() < 0.25:
        g.ask(
            accumulation=rng.choice([2, 3, 3, 5]),
            accumulation_reduction=rng.choice(["sum", "mean"]),
        )
    if Capability.BATCHES in can and rng.random() < (0.3 if g.request.leading_shape else 0.1):
        g.ask(batches_per_step=rng.choice([2, 2, 4]))
    if Capability.BATCHES in can and g.request.leading_shape and g.request.loss:
        kinds: list[Any] = ["all", "final", "sum", min(2, g.request.batches_per_step)]
        g.ask(returns={g.request.loss: rng.choice(kinds)})


def with_other_switches(request: Request, rng: Random, backend: Description) -> Request:
    """About half of them change. A budget or a pipeline may depend on the recompute mode."""
    request = drop_undeclared(request, backend.capabilities)
    settings = switch_settings(backend, request.loss is not None)
    if request.memory_budget is not None or request.pipeline:
        settings.pop("recompute", None)
    drawn = {field: rng.choice(options) for field, options in settings.items()}
    return request.replace(**{field: drawn[field] for field in drawn if rng.random() < 0.5})


def draw_switches(g: CaseBuilder, rng: Random, backend: Description) -> None:
    for field, settings in switch_settings(backend, g.request.loss is not None).items():
        if rng.random() < 0.85:  # the rest keep the backend's default
            g.ask(**{field: rng.choice([*settings, settings[-1]])})
    if backend.passes and rng.random() < 0.15:  # one pass can hide the pattern of another
        g.ask(disabled_passes=tuple(rng.sample(backend.passes, min(3, len(backend.passes)))))
    if g.request.merge_updates in ("tight", "loose") and rng.random() < 0.7:
        g.ask(merge_threshold=rng.choice([8, 32, 200]))
    if Capability.MEMORY_BUDGET in backend.capabilities and rng.random() < 0.06:
        g.ask(memory_budget=rng.choice([100, 400, 1000]))  # see `with_another_budget`
    nodes = [node.name for node in g.nodes if node.name]
    for capability, fields in _HINTS.items():
        share = 0.15
        if capability is Capability.RECOMPUTE_MANUAL and g.request.loss is not None:
            share = 1.0 if g.request.recompute == "manual" else 0.5
        if capability in backend.capabilities and rng.random() < share:
            for node in rng.sample(nodes, (len(nodes) + 1) // 2):
                g.hint(node, **{field: rng.choice(values) for field, values in fields.items()})
    if len(nodes) > 2:
        _draw_layout(g, rng, backend, nodes)


def _draw_layout(g: CaseBuilder, rng: Random, backend: Description, nodes: Sequence[str]) -> None:
    """Orderings, devices and stages all follow the model's own order, so they can be met."""
    can = backend.capabilities
    if Capability.ORDERING in can and rng.random() < 0.15:
        first, second = sorted(rng.sample(range(len(nodes)), 2))
        pair = Ordering(before=nodes[first], after=nodes[second], tied=rng.random() < 0.3)
        g.ask(ordering=(pair,))
    if Capability.DEVICES not in can:
        return
    # Each stage but the last is passed twice, and every one must have a micro-batch to work on.
    stages = min(3, (g.request.accumulation + 1) // 2)
    pipelined = Capability.PIPELINE in can and stages > 1 and rng.random() < 0.6
    if pipelined or rng.random() < 0.1:
        boundaries = rng.sample(range(1, len(nodes)), (stages if pipelined else 3) - 1)
        devices = rng.choice([(0, 1, 2), (0, 1, 0), (0, 1, 1)])
        for index, node in enumerate(nodes):
            stage = sum(index >= boundary for boundary in boundaries)
            g.hint(node, device=devices[stage], stage=stage if pipelined else None)
    elif rng.random() < 0.05:
        g.ask(devices=2)
    if pipelined:
        g.ask(pipeline=True)
        if Capability.RECOMPUTE_PIPELINE in can and rng.random() < 0.3:
            g.ask(recompute="pipeline")
