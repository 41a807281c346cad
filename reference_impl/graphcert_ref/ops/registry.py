"""The table of ops. Every module of this package is loaded on first use, so a new one needs no
entry anywhere else."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from graphcert_ref.ops.definition import Op

CUSTOM_DOMAIN = "ai.graphcert"

_OpClass = TypeVar("_OpClass", bound="type[Op]")
_Loader = TypeVar("_Loader", bound=Callable[..., Any])
_classes: dict[str, "type[Op]"] = {}
_loaders: dict[tuple[str, str], Callable[..., Any]] = {}


def op(*onnx_names: str, domain: str = "") -> Callable[[_OpClass], _OpClass]:
    """Register a class: for the emitter under its own name, and for import under `onnx_names`."""

    def register(cls: _OpClass) -> _OpClass:
        assert cls.__name__ not in _classes, f"two ops are called {cls.__name__}"
        _classes[cls.__name__] = cls
        loads(*onnx_names, domain=domain)(cls.load)
        return cls

    return register


def loads(*onnx_names: str, domain: str = "") -> Callable[[_Loader], _Loader]:
    """Register `function(g, source)` to import ONNX ops that need no class, as `Op.load` does."""

    def register(loader: _Loader) -> _Loader:
        _loaders.update(((domain, name), loader) for name in onnx_names)
        return loader

    return register


@functools.cache
def classes() -> Mapping[str, "type[Op]"]:
    """Every op, by class name."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")
    return _classes


def loaders() -> Mapping[tuple[str, str], Callable[..., Any]]:
    """How to import each ONNX op that has a definition here, by domain and name."""
    classes()
    return _loaders
