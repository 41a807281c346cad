"""The specification and the suite cover each other, and each case is valid and its own."""

import re
from collections import defaultdict

import onnx
import pytest

from graphcert.cases import registry
from graphcert.checks.values import RightValues
from graphcert.judge.runner import FREE_CHECKS, RUNS_RULE
from graphcert.oracle.cache import digest
from graphcert.rules import all_rules, spec_folder


@pytest.fixture(scope="module")
def own_cases():
    areas = [area for area in registry.areas() if area != "onnx"]
    return [entry.build() for entry in registry.entries(areas)]


def test_every_model_is_valid(own_cases):
    for case in own_cases:
        try:
            onnx.checker.check_model(case.model, full_check=True)
        except Exception as error:
            pytest.fail(f"{case.id}: {error}")


def test_no_two_cases_ask_the_same(own_cases):
    by_content = defaultdict(list)
    for case in own_cases:
        # A case that cites another rule for the same values would catch nothing new.
        checks = [check for check in case.checks if not isinstance(check, RightValues)]
        key = digest(case.model.SerializeToString(), case.request, case.runs, checks)
        by_content[key].append(case.id)
    assert len(by_content) >= 3000
    assert [ids for ids in by_content.values() if len(ids) > 1] == []


def test_every_rule_has_a_check_and_every_check_a_rule(own_cases):
    node_tests = [entry.build() for entry in registry.entries(["onnx/relu", "onnx/bernoulli"])]
    cited = {check.rule for case in own_cases + node_tests for check in case.checks}
    assert cited | {check.rule for check in FREE_CHECKS} | {RUNS_RULE} == all_rules().keys()


def test_every_rule_is_numbered_once_and_has_an_example_and_a_reason():
    pages = [page.read_text(encoding="utf-8") for page in spec_folder().glob("*.md")]
    sections = [s for page in pages for s in page.split("\n## ") if re.match(r"[A-Z]+-\d", s)]
    assert len(sections) == len(all_rules())
    assert not [s.split()[0] for s in sections if "Example" not in s or "Why" not in s]
