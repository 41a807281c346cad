"""The compiler's own graph: values, nodes, ordering edges, effects and placement."""

from graphcert_ref.ir.graph import Graph, Module, Names
from graphcert_ref.ir.memory import Buffer, Layout, Place
from graphcert_ref.ir.node import Call, Node, Shape, Type, Value

__all__ = [
    "Buffer",
    "Call",
    "Graph",
    "Layout",
    "Module",
    "Names",
    "Node",
    "Place",
    "Shape",
    "Type",
    "Value",
]
