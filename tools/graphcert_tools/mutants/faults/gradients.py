"""Slips in differentiation."""

from graphcert_tools.mutants.slips import slip

slip(
    "gradients/fan-out-overwrites",
    "A second contribution to a gradient replaces the first.",
    "passes.autodiff:backpropagate",
    "parts.setdefault(value, []).append(part)",
    "parts[value] = [part]",
)
slip(
    "gradients/same-operand-once",
    "A node that reads one value twice contributes once.",
    "passes.autodiff:_apply_rule",
    "return found",
    "return list(dict(found).items())",
)
slip(
    "gradients/first-result-only",
    "A node is skipped unless its first result leads to the loss.",
    "passes.autodiff:backpropagate",
    "for v in node.outputs):",
    "for v in node.outputs[:1]):",
)
slip(
    "gradients/gather-overwrites",
    "A repeated index gets the gradient of its last use only.",
    "ops.indexing:GatherGrad.run",
    "_combine_at(np.add, out, indices, dy, self.axis)",
    "out[(slice(None),) * self.axis + (indices,)] = dy",
)
slip(
    "gradients/ties-each-get-all",
    "Each of several equal maxima gets the whole gradient.",
    "ops.reductions:ReduceMaxGrad.formula",
    "dy / m.ReduceSum(m.Cast(wins, to=dy.dtype), axes=self.axes)",
    "dy",
)
slip(
    "gradients/max-ties-each-get-all",
    "Equal operands of Max each get the whole gradient.",
    "ops.elementwise:MaxGrad.formula",
    "dy / count",
    "dy",
)
slip(
    "gradients/product-divides-by-zero",
    "The gradient of a product divides by each factor.",
    "ops.reductions:ReduceProd.spread",
    "factors, zeros = without_zeros(x)",
    "factors, zeros = x, x * 0",
)
slip(
    "gradients/mean-counts-first-axis",
    "A mean over several axes divides by the first one's size.",
    "ops.reductions:ReduceMean.spread",
    "self._count(x.shape)",
    "prod(x.shape[axis] for axis in self.axes[:1])",
)
slip(
    "gradients/transpose-not-inverted",
    "The gradient of Transpose applies the same permutation.",
    "ops.views:Transpose.gradient",
    "g(Transpose(inverse(self.perm)), at.grad)",
    "g(self, at.grad).reshape(at.inputs[0].shape)",
)
slip(
    "gradients/gemm-beta-dropped",
    "The gradient of Gemm's bias leaves out beta.",
    "ops.products:Gemm.gradient",
    "factor=self.beta",
    "factor=1.0",
)
slip(
    "gradients/cumsum-not-exclusive",
    "The gradient of CumSum is never exclusive.",
    "ops.reductions:CumSum.gradient",
    "self.exclusive,",
    "False,",
)
slip(
    "gradients/scatter-keeps-overwritten",
    "Elements that a scatter replaced still get a gradient.",
    "ops.indexing:Scatter.gradient",
    "g(self, dy, indices, g.full(updates.shape, 0, dy.dtype))",
    "dy",
)
slip(
    "gradients/frozen-norm-epsilon",
    "The gradient of an inference BatchNormalization leaves out epsilon.",
    "ops.norms:FrozenBatchNormalization.gradient",
    "variance + self.epsilon",
    "variance",
)
slip(
    "gradients/if-first-result",
    "Only the first result of an If passes its gradient back.",
    "passes.autodiff:_backward_branch",
    "backpropagate(graph, seeds, targets)",
    "backpropagate(graph, seeds[:1], targets)",
)
slip(
    "gradients/dropout-unscaled",
    "The gradient of Dropout is masked, but not scaled.",
    "ops.random:Dropout.gradient",
    "g(self, at.grad,",
    "g(self, at.grad * (1 - self.ratio),",
)
