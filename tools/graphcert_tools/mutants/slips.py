"""Mutants that change a few words of one function of the reference, while it works for them."""

import builtins
import dis
import inspect
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from onnx import ModelProto

from graphcert.interface import Request
from graphcert_tools.mutants.catalogue import BrokenMutant, Line, Mutant, register
from graphcert_tools.mutants.wrapping import Relay, reference


class _Edit(NamedTuple):
    mutant: str
    target: str
    old: str
    new: str


class _Edited(NamedTuple):
    function: FunctionType
    code: CodeType
    lines: frozenset[Line]


def slip(name: str, summary: str, target: str, old: str, new: str) -> None:
    """Register the reference, with `new` in place of `old` in the function `target`.

    The target is `module:function` or `module:Class.method`, inside `graphcert_ref`. `old` must
    occur in it exactly once; line breaks and indentation do not matter.
    """
    edit = _Edit(name, target, old, new)
    faulty = partial(_Slipped, edit)
    register(
        Mutant(name, summary, faulty, reference, True, changed_lines=lambda: _edited(edit).lines)
    )


class _Slipped(Relay):
    def __init__(self, edit: _Edit, model: ModelProto, request: Request) -> None:
        self._function, self._code, _ = _edited(edit)
        super().__init__(reference, model, request)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Swapping the code, not the name, reaches tables and imports that hold the function."""
        sound, self._function.__code__ = self._function.__code__, self._code
        try:
            return function(*arguments)
        finally:
            self._function.__code__ = sound


@cache
def _edited(edit: _Edit) -> _Edited:
    try:
        found = resolve_name(f"graphcert_ref.{edit.target}")
        function = getattr(found, "fget", None) or getattr(found, "__func__", found)
        return _compile_with(function, edit.old, edit.new)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise BrokenMutant(f"{edit.mutant} no longer applies to {edit.target}: {error}") from None


def _compile_with(function: FunctionType, old: str, new: str) -> _Edited:
    sound = function.__code__
    body, first = inspect.getsourcelines(sound)
    text = "".join(body)
    found = list(re.finditer(r"\s+".join(map(re.escape, old.split())), text))
    if len(found) != 1:
        raise ValueError(f"{old!r} occurs {len(found)} times")
    start, end = found[0].span()
    lines = Path(sound.co_filename).read_text(encoding="utf-8").splitlines(keepends=True)
    lines[first - 1 : first - 1 + len(body)] = [text[:start], new, text[end:]]
    module = compile("".join(lines), sound.co_filename, "exec")
    [code] = (code for code in _nested(module) if code.co_qualname == sound.co_qualname)
    # Otherwise a misspelt mutant would raise, and count as killed.
    steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    needed = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    if unknown := needed - function.__globals__.keys() - vars(builtins).keys():
        raise ValueError(f"its module does not define {', '.join(sorted(unknown))}")
    numbers = range(first + text.count("\n", 0, start), first + text.count("\n", 0, end) + 1)
    names = (inner.co_qualname for inner in _nested(sound))
    return _Edited(function, code, frozenset(product(names, numbers)))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
