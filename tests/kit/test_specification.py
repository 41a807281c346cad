"""The specification and the suite cover each other."""

import re

from graphcert.cases import registry
from graphcert.judge.runner import FREE_CHECKS, RUNS_RULE
from graphcert.rules import all_rules, spec_folder


def test_every_rule_has_a_check_and_every_check_a_rule():
    cited = {check.rule for entry in registry.entries() for check in entry.build().checks}
    assert cited | {check.rule for check in FREE_CHECKS} | {RUNS_RULE} == all_rules().keys()


def test_every_rule_is_numbered_once_and_has_an_example_and_a_reason():
    pages = [page.read_text(encoding="utf-8") for page in spec_folder().glob("*.md")]
    sections = [s for page in pages for s in page.split("\n## ") if re.match(r"[A-Z]+-\d", s)]
    assert len(sections) == len(all_rules())
    assert not [s.split()[0] for s in sections if "Example" not in s or "Why" not in s]
