"""The reproducers are valid models, show their faults, and agree with the page of results."""

import re
import runpy
from pathlib import Path

import onnx
import pytest

from graphcert.cases import registry

DOCS = Path(__file__).parent.parent / "docs"
FOLDER = DOCS / "reproducers"
RESULTS = (DOCS / "results.md").read_text(encoding="utf-8")
run = runpy.run_path(str(FOLDER / "run.py"))["main"]


def texts(engine="*"):
    return {p: p.read_text(encoding="utf-8") for p in sorted(FOLDER.glob(f"{engine}/*.onnxtxt"))}


def test_the_results_link_to_every_reproducer_and_to_no_other():
    linked = {FOLDER / name for name in re.findall(r"\(reproducers/([\w-]+/[\w.-]+)\)", RESULTS)}
    assert linked == {*texts(), *FOLDER.glob("*/*.py")}


def test_the_results_name_only_cases_that_exist():
    named = set(re.findall(r"\| `([a-z]+/[\w.+-]+/[\w.+-]+)` \|", RESULTS))
    assert named
    assert named <= {entry.id for entry in registry.entries()}


def test_every_reproducer_is_a_valid_model():
    for text in texts().values():
        onnx.checker.check_model(onnx.parser.parse_model(text), full_check=True)


OPTIMISER_FAULTS = {
    path: text
    for path, text in texts("onnxruntime").items()
    if not re.search('crashes|option unoptimised|"", ""', text)
}


@pytest.mark.parametrize("path", OPTIMISER_FAULTS, ids=lambda path: path.stem)
def test_a_fault_of_onnxruntime_shows_only_with_its_optimiser_on(path, tmp_path):
    with pytest.raises(Exception, match=r"should be|ONNXRuntimeError|Failed to find|the same"):
        run(path)
    unoptimised = tmp_path / "onnxruntime" / path.name
    unoptimised.parent.mkdir()
    unoptimised.write_text("# option unoptimised\n" + OPTIMISER_FAULTS[path], encoding="utf-8")
    run(unoptimised)
