"""A training step as one jitted function, which is given its weights and state to write over."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import numpy as jnp

from graphcert.adapters.jax import optimizers
from graphcert.adapters.jax.framework import Jax
from graphcert.adapters.jax.plan import UPDATE, Interface, read_plan
from graphcert.adapters.translation.forward import Forward
from graphcert.adapters.translation.framework import Tensors
from graphcert.adapters.translation.stepping import SteppedProgram
from graphcert.interface import Array, Plan, Request, Unsupported, gradient_of


class _State(NamedTuple):
    weights: Tensors
    moments: dict[str, Any]
    sums: Tensors
    """The gradients so far, under accumulation."""


class _Executable(NamedTuple):
    call: Any
    assignment: str
    """XLA's report of its buffers."""
    interface: Interface


class JaxProgram(SteppedProgram):
    def __init__(self, forward: Forward, request: Request) -> None:
        super().__init__(forward, request)
        weights = {
            name: forward.constants[name] for name in (*forward.trainable, *forward.statistics)
        }
        moments = {
            name: jax.eval_shape(self._rule(v).init, weights[name])
            for name, v in self._settings().items()
        }
        sums = {name: weights[name] for name in forward.updated if request.accumulation > 1}
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), (moments, sums))
        self._state = _on_device(_State(weights, *zeros))
        self._executables: dict[Any, _Executable] = {}
        self._latest: _Executable | None = None

    def micro_batch(self, feeds: Mapping[str, Array], number: int, seed: int) -> dict[str, Array]:
        scales = np.float64(self.loss_scale), np.float64(self.divisor)
        operands = self._state, dict(feeds), (np.uint32(seed), *scales, self._settings())
        shapes = tuple((name, feed.shape) for name, feed in feeds.items())
        key = self.updates(number), getattr(self.optimizer, "nesterov", None), shapes
        if key not in self._executables:
            self._executables[key] = self._compile(self.updates(number), operands)
        self._latest = self._executables[key]
        self._state, anchors = self._latest.call(*operands)
        return {name: np.array(value) for name, value in anchors.items()}

    def plan(self) -> Plan:
        if (latest := self._latest) is None:
            raise Unsupported("JAX compiles on the first run")
        nodes = [node.name for node in self.forward.nodes]
        return read_plan(latest.call.as_text(), latest.assignment, latest.interface, nodes)

    def weights(self) -> Mapping[str, Array]:
        return {name: np.array(weight) for name, weight in self._state.weights.items()}

    def optimizer_state(self) -> Mapping[str, Array]:
        moments = jax.tree.leaves(self._state.moments)
        return {f"moment:{at}": np.array(moment) for at, moment in enumerate(moments)}

    def restore(self, state: Mapping[str, Array]) -> None:
        weights = {name: state[name] for name in self._state.weights}
        layout = jax.tree.structure(self._state.moments)
        moments = layout.unflatten(state[f"moment:{at}"] for at in range(layout.num_leaves))
        self._state = _on_device(_State(weights, moments, self._state.sums))

    def _settings(self) -> dict[str, Any]:
        if self.optimizer is None:
            return {}
        return {n: optimizers.settings(self.optimizer.for_weight(n)) for n in self.forward.updated}

    def _rule(self, values: dict[str, Any]) -> Any:
        assert self.optimizer is not None
        return optimizers.transformation(self.optimizer, values)

    def _compile(self, update: bool, operands: tuple[Any, ...]) -> _Executable:
        step = jax.jit(partial(self._step, update), donate_argnums=0, keep_unused=True)
        with TemporaryDirectory() as folder:
            dump = {"xla_dump_to": folder, "xla_dump_emitter_re": "^$"}
            compiled = step.lower(*operands).compile(compiler_options=dump)
            reports = [path.read_text() for path in Path(folder).glob("*buffer-assignment.txt")]
        donated, anchors = len(jax.tree.leaves(self._state)), sorted(set(self.forward.anchors))
        interface = Interface(donated - len(self._state.sums), donated, anchors)
        return _Executable(compiled, "".join(reports), interface)

    def _step(
        self, update: bool, state: _State, feeds: Tensors, values: Any
    ) -> tuple[_State, Tensors]:
        forward, (seed, loss_scale, divisor, settings) = self.forward, values
        given = feeds | state.weights

        def scaled_loss(trained: Tensors, probes: Tensors) -> tuple[Any, Tensors]:
            results = forward(Jax(seed), given | trained, probes, self.wanted)
            loss = results[forward.loss]
            return loss.sum() * loss_scale.astype(loss.dtype), results

        gradients: Tensors = {}
        if forward.has_backward:
            shapes = (
                jax.eval_shape(lambda: forward(Jax(seed), given, {}, forward.probed))
                if forward.probed
                else {}
            )
            leaves = (
                {name: given[name] for name in forward.trainable},
                jax.tree.map(jnp.zeros_like, shapes),
            )
            found, results = jax.grad(scaled_loss, (0, 1), has_aux=True)(*leaves)
            gradients = found[0] | found[1]
        else:
            results = forward(Jax(seed), given, {}, self.wanted)
        results |= {gradient_of(name): gradients[name] for name in forward.differentiated}
        weights = state.weights | {old: results[new] for old, new in forward.statistics.items()}
        moments, sums = dict(state.moments), dict(state.sums)
        with jax.named_scope(UPDATE):
            for name in forward.updated:
                total = gradients[name] + sums[name] if sums else gradients[name]
                if sums:
                    sums[name] = jnp.zeros_like(total) if update else total
                if update:
                    rule, old = self._rule(settings[name]), (weights[name], moments[name])
                    change, moved = rule.update(total / divisor, moments[name], weights[name])
                    new = weights[name] + change, moved
                    weights[name], moments[name] = jax.tree.map(
                        lambda a, b: a.astype(b.dtype), new, old
                    )
        return _State(weights, moments, sums), {name: results[name] for name in forward.anchors}


def _on_device(state: _State) -> _State:
    """Copies, since XLA writes over what is donated to it."""
    return _State(*jax.tree.map(lambda x: jax.device_put(np.array(x)), state))
