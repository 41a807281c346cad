"""Binds each node to compiled kernels where it can, and runs neighbours as one piece."""

from collections.abc import Sequence
from itertools import groupby

from graphcert.interface import Array
from graphcert_ref.ir import Node
from graphcert_ref.jit import blas
from graphcert_ref.jit.jobs import Jobs, Stage
from graphcert_ref.jit.lowering import record
from graphcert_ref.jit.recorder import Recorder
from graphcert_ref.jit.terms import Declined
from graphcert_ref.ops.definition import Kernel
from graphcert_ref.runtime.engine import Bound, Engine


class _Recorded:
    def __init__(self, stages: list[Stage], arrays: object) -> None:
        self.stages, self.arrays = stages, arrays

    def __call__(self) -> None:
        Jobs(self.stages, self.arrays)()


class JitEngine(Engine):
    """It uses as many threads as BLAS would, so OMP_NUM_THREADS and threadpoolctl apply."""

    def __init__(self) -> None:
        counts = [library.num_threads for library in blas.libraries().lib_controllers]
        self._recorder = Recorder(min(counts, default=1))

    def bind(
        self, node: Node, inputs: Sequence[Array], outputs: Sequence[Array], scratch: Array
    ) -> Kernel:
        self._recorder.stages = []
        try:
            record(self._recorder, node, inputs, outputs, scratch)
        except Declined:
            return super().bind(node, inputs, outputs, scratch)
        return _Recorded(self._recorder.stages, (self._recorder, inputs, outputs, scratch))

    def join(self, kernels: Sequence[Bound]) -> list[Bound]:
        joined: list[Bound] = []
        for is_recorded, group in groupby(kernels, lambda bound: isinstance(bound[1], _Recorded)):
            run = list(group)
            if is_recorded:
                parts = [kernel for _, kernel in run if isinstance(kernel, _Recorded)]
                stages = [stage for part in parts for stage in part.stages]
                run = [(run[0][0], Jobs(stages, [part.arrays for part in parts]))]
            joined += run
        return joined
