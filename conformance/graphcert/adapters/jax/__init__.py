"""JAX, compiled by XLA for the CPU."""

import jax
from onnx import ModelProto

from graphcert.adapters.jax.program import JaxProgram
from graphcert.adapters.translation.forward import Forward
from graphcert.adapters.translation.framework import DTYPES
from graphcert.adapters.translation.stepping import CAPABILITIES
from graphcert.interface import Backend, Capability, Program, Request


class JaxBackend(Backend):
    name = "jax"
    version = jax.__version__
    capabilities = (*CAPABILITIES, Capability.PLAN_BUFFERS)
    opsets = (9, 25)
    dtypes = DTYPES

    def __init__(self) -> None:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_x64", True)  # or it narrows 64-bit types in silence

    def compile(self, model: ModelProto, request: Request) -> Program:
        return JaxProgram(Forward(model, request), request)
