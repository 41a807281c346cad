"""Reduces a failure, saves it and says so: the part that `check` and `reduce` have in common."""

import argparse
import re
from pathlib import Path

from onnx import NodeProto

from graphcert.backends.engines import EngineChoice
from graphcert.cases.case import Case
from graphcert.fixtures.writing import write_fixture
from graphcert.judge.explain import explain
from graphcert.judge.runner import Judge
from graphcert.judge.verdict import CaseResult
from graphcert_tools.arguments import positive
from graphcert_tools.reduce import writeup
from graphcert_tools.reduce.search import Reduction, reduce


def add_reduce_options(parser: argparse.ArgumentParser, command: str, seconds: float) -> None:
    parser.add_argument(
        "--reduce-seconds",
        type=positive(float),
        default=seconds,
        metavar="SECONDS",
        help="the time for shrinking one failure (default: %(default)g)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("graphcert-out", command),
        metavar="DIR",
        help="each reduced failure gets a folder here (default: %(default)s)",
    )


def _exported_from(node: NodeProto) -> str:
    """PyTorch names nodes by number, but notes the modules and the line that each came from."""
    notes = {note.key: note.value for note in node.metadata_props}
    modules = re.findall(r"/([^/:]+): ", notes.get("namespace", ""))[-2:-1]
    frames = re.findall(r'File "(.*)", line (\d+)', notes.get("pkg.torch.onnx.stack_trace", ""))
    lines = [f"{path!r}, line {line}" for path, line in frames[-1:]]
    return " in ".join([*map(repr, modules), *lines])


def reduce_and_save(
    judge: Judge, case: Case, result: CaseResult, arguments: argparse.Namespace
) -> Reduction:
    print(explain(result), flush=True)
    arguments.out.mkdir(parents=True, exist_ok=True)  # fail now, and not after the search
    reduction = reduce(judge, case, result, arguments.reduce_seconds)
    if reduction.first_wrong is not None:
        node = case.model.graph.node[reduction.first_wrong]
        place = f"{reduction.first_wrong + 1} of {reduction.nodes_before}"
        print(f"first wrong node: {node.name!r} ({node.op_type}, {place})")
        if source := _exported_from(node):
            print(f"  exported from {source}")
    folder = arguments.out / writeup.folder_name(reduction)
    choice, backend = EngineChoice.of(arguments), judge.engine.description
    write_fixture(folder, writeup.write_up(reduction, case.id, choice, backend))
    outcome = f"{writeup.sizes(reduction)}: {writeup.headline(reduction)}"
    print(f"reduced {outcome}. {reduction.note}".rstrip())
    print(f"{writeup.cure_text(reduction)}\nwrote {folder}; start with report.md")
    return reduction
