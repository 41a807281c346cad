"""Mutants that change a few words of one function of the reference, while it works for them."""

import builtins
import dis
import inspect
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from onnx import ModelProto

from graphcert.interface import Request
from graphcert_tools.mutants.catalogue import BrokenMutant, Mutant, register
from graphcert_tools.mutants.wrapping import Relay, reference


class _Edit(NamedTuple):
    mutant: str
    target: str
    old: str
    new: str


def slip(name: str, summary: str, target: str, old: str, new: str) -> None:
    """Register the reference, with `new` in place of `old` in the function `target`.

    The target is `module:function` or `module:Class.method`, inside `graphcert_ref`. `old` must
    occur in it exactly once; line breaks and indentation do not matter.
    """
    edit = _Edit(name, target, old, new)
    check = partial(_edited, edit)
    register(Mutant(name, summary, partial(_Slipped, edit), reference, True, check=check))


class _Slipped(Relay):
    def __init__(self, edit: _Edit, model: ModelProto, request: Request) -> None:
        self._function, self._code = _edited(edit)
        super().__init__(reference, model, request)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Swapping the code, not the name, reaches tables and imports that hold the function."""
        sound, self._function.__code__ = self._function.__code__, self._code
        try:
            return function(*arguments)
        finally:
            self._function.__code__ = sound


@cache
def _edited(edit: _Edit) -> tuple[FunctionType, CodeType]:
    try:
        found = resolve_name(f"graphcert_ref.{edit.target}")
        function = getattr(found, "fget", None) or getattr(found, "__func__", found)
        return function, _compile_with(function, edit.old, edit.new)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise BrokenMutant(f"{edit.mutant} no longer applies to {edit.target}: {error}") from None


def _compile_with(function: FunctionType, old: str, new: str) -> CodeType:
    sound = function.__code__
    body, first = inspect.getsourcelines(sound)
    words = r"\s+".join(map(re.escape, old.split()))
    edited, count = re.subn(words, lambda _: new, "".join(body))
    if count != 1:
        raise ValueError(f"{old!r} occurs {count} times")
    lines = Path(sound.co_filename).read_text(encoding="utf-8").splitlines(keepends=True)
    lines[first - 1 : first - 1 + len(body)] = [edited]
    module = compile("".join(lines), sound.co_filename, "exec")
    [code] = (code for code in _nested(module) if code.co_qualname == sound.co_qualname)
    # Otherwise a misspelt mutant would raise, and count as killed.
    steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    needed = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    if unknown := needed - function.__globals__.keys() - vars(builtins).keys():
        raise ValueError(f"its module does not define {', '.join(sorted(unknown))}")
    return code


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
