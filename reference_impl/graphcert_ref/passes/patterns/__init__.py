"""The optional patterns: local rewrites, applied until none matches."""

from collections.abc import Collection
from dataclasses import dataclass

from graphcert_ref.ir import Graph, Module
from graphcert_ref.ops.foreign import Foreign
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.patterns import simplify, softmax
from graphcert_ref.passes.patterns.table import PATTERNS, Rewrite

__all__ = ["PATTERNS", "Patterns", "simplify", "softmax"]


@dataclass(frozen=True)
class Patterns(Pass):
    name = "patterns"
    enabled: Collection[str]

    def run(self, module: Module, log: Decisions) -> None:
        for graph in module.graphs():
            self._rewrite(graph, log)

    def _rewrite(self, graph: Graph, log: Decisions) -> None:
        chosen = [(name, entry) for name, entry in PATTERNS.items() if name in self.enabled]
        by_op: dict[str, list[tuple[str, Rewrite]]] = {}
        pending, changed = graph.nodes[::-1], False
        while pending:
            node = pending.pop()
            if node.is_removed or isinstance(node.op, Foreign):
                continue
            if (op := node.op.name) not in by_op:
                by_op[op] = [(name, p.rewrite) for name, p in chosen if not p.ops or op in p.ops]
            for name, rewrite in by_op[op]:
                if name in (node.hint.exclude_patterns or ()):
                    continue
                first_new = len(graph.nodes)
                if (touched := rewrite(graph, node)) is not None:
                    for new in graph.nodes[first_new:]:
                        log.record(new, f"made from {op} by {name}")
                    pending.extend(touched)
                    changed = True
                    break
        if changed:
            graph.sort()
