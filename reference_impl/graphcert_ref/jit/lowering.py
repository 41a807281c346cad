"""Says each kind of op in the recorder's terms. The formulas are the ops' own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node
from graphcert_ref.ir.graph import UPDATES
from graphcert_ref.jit.convolution import convolve_directly
from graphcert_ref.jit.recorder import Recorder
from graphcert_ref.jit.terms import Declined
from graphcert_ref.kernels.machine import plus, same
from graphcert_ref.ops.fused import Reducing, as_formula
from graphcert_ref.ops.joining import Concat
from graphcert_ref.ops.kinds import Composed, View
from graphcert_ref.ops.products import Gemm, MatMul
from graphcert_ref.ops.reductions import reduced_shape
from graphcert_ref.ops.updates import Accumulate, Assign, Settings, Update
from graphcert_ref.ops.views import Reshape


def record(
    to: Recorder, node: Node, inputs: Sequence[Array], outputs: Sequence[Array], scratch: Array
) -> None:
    """Raises `Declined` if the node is better left to its numpy kernel."""
    op, arrays = node.op, (*node.inputs, *node.outputs)
    if not inputs or not outputs or not all(value.size for value in arrays):
        raise Declined
    x, out = inputs[0], outputs[0]
    if isinstance(op, Composed):
        if not convolve_directly(to, op, inputs, out, scratch):
            op.perform(to, inputs, out, scratch)
    elif (formula := as_formula(node)) is not None:
        if isinstance(formula, Reducing):
            outputs = [to.reshape(out, reduced_shape(x.shape, formula.axes))]
        seen = (
            [to.reshape(a, formula.aligned(a.shape)) for a in side] for side in (inputs, outputs)
        )
        to.evaluate(formula.signature(), formula.formula, *seen)
    elif isinstance(op, MatMul) and min(x.ndim, inputs[1].ndim) > 1:
        to.multiply(x, inputs[1], out)
    elif isinstance(op, Gemm) and op.alpha == op.beta == 1:
        to.multiply(x.T if op.transA else x, inputs[1].T if op.transB else inputs[1], out)
        for bias in inputs[2:]:
            to.apply(plus, out, out, bias)
    elif isinstance(op, Reshape):
        to.apply(same, to.reshape(out, x.shape), x)
    elif isinstance(op, View):
        to.apply(same, out, op.select(x))
    elif isinstance(op, Concat):
        for part, slot in zip(inputs, op.slots(node), strict=True):
            to.apply(same, out[slot], part)
    elif isinstance(op, Assign):
        to.apply(*((plus, out, x) if isinstance(op, Accumulate) else (same, out)), inputs[1])
    elif isinstance(op, Update):
        _update(to, op, inputs, outputs)
    else:
        raise Declined


def _update(to: Recorder, op: Update, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    weight, gradient, settings, clock, *moments = inputs
    scalars = [settings[at, ...] for at in range(len(settings))]

    def formula(m: Any, updates: Any, *operands: Any) -> tuple[Any, ...]:
        s, done = Settings(*operands[: len(scalars)]), m.Cast(updates, to=np.dtype(float))
        return op.formula(m, s, op.schedule(s, done, m.Min(done, 1)), *operands[len(scalars) :])

    to.evaluate(op, formula, [clock[UPDATES, ...], *scalars, weight, gradient, *moments], outputs)
