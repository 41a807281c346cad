"""What the structural checks have in common: counts within bounds, and steps by node."""

from collections.abc import Collection, Iterable, Sequence

from graphcert.checks.base import Check, NothingToCheck, Violation
from graphcert.interface import Capability, Step

ORDER_AND_ORIGINS: tuple[Capability, ...] = (Capability.PLAN_ORDER, Capability.PLAN_ORIGINS)
ORDER_AND_BUFFERS: tuple[Capability, ...] = (Capability.PLAN_ORDER, Capability.PLAN_BUFFERS)


class Bounded(Check, frozen=True, kw_only=True):
    """A check that counts something."""

    exactly: int | None = None
    at_least: int = 0
    at_most: int | None = None

    def require(self, count: int, what: str, symptom: str, detail: str = "") -> None:
        """`what` and `symptom` are plural nouns; the second has no names in it."""
        low, high = (self.at_least, self.at_most) if self.exactly is None else [self.exactly] * 2
        seen = f"{count} ({detail})" if detail else str(count)
        if low is not None and count < low:
            bound = "exactly" if low == high else "at least"
            raise Violation(f"{bound} {low} {what}", seen, f"too few {symptom}")
        if high is not None and count > high:
            bound = "exactly" if low == high else "at most"
            raise Violation(f"{bound} {high} {what}", seen, f"too many {symptom}")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def forward_positions(steps: Sequence[Step]) -> dict[str, list[int]]:
    """Where each node's forward steps are."""
    positions: dict[str, list[int]] = {}
    for at, step in enumerate(steps):
        for node in step.origins if step.role == "forward" else ():
            positions.setdefault(node, []).append(at)
    return positions


def require_shown(nodes: Iterable[str], shown: Collection[str]) -> None:
    if missing := [node for node in nodes if node not in shown]:
        raise NothingToCheck(f"no step has its origin in {listed(missing)}")
