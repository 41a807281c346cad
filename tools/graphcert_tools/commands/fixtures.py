"""`graphcert fixtures`: write cases to files, or verify such files."""

import argparse
from functools import partial
from pathlib import Path

from graphcert.cases.registry import areas, entries
from graphcert.fixtures.reading import folders
from graphcert.fixtures.record import json_schema
from graphcert.interface.errors import unknown_name
from graphcert_tools.fixtures import repository
from graphcert_tools.fixtures.folders import generate_one, verify_one
from graphcert_tools.processes import add_jobs_option, in_parallel

_PROBLEMS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    generate = actions.add_parser("generate", help="write cases to a folder")
    add = generate.add_argument
    add("--out", type=Path, required=True, metavar="DIR")
    add("--case", action="append", default=[], metavar="GLOB", help="only these; may be repeated")
    add("--smoke", action="store_true", help="only the smoke subset")
    add("--inference-only", action="store_true", help="only what any ONNX test runner can run")
    generate.set_defaults(act=_generate)

    verify = actions.add_parser("verify", help="check hashes, and derive the expected values again")
    verify.add_argument("folder", type=Path, metavar="DIR")
    verify.set_defaults(act=_verify)

    refresh = actions.add_parser("refresh", help="bring the repository's fixtures/ up to date")
    refresh.add_argument("folder", type=Path, nargs="?", default=Path("fixtures"), metavar="DIR")
    refresh.add_argument("--check", action="store_true", help="change nothing; exit 1 if stale")
    refresh.set_defaults(act=_refresh)

    actions.add_parser("schema", help="print the JSON Schema of case.json").set_defaults(
        act=_schema
    )
    for action in (generate, verify, refresh):
        add_jobs_option(action)


def run(arguments: argparse.Namespace) -> int:
    return int(arguments.act(arguments))


def _generate(arguments: argparse.Namespace) -> int:
    for glob in arguments.case:
        if not entries([glob], arguments.smoke):
            nearby = [entry.id for entry in entries([glob.partition("/")[0]], arguments.smoke)]
            raise unknown_name("case", glob, nearby or areas())
    ids = [entry.id for entry in entries(arguments.case, arguments.smoke)]
    arguments.out.mkdir(parents=True, exist_ok=True)
    write = partial(generate_one, arguments.out, arguments.inference_only)
    print(f"wrote {sum(in_parallel(write, ids, arguments.jobs)):,} fixtures to {arguments.out}")
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    found = folders(arguments.folder)
    problems = list(filter(None, in_parallel(verify_one, found, arguments.jobs)))
    print(*problems, f"{len(found) - len(problems):,} of {len(found):,} fixtures verify", sep="\n")
    return int(bool(problems))


def _refresh(arguments: argparse.Namespace) -> int:
    problems = repository.stale(arguments.folder, not arguments.check, arguments.jobs)
    for problem in problems[:_PROBLEMS_SHOWN]:
        print(problem)
    if not problems:
        print(f"{arguments.folder} is up to date")
    elif arguments.check:
        print(f"{len(problems):,} stale; run `graphcert fixtures refresh` and commit the result")
    else:
        print(f"{len(problems):,} brought up to date")
    return int(arguments.check and bool(problems))


def _schema(_: argparse.Namespace) -> int:
    print(json_schema().decode(), end="")
    return 0
