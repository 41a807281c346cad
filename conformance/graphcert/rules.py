"""The numbered rules, read from the pages of the specification."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from graphcert.interface.errors import unknown_name

_RULE = re.compile(r"^## ([A-Z]+-\d+) \((core|exact)\)[^\n]*\n+(.+?)(?:\n\n|\Z)", re.M | re.S)


@dataclass(frozen=True)
class Rule:
    """A heading such as `## INP-3 (core): title`, and the paragraph under it."""

    id: str
    exact: bool
    text: str
    page: str


def spec_folder() -> Path:
    package = Path(__file__).parent
    in_wheel = package / "spec"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "docs" / "spec"


@cache
def all_rules() -> dict[str, Rule]:
    return {
        rule_id: Rule(rule_id, level == "exact", " ".join(text.split()), page.name)
        for page in sorted(spec_folder().glob("*.md"))
        for rule_id, level, text in _RULE.findall(page.read_text(encoding="utf-8"))
    }


def rule(rule_id: str) -> Rule:
    rules = all_rules()
    if rule_id not in rules:
        raise unknown_name("rule", rule_id, rules)
    return rules[rule_id]
