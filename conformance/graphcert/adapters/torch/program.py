"""A training step in torch, with autograd and `torch.optim`."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from graphcert.adapters.torch.framework import Torch, from_numpy, to_numpy
from graphcert.adapters.translation.forward import Forward
from graphcert.adapters.translation.framework import Tensors
from graphcert.adapters.translation.stepping import SteppedProgram
from graphcert.interface import SGD, Array, Optimizer, Request, Unsupported, gradient_of
from graphcert.interface.plan import Role

_MOMENTS = ("momentum_buffer", "step", "exp_avg", "exp_avg_sq")


def _settings(optimizer: Optimizer) -> dict[str, Any]:
    shared = {"lr": optimizer.lr, "weight_decay": optimizer.weight_decay}
    if isinstance(optimizer, SGD):
        return shared | {n: getattr(optimizer, n) for n in ("momentum", "dampening", "nesterov")}
    return shared | {"betas": (optimizer.beta1, optimizer.beta2), "eps": optimizer.eps}


class TorchProgram(SteppedProgram):
    def __init__(self, forward: Forward, request: Request) -> None:
        super().__init__(forward, request)
        self.stored = {
            name: from_numpy(forward.constants[name].copy()).requires_grad_(
                name in forward.trainable
            )
            for name in (*forward.trainable, *forward.statistics)
        }
        self.engine: Any = None
        if request.optimizer and forward.updated:
            groups = [{"params": [self.stored[name]], "name": name} for name in forward.updated]
            self.engine = getattr(torch.optim, type(request.optimizer).__name__)(groups)
            self.set_optimizer(request.optimizer)

    @abstractmethod
    def evaluate(self, given: Tensors, probes: Tensors) -> Tensors:
        """The forward pass."""

    def phase(self, role: Role) -> AbstractContextManager[Any]:
        """Surrounds each part of a step, for a subclass that watches it."""
        return nullcontext()

    def micro_batch(self, feeds: Mapping[str, Array], number: int, seed: int) -> dict[str, Array]:
        given = {name: from_numpy(feed) for name, feed in feeds.items()} | self.stored
        try:
            anchors = self.step(given, self._probes(given), number, seed)
        except NotImplementedError as error:
            raise Unsupported(f"torch: {str(error).splitlines()[0]}") from error
        return {name: to_numpy(anchors[name]) for name in self.forward.anchors}

    def step(self, given: Tensors, probes: Tensors, number: int, seed: int) -> Tensors:
        forward = self.forward
        torch.default_generator.manual_seed(seed)
        with self.phase("forward"):
            values = self.evaluate(given, probes)
            values |= self._copies_of_weight_views(values)
        leaves = {name: self.stored[name] for name in forward.trainable} | probes
        found = dict.fromkeys(leaves)
        with self.phase("gradient"):
            if forward.has_backward and (loss := values[forward.loss]).requires_grad:
                start = torch.full_like(loss, self.loss_scale)
                gradients = torch.autograd.grad(loss, [*leaves.values()], start, allow_unused=True)
                found = dict(zip(leaves, gradients, strict=True))
            for name in forward.differentiated:
                zero = found[name] is None
                values[gradient_of(name)] = torch.zeros_like(leaves[name]) if zero else found[name]
        with self.phase("update"), torch.no_grad():
            for old, new in forward.statistics.items():
                self.stored[old].copy_(values[new])
            self._update(found, number)
        return values

    def _copies_of_weight_views(self, values: Tensors) -> Tensors:
        """Anchors are read after the update, which would show through a view of a weight."""
        updated = {weight.untyped_storage().data_ptr() for weight in self.stored.values()}
        return {
            name: values[name].clone()
            for name in self.forward.returned
            if name not in self.stored and values[name].untyped_storage().data_ptr() in updated
        }

    def _update(self, gradients: Tensors, number: int) -> None:
        for name in self.forward.updated:
            weight, gradient = self.stored[name], gradients[name]
            if gradient is not None:
                total = gradient if weight.grad is None else weight.grad + gradient
                scaled = self.updates(number) and self.divisor != 1
                weight.grad = total / self.divisor if scaled else total
        if self.engine and self.updates(number):
            self.engine.step()
            self.engine.zero_grad()

    def _probes(self, given: Tensors) -> Tensors:
        if not self.forward.probed:
            return {}
        with torch.no_grad():
            values = self.forward(Torch(), given, {}, self.forward.probed)
        return {
            name: torch.zeros(x.shape, dtype=x.dtype, requires_grad=True)
            for name, x in values.items()
        }

    def weights(self) -> Mapping[str, Array]:
        return {name: to_numpy(weight) for name, weight in self.stored.items()}

    def set_optimizer(self, optimizer: Optimizer) -> None:
        super().set_optimizer(optimizer)
        for group in self.engine.param_groups if self.engine else ():
            group.update(_settings(optimizer.for_weight(group["name"])))

    def moments(self) -> Tensors:
        return {
            f"{key}:{name}": moment
            for name in self.forward.updated
            for key, moment in self.engine.state[self.stored[name]].items()
            if moment is not None
        }

    def optimizer_state(self) -> Mapping[str, Array]:
        return {name: to_numpy(moment) for name, moment in self.moments().items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        with torch.no_grad():
            for name, weight in self.stored.items():
                weight.copy_(from_numpy(state[name]))
        for name in self.forward.updated:
            saved = {key: state.get(f"{key}:{name}") for key in _MOMENTS}
            self.engine.state[self.stored[name]] = {
                key: from_numpy(array.copy()) for key, array in saved.items() if array is not None
            }
