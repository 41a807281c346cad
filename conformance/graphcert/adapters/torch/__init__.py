"""PyTorch, eager and compiled by inductor."""

import torch
from onnx import ModelProto

from graphcert.adapters.torch.eager import EagerProgram
from graphcert.adapters.torch.inductor import InductorProgram
from graphcert.adapters.translation.forward import Forward
from graphcert.adapters.translation.framework import DTYPES
from graphcert.adapters.translation.stepping import CAPABILITIES
from graphcert.interface import Backend, Capability, Program, Request


class _TorchBackend(Backend):
    version = str(torch.__version__)
    opsets = (9, 25)
    dtypes = DTYPES

    def __init__(self) -> None:
        torch.set_num_threads(1)


class EagerBackend(_TorchBackend):
    name = "torch"
    capabilities = (*CAPABILITIES, Capability.PLAN_BUFFERS, Capability.TRACE)

    def compile(self, model: ModelProto, request: Request) -> Program:
        return EagerProgram(Forward(model, request), request)


class InductorBackend(_TorchBackend):
    name = "torch-inductor"
    capabilities = CAPABILITIES

    def compile(self, model: ModelProto, request: Request) -> Program:
        return InductorProgram(Forward(model, request), request)
