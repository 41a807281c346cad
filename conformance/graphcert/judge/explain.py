"""A case's result in words."""

from textwrap import fill, indent

from graphcert.judge.verdict import CaseResult
from graphcert.rules import rule


def explain(result: CaseResult) -> str:
    """Each fault with the rule that it breaks; failing that, why anything was unsupported."""
    paragraphs = [f"{result.id}: {result.outcome}"]
    for verdict in result.faults:
        broken = rule(verdict.rule)
        heading = f"{broken.id} ({'exact' if broken.exact else 'core'}): {broken.text}"
        paragraphs.append(f"{fill(heading, 96)}\n{indent(verdict.message, '  ')}")
    if not result.faults:
        paragraphs += dict.fromkeys(
            v.message for v in result.verdicts if v.outcome == "unsupported"
        )
    return "\n".join(paragraphs)
