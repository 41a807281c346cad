"""Which engine runs a plan."""

from importlib.util import find_spec
from typing import Literal, get_args

from graphcert.interface import BadInput
from graphcert.interface.errors import unknown_name
from graphcert_ref.ir import Module
from graphcert_ref.passes.recompute.costs import cost_of
from graphcert_ref.runtime.engine import Engine

EngineName = Literal["auto", "numpy", "jit"]

# In the operations of `cost_of`. The threshold is about what compiling some kernels takes.
_WORTH_COMPILING = 5e9
_PYTHON_PER_NODE = 5e5


def check_engine(name: str) -> None:
    if name not in get_args(EngineName):
        raise unknown_name("engine", name, get_args(EngineName))
    if name == "jit" and not _has_jit():
        raise BadInput("the jit engine needs llvmlite: install graphcert with its [jit] extra")


def first_jit_run(name: EngineName, module: Module) -> float:
    """The number, from 0, of the first run that the JIT engine makes.

    "auto" waits until the work so far would have paid for it. It counts work and not seconds, so
    the same program always rounds in the same way.
    """
    if name != "auto":
        return 0 if name == "jit" else float("inf")
    work = sum(cost_of(node) + _PYTHON_PER_NODE for node in module.main.nodes) + _PYTHON_PER_NODE
    work *= module.request.batches_per_step * module.request.accumulation
    return _WORTH_COMPILING // work if _has_jit() else float("inf")


def new_engine(jit: bool) -> Engine:
    if not jit:
        return Engine()
    from graphcert_ref.jit.engine import JitEngine  # optional, and slow to import

    return JitEngine()


def _has_jit() -> bool:
    return find_spec("llvmlite") is not None
