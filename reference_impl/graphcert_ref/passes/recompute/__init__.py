"""Drop forward results, and run their nodes again when the backward pass needs them."""

from dataclasses import dataclass

from graphcert.interface.request import RecomputeMode
from graphcert_ref.ir import Module
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.recompute.cloning import clone_for_backward
from graphcert_ref.passes.recompute.marking import marks_for


@dataclass(frozen=True)
class Recompute(Pass):
    """The mode decides which nodes to drop, and there is one mechanism for all: cloning."""

    name = "recompute"
    mode: RecomputeMode = "auto"

    def run(self, module: Module, log: Decisions) -> None:
        clone_for_backward(module, marks_for(module, self.mode), log)
