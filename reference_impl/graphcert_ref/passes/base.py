"""What a pass is, and where it gives its reasons."""

from abc import ABC, abstractmethod

from graphcert_ref.ir import Module, Node


class Decisions:
    """Why the passes did what they did. A node's reasons become the notes of its plan step."""

    def record(self, node: Node, reason: str) -> None:
        """Give a reason such as "not in place: h2 is an anchor"."""
        node.notes += (reason,)


class Pass(ABC):
    """Takes valid IR to valid IR. A subclass is a frozen dataclass whose fields are its options."""

    name: str
    """What `stop_after` and `disabled_passes` call it."""

    @abstractmethod
    def run(self, module: Module, log: Decisions) -> None:
        """Change the module. `module.graphs()` gives the subgraphs too."""


class Skip(Pass):
    """Holds the position of a pass that is turned off, so that `stop_after` can still name it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def run(self, module: Module, log: Decisions) -> None:
        pass
