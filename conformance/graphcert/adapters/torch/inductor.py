"""torch's compiler: AOT autograd and its partitioner, then inductor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import traceback
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import CheckpointPolicy

from graphcert.adapters.torch.framework import Torch
from graphcert.adapters.torch.program import TorchProgram
from graphcert.adapters.translation.forward import Forward
from graphcert.adapters.translation.framework import Tensor, Tensors
from graphcert.interface import Array, Graph, Plan, Request, Step, Unsupported
from graphcert.interface.plan import Role


class _Tracing(Torch):
    """Labels each traced operator. The partitioner, not `checkpoint`, acts on recompute marks."""

    def host(self, tensor: Tensor) -> Array:
        raise Unsupported("a traced graph needs its shapes and axes before it runs")

    @contextmanager
    def scope(self, node: int, recomputed: bool) -> Iterator[None]:
        with traceback.annotate({"node": node, "recomputed": recomputed}):
            yield

    def checkpoint(self, function: Callable[[Tensors], Tensors], operands: Tensors) -> Tensors:
        return function(operands)


class InductorProgram(TorchProgram):
    def __init__(self, forward: Forward, request: Request) -> None:
        super().__init__(forward, request)
        self._compiled: dict[Any, tuple[Callable[..., Any], list[Step]]] = {}
        self._steps: list[Step] = []

    def step(self, given: Tensors, probes: Tensors, number: int, seed: int) -> Tensors:
        from torch._inductor.scheduler import Scheduler

        def generate(scheduler: Any) -> Any:
            self._steps += map(self._kernel, scheduler.nodes)
            return original(scheduler)

        # A graph that came from the cache would not be scheduled. C++ objects are still cached.
        original = Scheduler.codegen
        settings = torch._inductor.config.patch(fx_graph_cache=False, compile_threads=1)
        with settings, patch.object(Scheduler, "codegen", generate):
            return super().step(given, probes, number, seed)

    def evaluate(self, given: Tensors, probes: Tensors) -> Tensors:
        operands = [*given.values(), *probes.values()]
        shapes = tuple((name, x.shape) for name, x in given.items())
        if shapes not in self._compiled:
            self._steps = []
            self._compiled[shapes] = self._compile([*given], [*probes], operands), self._steps
        function, self._steps = self._compiled[shapes]
        return dict(zip(self.wanted, function(*operands), strict=True))

    def plan(self) -> Plan:
        return Plan([Graph("main", self._steps)])

    def _compile(self, given: list[str], probes: list[str], operands: list[Tensor]) -> Any:
        from torch._inductor.compile_fx import compile_fx

        def function(*operands: Tensor) -> list[Tensor]:
            fed = dict(zip(given, operands, strict=False))
            zeros = dict(zip(probes, operands[len(given) :], strict=True))
            values = self.forward(_Tracing(), fed, zeros, self.wanted)
            return [values[name] for name in self.wanted]

        with traceback.preserve_node_meta(), torch.no_grad(), torch.random.fork_rng([]):
            module = make_fx(function)(*operands)
        for node in module.graph.nodes if self.request.recompute else ():
            # A probe's sum has no label. Saving it would keep the value that it stands for.
            sources = [node, *node.all_input_nodes[:1]] if node.op == "call_function" else []
            if label := next(filter(None, (source.meta.get("custom") for source in sources)), None):
                policy = "MUST_RECOMPUTE" if label["recomputed"] else "MUST_SAVE"
                node.meta |= {"recompute": CheckpointPolicy[policy], "ac_graph_id": 0}
        self._detach_all_but_the_loss(module)
        return compile_fx(module, operands)

    def _detach_all_but_the_loss(self, module: Any) -> None:
        """Otherwise the backward graph takes a gradient, all zeros, for every anchor."""
        graph, output = module.graph, module.graph.output_node()
        with graph.inserting_before(output):
            results = [
                x if name == self.forward.loss else graph.call_method("detach", (x,))
                for name, x in zip(self.wanted, output.args[0], strict=True)
            ]
        output.args = (results,)
        module.recompile()

    def _kernel(self, kernel: Any) -> Step:
        """One scheduled kernel, with a step in its body for each operator that it computes."""
        from torch._inductor.virtualized import V

        backward, body = V.graph.is_backward, []
        sources = {source for part in kernel.get_nodes() for source in part.node.get_origins()}
        for source in sorted(source for source in sources if source.op == "call_function"):
            role: Role = "forward"
            if getattr(source.target, "is_view", False):
                continue  # the partitioner repeats views freely, and they are no work
            if backward:
                from_forward = source.meta.get("partitioner_tag") == "is_forward"
                role = "recompute" if from_forward else "gradient"
            at = source.meta.get("custom", {}).get("node")
            name = "" if at is None else self.forward.nodes[at].name
            body.append(Step(str(source.target), role, [name] if name else []))
        prefix = "backward." if backward else "forward."
        writes = sorted(kernel.get_buffer_names())
        reads = sorted({read.name for read in kernel.read_writes.reads}.difference(writes))
        return Step(
            "extern" if kernel.is_extern() else "kernel",
            "gradient" if backward else "forward",
            sorted({name for step in body for name in step.origins}),
            [prefix + name for name in reads],
            [prefix + name for name in writes],
            kind="fused",
            name=prefix + kernel.get_name(),
            body=body,
        )
