"""Every way to extend a random graph. A new op needs one function with `@move` in this folder."""

from graphcert_tools.fuzz.moves import blocks, elementwise, layers, views
from graphcert_tools.fuzz.moves.table import MOVES

__all__ = ["MOVES", "blocks", "elementwise", "layers", "views"]
