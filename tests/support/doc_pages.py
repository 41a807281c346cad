"""The code, commands and links of a Markdown page."""

import re
import shlex
from dataclasses import dataclass

from markdown_it import MarkdownIt


@dataclass(frozen=True)
class Block:
    language: str
    marks: list[str]
    """The words after the language, which Markdown viewers do not show."""
    text: str

    @property
    def commands(self):
        """Each as a list of words. Outside `sh`, only lines that start with `$ ` are commands."""
        lines = self.text.replace("\\\n", " ").splitlines()
        if self.language != "sh":
            lines = [line[2:] for line in lines if line.startswith("$ ")]
        commands = []
        for line in lines:
            commands.append([])
            for word in shlex.split(line, comments=True):
                if word in ("&&", "||", "|", ">", ">>"):
                    commands.append([])
                elif commands[-1] or not re.match(r"\w+=", word):
                    commands[-1].append(word)
        return list(filter(None, commands))


class Page:
    def __init__(self, path):
        self.path = path
        self._tokens = MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))
        self._inline = [child for token in self._tokens for child in token.children or ()]

    def blocks(self, *languages):
        fences = [(t.info.split() or [""], t.content) for t in self._tokens if t.type == "fence"]
        found = [Block(language, marks, text) for (language, *marks), text in fences]
        return [block for block in found if not languages or block.language in languages]

    def files(self):
        """Blocks that are marked with the same file name make up that file."""
        files = {}
        for block in self.blocks():
            for name in filter(lambda mark: "." in mark, block.marks):
                files[name] = files.get(name, "") + block.text + "\n\n"
        return files

    def code_spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    def links(self):
        targets = (token.attrs.get("href") or token.attrs.get("src") for token in self._inline)
        return list(filter(None, targets))

    def anchors(self):
        """As GitHub makes them from headings."""
        opened = [at for at, token in enumerate(self._tokens) if token.type == "heading_open"]
        titles = (self._tokens[at + 1].content.lower() for at in opened)
        return {re.sub(r"[^\w\- ]", "", title).replace(" ", "-") for title in titles}
