"""A compiled model: its weights, and a plan for each set of feed shapes."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto

from graphcert import interface
from graphcert.interface import Array, BadInput, Executed, Optimizer, Plan, Request
from graphcert.interface.errors import unknown_name
from graphcert.interface.request import well_typed
from graphcert_ref.compiler import Compilation, check_switches, compile_module
from graphcert_ref.engines import EngineName, check_engine, first_jit_run, new_engine
from graphcert_ref.importer.exporters import ready_to_train
from graphcert_ref.importer.inputs import Inputs
from graphcert_ref.importer.model import ModelSource, open_model
from graphcert_ref.importer.module import Importer
from graphcert_ref.ir import Module, Type
from graphcert_ref.ir.text import to_text
from graphcert_ref.passes.updates import moments_for, step_for
from graphcert_ref.runtime.executor import Executor
from graphcert_ref.runtime.frame import new_arena
from graphcert_ref.runtime.plan import plan_of

CLOCK = "clock"
CACHED_PLANS = 16


class _Variant:
    """The program for one set of feed shapes."""

    def __init__(self, compilation: Compilation, engine: EngineName) -> None:
        self.compilation = compilation
        self._runs_until_jit = first_jit_run(engine, compilation.module)
        self._executor: Executor | None = None

    def next_executor(self, arena: Array) -> Executor:
        """All that lasts from run to run is in the module, so a new executor can take over."""
        if self._executor is None or self._runs_until_jit == 0:
            engine = new_engine(jit=self._runs_until_jit <= 0)
            self._executor = Executor(self.compilation.module, engine, arena)
        self._runs_until_jit -= 1
        return self._executor

    def release_arena(self) -> None:
        self._executor = None

    @functools.cached_property
    def plan(self) -> Plan:
        return plan_of(self.compilation.module)


class Program(interface.Program):
    """Compiled at once if the model and request give every shape, and else on the first run."""

    def __init__(
        self, model: ModelProto, request: Request, engine: EngineName, verify: bool
    ) -> None:
        check_switches(request)
        check_engine(engine)
        model = ready_to_train(model, request)
        self._engine, self._verify = engine, verify
        self._inputs = Inputs(model, request)
        self._importer = Importer(model, request)
        self._add_moments()
        self._variants: OrderedDict[tuple[tuple[str, Type], ...], _Variant] = OrderedDict()
        self._types = None if self._inputs.symbolic else self._inputs.declared
        self._latest_run: Executor | None = None
        self._arena, self._running = new_arena(0), threading.Lock()
        if self._types is not None:
            self._variant()

    @property
    def request(self) -> Request:
        return self._importer.request

    @property
    def trainable(self) -> list[str]:
        """The initializers that the optimizer may update."""
        return list(self._importer.trainable)

    def _known_types(self) -> dict[str, Type]:
        if self._types is None:
            raise BadInput(
                f"the shape of {', '.join(map(repr, self._inputs.symbolic))} is symbolic: "
                "give input_shapes, or run the program first"
            )
        return self._types

    def _variant(self) -> _Variant:
        """The one for the latest feeds."""
        types = self._known_types()
        key = tuple(types.items())
        if key not in self._variants:
            compilation = compile_module(self._importer, types, self.request, self._verify)
            self._variants[key] = _Variant(compilation, self._engine)
            if len(self._variants) > CACHED_PLANS:
                self._variants.popitem(last=False)
        self._variants.move_to_end(key)
        return self._variants[key]

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        if self.request.stop_after is not None:
            raise BadInput(f"a program that stops after {self.request.stop_after!r} cannot run")
        if not isinstance(feeds, Mapping):
            raise BadInput(f"feeds must map input names to arrays, not be a {type(feeds).__name__}")
        with self._running:
            self._types, contents = self._inputs.check(feeds)
            variant = self._variant()
            self._reserve(variant.compilation.module.main.arena_bytes)
            self._latest_run = variant.next_executor(self._arena)
            return self._latest_run.run(contents)

    def _reserve(self, size: int) -> None:
        """All plans run in one arena, so that many feed shapes need no more than the largest."""
        if size > self._arena.size:
            for variant in self._variants.values():
                variant.release_arena()
            self._arena = new_arena(size)

    def plan(self) -> Plan:
        return self._variant().plan

    def compilation(self) -> Compilation:
        """The IR, and the time that each pass took."""
        return self._variant().compilation

    def text(self) -> str:
        return to_text(self.compilation().module.main)

    def trace(self) -> list[Executed]:
        return [] if self._latest_run is None else self._latest_run.trace.steps()

    def export(self) -> ModelProto:
        """The whole step as standard ONNX. `export.step` explains its inputs and outputs."""
        from graphcert_ref.export.step import export_step, exportable

        request = exportable(self.request)
        compilation = compile_module(self._importer, self._known_types(), request, self._verify)
        return export_step(compilation.module, self._stored(), self._importer.model)

    def weights(self) -> dict[str, Array]:
        return {name: self._importer.state[name].copy() for name in self._importer.weights}

    def _stored(self) -> dict[str, Array]:
        clock = CLOCK
        while clock in self._importer.names:
            clock += "_"
        return {**self._importer.state, clock: self._importer.clock}

    def state(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self._stored().items()}

    def load_state(self, state: Mapping[str, Array]) -> None:
        stored = self._stored()
        for name, array in state.items():
            if name not in stored:
                raise unknown_name("state", name, stored)
            ours = stored[name]
            if (np.shape(array), np.asarray(array).dtype) != (ours.shape, ours.dtype):
                raise BadInput(f"state {name!r} must be {ours.dtype} of shape {list(ours.shape)}")
        # A velocity is missing from a state that was saved before momentum was turned on.
        velocities = {f"velocity:{name}" for name in self._importer.trainable}
        for name in sorted(stored.keys() - state.keys() - velocities):
            raise BadInput(f"the state lacks {name!r}")
        for name, ours in stored.items():
            ours[...] = state.get(name, 0)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        old = self.request
        if type(optimizer) is not type(old.optimizer):
            was = type(old.optimizer).__name__ if old.optimizer else "no optimizer"
            raise BadInput(f"the program has {was}, which cannot become {type(optimizer).__name__}")
        self._importer.check_optimizer(optimizer)
        new = self._importer.request = old.replace(optimizer=optimizer)
        self._add_moments()
        if self._update_structure(old) != self._update_structure(new):
            self._variants.clear()
        for variant in self._variants.values():
            _write_settings(variant.compilation.module, new)

    def _add_moments(self) -> None:
        for name in self._importer.trainable:
            moments_for(self._importer.state, name, step_for(self.request, name)[0])

    def _update_structure(self, request: Request) -> list[object]:
        """Each weight's update op, and which weights share their settings."""
        groups: dict[object, int] = {}
        steps = (step_for(request, name) for name in self._importer.trainable)
        return [(op, groups.setdefault(settings, len(groups))) for op, settings in steps]


def _write_settings(module: Module, request: Request) -> None:
    assert request.optimizer is not None and module.loss_scale is not None
    module.loss_scale[...] = request.optimizer.loss_scale
    for name, value in module.settings.items():
        assert value.data is not None
        value.data[...] = step_for(request, name)[1]


def compile(
    model: ModelSource,
    request: Request | None = None,
    *,
    engine: EngineName = "auto",
    verify: bool = False,
) -> Program:
    """Compile a ModelProto or an ONNX file. `verify` checks the IR after every pass."""
    return Program(open_model(model), well_typed(request or Request()), engine, verify)
