"""The manual's commands and examples run as printed, and its links lead somewhere.

A page's `python` blocks run as one script, and then its `sh` blocks in order, in a scratch copy of
the checkout. Words after a block's language change that:

    no-run      too slow, or needs an engine, a download or the reader's own files
    NAME.EXT    the block is saved under this name first, for the page's commands to use

A block that installs, builds or runs a whole suite is never run. What is not run is still parsed,
and so is each command in a transcript (`$ ...`) or in running text.
"""

import argparse
import ast
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

import pytest
from doc_pages import Page
from troubled_backends import ENVIRONMENT, ROOT, python

from graphcert.cases.registry import entries
from graphcert.expectations.file import parse
from graphcert_tools.cli import COMMANDS, parser_for

PAGES = [Page(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"][
    "optional-dependencies"
]


def for_pages(wanted=lambda page: True):
    pages = {page.path.relative_to(ROOT).as_posix(): page for page in PAGES if wanted(page)}
    return pytest.mark.parametrize("page", pages.values(), ids=pages)


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


def is_long(words):
    if words[0] == "pytest" or words[:2] == ["graphcert", "test"]:
        return not flags_in(shlex.join(words)) & {"--case", "--fixtures"}
    return Path(words[0]).name in ("pip", "make", "git") or words[:2] == ["graphcert", "bench"]


def runnable(page, language):
    blocks = page.blocks(language)
    return [b.text for b in blocks if not b.marks and not any(map(is_long, b.commands))]


@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
@for_pages(lambda page: runnable(page, "python") or runnable(page, "sh"))
def test_examples_run(page, tmp_path):
    for name in ("docs", "examples", "expectations", "fixtures"):
        if (ROOT / name).is_dir() and any(f"{name}/" in block.text for block in page.blocks()):
            shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / "conformance").symlink_to(ROOT / "conformance")
    for name, text in page.files().items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    commands = [["sh", "-exc", script] for script in runnable(page, "sh")]
    if examples := runnable(page, "python"):
        (tmp_path / "example.py").write_text("\n\n".join(examples), encoding="utf-8")
        commands.insert(0, [sys.executable, "example.py"])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command in commands:
        options = {"cwd": tmp_path, "env": ENVIRONMENT | {"PATH": path}, "process_group": 0}
        with subprocess.Popen(command, **options) as process:
            try:
                assert process.wait(180) == 0
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)


def flags_of(parser):
    flags = flags_in(parser.format_help())
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            flags = flags.union(*map(flags_of, action.choices.values()))
    return flags


@cache
def pytest_flags():
    return flags_in(python("pytest", "tests/models", "--help").stdout)


def check_command(words, whole):
    """A command in running text need not be `whole`, and may have placeholders."""
    program, *rest = words
    program, line = Path(program).name, shlex.join(words)
    flags = {word.partition("=")[0] for word in rest if re.match("--[a-z]", word)}
    if program == "graphcert" and rest:
        assert rest[0] in [*COMMANDS, "--version", "--help", "COMMAND"], line
        assert flags <= flags_of(parser_for(rest)), line
        if whole and not flags & {"--version", "--help"}:
            parser_for(rest).parse_args(rest)
    elif program == "pytest":
        assert flags <= pytest_flags(), line
    elif program == "make":
        targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"))
        assert all(word in targets or "=" in word for word in rest), line
    elif program == "pip":
        assert not re.search(r"install (\S+ )*'?graphcert\b(?!/)(?!\S* ?@)", line), "give a path"
        for extras in re.findall(r"\[([a-z0-9,-]+)\]", line):
            assert EXTRAS.keys() >= set(extras.split(",")), line
    for glob in re.findall(r"--case[= ]'?([a-z][^\s']*)", line) if "--fixtures" not in line else ():
        assert entries([glob]), line
    for word in rest:
        if re.fullmatch(r"(docs|examples|tests)/[a-z0-9_./-]+", word):
            assert (ROOT / word).exists(), line


@for_pages()
def test_commands_and_code_parse(page):
    for block in page.blocks():
        assert all(mark == "no-run" or "." in mark for mark in block.marks), block.marks
        for words in block.commands:
            check_command(words, whole=True)
    for span in page.code_spans():
        if re.match("(graphcert|pytest|make|pip) ", span):
            check_command(shlex.split(span), whole=False)
    for block in page.blocks("python"):
        for node in ast.parse(block.text).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("graphcert"):
                exec(ast.unparse(node), {})
    for block in page.blocks("toml"):
        if tomllib.loads(block.text).keys() & {"expect", "loosen"}:
            parse(block.text)


@pytest.mark.parametrize(
    "line",
    [
        "graphcert fuzz --secs 3",
        "graphcert fuzzz",
        "pytest --backnd=x",
        "pytest --case no/such",
        "make nothing",
        "pip install '.[nothing]'",
        "python docs/absent.py",
    ],
)
def test_a_wrong_command_is_noticed(line):
    with pytest.raises(AssertionError):
        check_command(shlex.split(line), whole=False)


@for_pages(Page.links)
def test_links_resolve(page):
    for link in page.links():
        if not re.match(r"\w+:", link):
            name, _, anchor = link.partition("#")
            target = page.path.parent / name if name else page.path
            assert target.exists(), link
            assert not anchor or anchor in Page(target).anchors(), link
