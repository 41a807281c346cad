"""A conformance kit for the passes of ONNX compilers.

The names of `graphcert.interface` are offered here too. They load on first use, because every
pytest run in an environment imports this package.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphcert.interface import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        interface = import_module("graphcert.interface")
        if name not in interface.__all__:
            raise AttributeError(f"module 'graphcert' has no attribute {name!r}")
        return getattr(interface, name)
