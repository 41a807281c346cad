"""The steps of a plan, seen through its calls and fused groups."""

from collections.abc import Container, Iterable

from graphcert.interface import Executed, Step

CONTROL_FLOW = ("branch", "loop")


def flatten(steps: Iterable[Step], kinds: Container[str] = ("call",)) -> list[Step]:
    """The steps in order, with each of these kinds replaced by its body, where that is shown."""
    flat, pending = [], list(steps)[::-1]
    while pending:
        step = pending.pop()
        if step.body and step.kind in kinds:
            pending.extend(reversed(step.body))
        else:
            flat.append(step)
    return flat


def leaves(steps: Iterable[Step]) -> list[Step]:
    """The finest steps shown. Unlike those of `flatten`, some never touch memory."""
    return flatten(steps, ("call", "fused"))


def label(step: Step | Executed) -> str:
    """How a message names a step."""
    name = ", ".join(step.origins[:3]) or (step.name if isinstance(step, Step) else "")
    kind = step.op if step.role == "forward" else f"{step.role} {step.op}"
    return f"{kind} ({name})" if name else kind
