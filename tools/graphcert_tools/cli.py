"""Finds the command, runs it, and turns bad input into one message and exit code 2."""

import argparse
import io
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from importlib import import_module
from importlib.metadata import version

from graphcert.interface.errors import GraphcertError

COMMANDS = {
    "test": "run the suite on a backend and write reports",
    "doctor": "check that an adapter is wired correctly",
    "report": "merge shards, and compare backends or versions",
    "fixtures": "write cases to files, or verify such files",
    "fuzz": "look for faults in random graphs",
    "check": "test a backend on your own model",
    "reduce": "shrink a failure to a small reproducer",
    "compile": "show a model's plan, or export its training step",
    "mutants": "measure the suite's power on planted faults",
    "bench": "time graphcert beside its peers",
}


def parser_for(words: Sequence[str]) -> argparse.ArgumentParser:
    """Only the command that the words name is imported, so that it starts quickly."""
    parser = argparse.ArgumentParser(prog="graphcert")
    parser.add_argument("--version", action="version", version=version("graphcert"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in words[:1]:
            command = import_module(f"graphcert_tools.commands.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(run_command=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe's own encoding is narrower
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = parser_for(words).parse_args(words)
    try:
        return int(arguments.run_command(arguments))
    except BrokenPipeError:  # as in `graphcert report run | head`
        sys.stdout = io.StringIO()  # or the flush at exit would fail again
        return 141
    except (GraphcertError, OSError, MemoryError, BrokenExecutor) as error:
        print(f"graphcert: {str(error) or 'out of memory'}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
