"""What turns a placed node into a kernel."""

from collections.abc import Sequence

from graphcert.interface import Array
from graphcert_ref.ir import Node
from graphcert_ref.ops.definition import Kernel

Bound = tuple[Node, Kernel]


class Engine:
    """Runs each op's own numpy kernel. Another engine overrides `bind` where it is faster."""

    def bind(
        self, node: Node, inputs: Sequence[Array], outputs: Sequence[Array], scratch: Array
    ) -> Kernel:
        """Called once for each node, with views of the memory that the plan gave it."""
        return node.op.bind(inputs, outputs, scratch)

    def join(self, kernels: Sequence[Bound]) -> list[Bound]:
        """Called once for each stretch of kernels that always run one after another."""
        return list(kernels)
