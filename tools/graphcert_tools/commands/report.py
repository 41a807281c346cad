"""`graphcert report`: merge shards, and compare backends or versions."""

import argparse
from pathlib import Path

from graphcert.interface.files import refuse_foreign
from graphcert.report.stream import merge_shards, read_report
from graphcert_tools.report.pages import Pages
from graphcert_tools.report.rendering import PAGE_MARK, write_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="a report, or a folder that `graphcert test --out` wrote; give the older run first",
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a self-contained page")
    parser.add_argument(
        "--markdown",
        type=Path,
        metavar="FILE",
        help="write the summary; with no file of either kind, it is printed",
    )


def run(arguments: argparse.Namespace) -> int:
    pages = Pages(merge_shards(map(read_report, arguments.runs)))
    for path in filter(None, (arguments.html, arguments.markdown)):
        refuse_foreign(path, PAGE_MARK)
    if arguments.html:
        write_page(arguments.html, pages.html())
    if arguments.markdown:
        write_page(arguments.markdown, pages.markdown())
    if not (arguments.html or arguments.markdown):
        print(pages.markdown(), end="")
    return 0
