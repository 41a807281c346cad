"""Telling the backward pass from the forward pass."""

from graphcert_ref.ir import Module, Node


def is_backward(node: Node) -> bool:
    return node.role in ("gradient", "recompute")


def is_implicit(module: Module) -> bool:
    """Whether reruns wait for their first reader. If not, the scheduler places them."""
    return module.request.recompute_form != "explicit"


def home_of(module: Module, node: Node) -> int | None:
    """Where a pipeline runs the node. With no devices given, each stage has one of its own."""
    return forward_stage(module, node) if node.device is None else node.device


def forward_stage(module: Module, node: Node) -> int | None:
    """The node's stage or, in the backward pass, the stage whose gradients it computes."""
    if node.stage is None or module.loss_stage is None:
        return node.stage
    return min(node.stage, 2 * module.loss_stage - node.stage)
