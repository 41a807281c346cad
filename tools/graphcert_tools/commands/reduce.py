"""`graphcert reduce`: shrink a failure to a small reproducer."""

import argparse
from pathlib import Path

from graphcert.backends.engines import EngineChoice, add_engine_options
from graphcert.cases.case import Case
from graphcert.cases.registry import entries
from graphcert.fixtures import read_case
from graphcert.interface import BadInput, Unsupported
from graphcert.interface.errors import unknown_name
from graphcert.judge.explain import explain
from graphcert.judge.runner import Judge
from graphcert.judge.verdict import Outcome
from graphcert_tools.reduce.saving import add_reduce_options, reduce_and_save


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", metavar="CASE", help="the id of a case, or the folder of a fixture")
    add_engine_options(parser.add_argument)
    add_reduce_options(parser, "reduce", seconds=300)


def run(arguments: argparse.Namespace) -> int:
    case = _find(arguments.case)
    with EngineChoice.of(arguments).open() as engine:
        judge = Judge(engine, cache=False)
        result = judge.judge(case)
        if result.outcome is Outcome.UNSUPPORTED:
            raise Unsupported(explain(result))
        if not result.faults:
            print(f"{explain(result)}\nThere is nothing to reduce.")
            return 0
        reduce_and_save(judge, case, result, arguments)
    return 1


def _find(name: str) -> Case:
    if Path(name).is_dir():
        return read_case(Path(name))
    if Path(name).is_file():
        raise BadInput(f"{name} is a file. Give a fixture's folder, or use `graphcert check MODEL`")
    found = entries([name])
    if len(found) > 1:
        raise BadInput(f"{name!r} matches {len(found)} cases; give one, such as {found[0].id}")
    if not found:
        nearby = entries([name.partition("/")[0]])
        raise unknown_name("case or folder", name, [entry.id for entry in nearby])
    return found[0].build()
