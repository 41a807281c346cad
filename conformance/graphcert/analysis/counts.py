"""How often each node of the model runs."""

from collections import Counter
from collections.abc import Iterable, Mapping

from graphcert.interface import Executed, Step


def run_counts(
    steps: Iterable[Step | Executed], op_types: Mapping[str, str]
) -> dict[str, Counter[str]]:
    """For each node that shows up, its evaluations by role: "forward" and "recompute".

    A node may be lowered to several steps, or fused into one with others. So only steps of the
    node's own op are counted one by one, and any others of the same role count as one in all.
    """
    counts: dict[str, Counter[str]] = {}
    for step in steps:
        if step.role in ("forward", "recompute"):
            for node in set(step.origins):
                counts.setdefault(node, Counter())[step.role] += step.op == op_types.get(node)
    return {
        node: Counter({role: max(count, 1) for role, count in by_role.items()})
        for node, by_role in counts.items()
    }
