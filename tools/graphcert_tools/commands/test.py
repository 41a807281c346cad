"""`graphcert test`: the suite under pytest, free of the current project's pytest settings."""

import argparse
import os
from pathlib import Path

import pytest

from graphcert.plugin.settings import Settings, add_options
from graphcert.report.stream import REPORT_NAME, read_report, refuse_foreign
from graphcert_tools.report.pages import Pages
from graphcert_tools.report.rendering import PAGE_MARK, write_page

_JUNIT_MARK = b'name="graphcert"'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser.add_argument)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help=f"write {REPORT_NAME}, report.html, summary.md and junit.xml here",
    )
    parser.add_argument("-n", "--jobs", metavar="N", help="the number of processes, or auto")
    parser.add_argument("pytest", nargs="*", metavar="-- ARG", help="more arguments for pytest")


def run(arguments: argparse.Namespace) -> int:
    out = arguments.out
    if out and not arguments.report:
        arguments.report = out / REPORT_NAME
    settings = Settings.of(arguments)
    words = ["--pyargs", "graphcert", "-p", "graphcert.plugin", *settings.arguments()]
    words += [f"--config-file={os.devnull}", "--rootdir=.", "--noconftest", "--assert=plain"]
    words += ["-p", "no:cacheprovider", "-q", "-rN"]
    if arguments.jobs:
        words.append(f"--numprocesses={arguments.jobs}")
    if out:
        refuse_foreign(out / "report.html", PAGE_MARK)
        refuse_foreign(out / "summary.md", PAGE_MARK)
        refuse_foreign(out / "junit.xml", _JUNIT_MARK)
        words += [f"--junitxml={out / 'junit.xml'}", "-o", "junit_suite_name=graphcert"]
    status = int(pytest.main([*words, *arguments.pytest]))
    if out and settings.report and settings.report.is_file():
        pages = Pages([read_report(settings.report)])
        write_page(out / "report.html", pages.html())
        write_page(out / "summary.md", pages.markdown())
        print(f"Wrote {out / 'report.html'}")
    return min(status, 2)
