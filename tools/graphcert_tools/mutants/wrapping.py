"""Mutants that stand between the caller and a sound backend."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import getdoc
from typing import Any, TypeVar

from onnx import ModelProto

import graphcert_ref
from graphcert.adapters.optimizers import OptimizedProgram
from graphcert.interface import Array, Executed, Optimizer, Plan, Program, Request
from graphcert_tools.mutants.catalogue import Compile, Mutant, register

_Wrap = TypeVar("_Wrap", bound=Callable[[Compile, ModelProto, Request], Program])


def reference(model: ModelProto, request: Request) -> Program:
    return graphcert_ref.compile(model, request, engine="numpy")


def onnxruntime(model: ModelProto, request: Request) -> Program:
    return OptimizedProgram(model, model)


def wrapper(name: str, base: Compile = reference) -> Callable[[_Wrap], _Wrap]:
    """Register a function or class of `(base, model, request)`. Its docstring tells the fault."""

    def decorate(wrap: _Wrap) -> _Wrap:
        summary = " ".join((getdoc(wrap) or "").split())
        register(Mutant(name, summary, partial(wrap, base), base, base is reference))
        return wrap

    return decorate


class Relay(Program):
    """Passes every call on to `inner`. Subclass it to get one of them wrong."""

    def __init__(self, base: Compile, model: ModelProto, request: Request) -> None:
        self.base, self.model, self.request = base, model, request
        self.inner = self.call(base, model, request)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        return dict(self.call(self.inner.run, feeds))

    def plan(self) -> Plan:
        plan: Plan = self.call(self.inner.plan)
        return plan

    def trace(self) -> Sequence[Executed]:
        return list(self.call(self.inner.trace))

    def weights(self) -> Mapping[str, Array]:
        return dict(self.call(self.inner.weights))

    def set_optimizer(self, optimizer: Optimizer) -> None:
        self.call(self.inner.set_optimizer, optimizer)

    def state(self) -> Mapping[str, Array]:
        return dict(self.call(self.inner.state))

    def load_state(self, state: Mapping[str, Array]) -> None:
        self.call(self.inner.load_state, state)
