"""`graphcert test`: the suite under pytest, free of the current project's pytest settings."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from graphcert.interface.files import refuse_foreign, write_atomically
from graphcert.plugin.settings import Settings, add_options
from graphcert.report.stream import REPORT_NAME, read_report
from graphcert_tools.report.pages import Pages
from graphcert_tools.report.rendering import PAGE_MARK, write_page

_JUNIT_MARK = b'<testsuite name="graphcert"'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser.add_argument)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help=f"write {REPORT_NAME}, report.html, summary.md and junit.xml here",
    )
    parser.add_argument("--list", action="store_true", help="print the cases' ids, and run none")
    parser.add_argument("-n", "--jobs", metavar="N", help="the number of processes, or auto")
    parser.add_argument("pytest", nargs="*", metavar="-- ARG", help="more arguments for pytest")


def run(arguments: argparse.Namespace) -> int:
    out = arguments.out
    if out and not arguments.report:
        arguments.report = out / REPORT_NAME
    settings = Settings.of(arguments)
    if arguments.list:
        print(*(entry.id for entry in settings.selected()), sep="\n")
        return 0
    words = ["--pyargs", "graphcert", "-p", "graphcert.plugin", *settings.arguments()]
    words += [f"--config-file={os.devnull}", "--rootdir=.", "--noconftest", "--assert=plain"]
    words += ["-p", "no:cacheprovider", "-q", "-rN"]
    if arguments.jobs:
        words.append(f"--numprocesses={arguments.jobs}")
    words += arguments.pytest
    if out is None or settings.report is None:
        return min(int(pytest.main(words)), 2)
    return min(_with_pages(words, settings.report, out), 2)


def _with_pages(words: list[str], report: Path, out: Path) -> int:
    """A run that never starts leaves the last one's files as they are."""
    refuse_foreign(out / "report.html", PAGE_MARK)
    refuse_foreign(out / "summary.md", PAGE_MARK)
    refuse_foreign(out / "junit.xml", _JUNIT_MARK)
    before = _written_at(report)
    with TemporaryDirectory() as scratch:
        junit = Path(scratch, "junit.xml")
        status = pytest.main([f"--junitxml={junit}", "-o", "junit_suite_name=graphcert", *words])
        if _written_at(report) != before:
            pages = Pages([read_report(report)])
            write_page(out / "report.html", pages.html())
            write_page(out / "summary.md", pages.markdown())
            if junit.exists():  # the user's own --junitxml wins
                write_atomically(out / "junit.xml", junit.read_bytes())
            print(f"Wrote {out / 'report.html'}")
    return int(status)


def _written_at(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.is_file() else None
