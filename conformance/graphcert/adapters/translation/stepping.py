"""Feeds a framework one micro-batch at a time, and gathers what the request asks to have back."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphcert.adapters.translation.forward import Forward
from graphcert.interface import Array, BadInput, Capability, Optimizer, Program, Request

CAPABILITIES = (
    Capability.ANCHORS,
    Capability.TRAINING,
    Capability.SET_OPTIMIZER,
    Capability.STATE,
    Capability.BATCHES,
    Capability.ACCUMULATION,
    Capability.RECOMPUTE_MANUAL,
    Capability.RECOMPUTE_NORM_ONLY,
    Capability.RECOMPUTE_ALL,
    Capability.PLAN_ORDER,
    Capability.PLAN_ORIGINS,
    Capability.HOST_MEMORY,
)
_DRAWS = "graphcert:draws"


class SteppedProgram(Program):
    def __init__(self, forward: Forward, request: Request) -> None:
        self.forward, self.request, self.optimizer = forward, request, request.optimizer
        self.loss_scale = request.optimizer.loss_scale if request.optimizer else 1.0
        self.wanted = [*forward.returned, *forward.statistics.values()]
        self.wanted += [forward.loss] * forward.has_backward
        self._draws = 0

    @abstractmethod
    def micro_batch(self, feeds: Mapping[str, Array], number: int, seed: int) -> dict[str, Array]:
        """Run one, and update the weights if `updates(number)`. Returns every anchor."""

    @abstractmethod
    def optimizer_state(self) -> Mapping[str, Array]: ...

    @abstractmethod
    def restore(self, state: Mapping[str, Array]) -> None:
        """Take back the weights and the optimizer's state."""

    def updates(self, number: int) -> bool:
        return (number + 1) % self.request.accumulation == 0

    @property
    def divisor(self) -> float:
        """What the summed gradients are divided by before an update."""
        mean = self.request.accumulation_reduction == "mean"
        return self.loss_scale * (self.request.accumulation if mean else 1)

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        seen: list[dict[str, Array]] = []
        stateful = {*self.forward.trainable, *self.forward.statistics} & {*self.forward.anchors}
        for number, index in enumerate(np.ndindex(self.request.leading_shape)):
            part = {name: np.asarray(feed)[(*index, ...)] for name, feed in feeds.items()}
            self._draws += 1
            seed = np.random.SeedSequence([self.request.seed, self._draws]).generate_state(1)[0]
            seen.append(self.micro_batch(part, number, int(seed)))
            if stateful and self.updates(number):
                weights = self.weights()
                for anchors in seen[-self.request.accumulation :]:
                    anchors |= {name: weights[name] for name in stateful}
        return {
            name: self._returned(name, [a[name] for a in seen]) for name in self.forward.anchors
        }

    def set_optimizer(self, optimizer: Optimizer) -> None:
        if type(optimizer) is not type(self.optimizer):
            raise BadInput("the kind of optimizer cannot change")
        self.optimizer, self.loss_scale = optimizer, optimizer.loss_scale

    def state(self) -> Mapping[str, Array]:
        return {**self.weights(), **self.optimizer_state(), _DRAWS: np.array(self._draws)}

    def load_state(self, state: Mapping[str, Array]) -> None:
        self._draws = int(state[_DRAWS])
        self.restore(state)

    def _returned(self, name: str, values: list[Array]) -> Array:
        request, kind = self.request, self.request.returns.get(name, "all")
        if kind == "final" or not request.leading_shape:
            return values[-1]
        if kind == "sum":
            return np.asarray(np.sum(values, axis=0, dtype=values[0].dtype))
        stacked = np.stack(values).reshape(*request.leading_shape, *values[0].shape)
        every = 1 if isinstance(kind, str) else kind
        return stacked[every - 1 :: every]
