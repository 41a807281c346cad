"""Names in a model, as the values that they stand for."""

from collections.abc import Mapping

from graphcert.interface.models import check_nesting
from graphcert_ref.ir import Graph, Node, Value


class Scope:
    """One ONNX graph or function body, being imported into `graph`.

    An inlined body shares its parent's graph. A real subgraph has its own, and turns each outer
    value that it reads into an input, noted in `captures`.
    """

    def __init__(
        self,
        graph: Graph,
        opsets: Mapping[str, int],
        parent: "Scope | None" = None,
        owner: Node | None = None,
        is_function: bool = False,
    ) -> None:
        self.graph = graph
        self.opsets = opsets
        self.parent = parent
        self.owner = owner
        """What nodes inherit: the call, If or Loop that the body belongs to."""
        self.is_function = is_function
        self.in_function: bool = is_function or (parent is not None and parent.in_function)
        self.is_conditional: bool = parent is not None and (
            parent.is_conditional or parent.graph is not graph
        )
        self.depth: int = parent.depth + 1 if parent else 0
        self.values: dict[str, Value | None] = {}
        self.captures: dict[Value, Value] = {}
        check_nesting(self.depth)

    def find(self, name: str) -> Value | None:
        """None for an operand that is left out."""
        if not name or name in self.values:
            return self.values.get(name)
        if self.parent is None or self.is_function:
            raise ValueError(
                f"{name!r} is read but not yet defined: it is missing, or the graph is cyclic "
                "or not in topological order"
            )
        outer = self.parent.find(name)
        return None if outer is None else self.capture(outer)

    def require(self, name: str) -> Value:
        value = self.find(name)
        if value is None:
            raise ValueError(f"{name!r} has no value")
        return value

    def capture(self, outer: Value) -> Value:
        """A value of the parent, as this scope sees it."""
        if self.parent is None or self.parent.graph is self.graph:
            return outer
        if outer not in self.captures:
            self.captures[outer] = self.graph.value(outer.name, outer.type, "outer")
            if outer.kind == "constant":
                self.captures[outer].kind, self.captures[outer].data = "constant", outer.data
        return self.captures[outer]

    def outer_operands(self) -> list[Value]:
        return [outer for outer in self.captures if outer.kind != "constant"]
