"""Telling the backward pass from the forward pass."""

from graphcert_ref.ir import Module, Node


def is_backward(node: Node) -> bool:
    return node.role in ("gradient", "recompute")


def is_implicit(module: Module) -> bool:
    """Whether reruns wait for their first reader. If not, the scheduler places them."""
    return module.request.recompute_form != "explicit"
