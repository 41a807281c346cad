"""Backends whose plan is not what they run, or that ignore a switch which they declare."""

from onnx import ModelProto

from graphcert.interface import Program, Request
from graphcert_tools.mutants.catalogue import Compile
from graphcert_tools.mutants.wrapping import wrapper


@wrapper("inplace/off-ignored")
def always_in_place(base: Compile, model: ModelProto, request: Request) -> Program:
    """Works in place even when asked not to."""
    return base(model, request.replace(inplace=None))
