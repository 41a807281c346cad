"""`graphcert doctor`: is the adapter wired correctly?"""

import argparse
from textwrap import indent

from graphcert.backends.engines import EngineChoice, add_engine_options
from graphcert.interface import Capability, Description
from graphcert_tools.doctor import examine

_CONCLUSIONS = {
    "adapter": "The adapter is miswired. Mend it before you trust any result of the suite.",
    "engine": "The adapter is wired correctly, but the engine behind it has a fault.",
    "advice": "The adapter is wired correctly. Follow the advice, or many cases will fail alike.",
    "ok": "The adapter is wired correctly. Run the suite next.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_engine_options(parser.add_argument)


def run(arguments: argparse.Namespace) -> int:
    verdicts = set()
    with EngineChoice.of(arguments).open() as engine:
        _introduce(engine.description)
        for finding in examine(engine):
            verdicts.add(finding.verdict)
            label = (
                finding.verdict if finding.verdict in ("ok", "skipped") else finding.verdict.upper()
            )
            print(f"{label:8} {finding.question}", flush=True)
            if finding.message:
                print(indent(finding.message, " " * 11))
    worst = next(verdict for verdict in _CONCLUSIONS if verdict in verdicts | {"ok"})
    print(f"\n{_CONCLUSIONS[worst]}")
    return int(worst in ("adapter", "engine"))


def _introduce(backend: Description) -> None:
    print(f"{backend.label} started.")
    print(f"It declares: {', '.join(sorted(backend.capabilities)) or 'values only'}")
    shows = [c for c in Capability if c.startswith("plan.") and c not in backend.capabilities]
    if shows and not backend.borrowed_runner:
        print(f"More checks apply to a backend that also declares: {', '.join(shows)}")
    print()
