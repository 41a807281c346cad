"""The templates, and the writing of what they make."""

import re
from functools import cache
from pathlib import Path

import jinja2

from graphcert.interface.files import refuse_foreign, write_atomically

PAGE_MARK = b"<!-- graphcert page -->"
"""Every page and summary opens with this comment, which lets us replace it later."""

# An underscore between two letters or digits means nothing, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$@!]|(?<![^\W_])_|_(?![^\W_])")


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(mark=PAGE_MARK.decode(), **values)


def write_page(path: Path, text: str) -> None:
    refuse_foreign(path, PAGE_MARK)
    write_atomically(path, text.encode())


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("graphcert_tools.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"inline": inline_markdown, "block": _code_block}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def inline_markdown(text: object) -> str:
    """Text that stays text, on one line, even in a table."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def _code_block(text: str) -> str:
    """Indented, since no text can close such a block, as it could a fence."""
    return "\n".join(f"    {line}" for line in text.splitlines())
