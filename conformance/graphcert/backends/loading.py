"""Makes a `Backend` in this process from the text of `--backend`."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import entry_points
from operator import attrgetter
from typing import Any

from graphcert.backends.standard import StandardBackend
from graphcert.interface import Backend, BadInput
from graphcert.interface.errors import unknown_name

ENTRY_POINT_GROUP = "graphcert.backends"
FORMS = {
    "py": "py:MODULE:OBJECT",
    "onnx": "onnx:MODULE",
    "optimizer": "optimizer:MODULE:FUNCTION",
    "exec": "exec:COMMAND",
}
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
_EXTRAS = {"torch-inductor": "torch", "reference-jit": "jit"}  # the others have their own name


def check_spec(spec: str) -> None:
    """Raise `BadInput` for a wrong name or form, without importing the backend."""
    form, colon, target = spec.partition(":")
    if not colon:
        if spec not in (names := entry_points(group=ENTRY_POINT_GROUP).names):
            error = unknown_name("backend", spec, names)
            raise BadInput(f"{error}; or give one of {', '.join(FORMS.values())}")
    elif form not in FORMS:
        raise unknown_name("backend form", f"{form}:", FORMS.values())
    elif form == "exec":
        if not target.strip():
            raise BadInput("exec: needs a command")
    elif spec.count(":") != FORMS[form].count(":") or not all(
        word.isidentifier() for word in target.replace(":", ".").split(".")
    ):
        raise BadInput(f"backend {spec!r} is not of the form {FORMS[form]}, with dotted names")
    elif (module := target.partition(":")[0]).endswith(".py") and os.path.isfile(module):
        raise BadInput(f"name the module and not its file: {spec.replace('.py', '', 1)}")


def load_backend(spec: str, options: Mapping[str, str] | None = None) -> Backend:
    """Import and construct the backend. Modules are also looked for in the current folder."""
    check_spec(spec)
    for variable, value in _NO_TELEMETRY.items():
        os.environ.setdefault(variable, value)
    form, _, target = spec.partition(":")
    options = options or {}
    if form == "exec":
        raise BadInput("an exec: backend is another process, so it cannot run in this one")
    if target and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with _explaining_imports(spec):
        if not target:
            return _construct(entry_points(group=ENTRY_POINT_GROUP)[spec].load(), options)
        if form == "onnx":
            return StandardBackend(import_module(target), **options)
        if form == "py":
            return _construct(_member(target), options)
        if options:
            raise BadInput("an optimizer: backend takes no options")
        optimizers = import_module("graphcert.adapters.optimizers")
        backend: Backend = optimizers.OptimizerBackend(_member(target))
        return backend


@contextmanager
def _explaining_imports(spec: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"backend {spec!r} needs the module {error.name!r}, which is not installed"
        for point in entry_points(group=ENTRY_POINT_GROUP, name=spec):
            extra = _EXTRAS.get(spec, spec)
            if point.dist and extra in point.dist.metadata.get_all("Provides-Extra", []):
                message += (
                    f". Install the extra [{extra}]: in {point.dist.name}'s folder, "
                    f"run pip install '.[{extra}]'"
                )
        raise BadInput(message) from None


def _member(target: str) -> Any:
    module_name, _, name = target.partition(":")
    module = import_module(module_name)
    try:
        member = attrgetter(name)(module)
    except AttributeError:
        public = [known for known in vars(module) if not known.startswith("_")]
        raise unknown_name(f"member of {module_name}", name, public) from None
    if not callable(member) and not isinstance(member, Backend):
        raise BadInput(f"{target} is a {type(member).__name__}, not a Backend, class or function")
    return member


def _construct(source: Backend | Callable[..., Any], options: Mapping[str, str]) -> Backend:
    if isinstance(source, Backend):
        if options:
            raise BadInput("a Backend object takes no options; name its class instead")
        return source
    if isinstance(source, type) and not issubclass(source, Backend):
        raise BadInput(f"the class {source.__name__} is not a subclass of graphcert.Backend")
    signature = inspect.signature(source)
    if all(p.kind is not p.VAR_KEYWORD for p in signature.parameters.values()):
        for key in options.keys() - signature.parameters.keys():
            raise unknown_name("backend option", key, signature.parameters)
    try:
        signature.bind(**options)
    except TypeError as error:
        raise BadInput(f"{error}; give it as --backend-option KEY=VALUE") from None
    if not isinstance(backend := source(**options), Backend):
        raise BadInput(f"the backend must be a graphcert.Backend, not a {type(backend).__name__}")
    return backend
