"""Slips in optimizers, accumulation, pipelining and state."""

from graphcert_tools.mutants.slips import slip

slip(
    "optimizers/first-step-dampened",
    "Dampening applies to the first step too.",
    "ops.updates:SGDUpdate.schedule",
    "s.dampening * started",
    "s.dampening",
)
slip(
    "optimizers/nesterov-old-velocity",
    "Nesterov looks ahead along the velocity of the step before.",
    "ops.updates:SGDUpdate.formula",
    "grad + velocity * s.momentum",
    "grad + moments[0] * s.momentum",
)
slip(
    "optimizers/decay-unscaled-with-loss",
    "Undoing the loss scale shrinks the weight decay too.",
    "ops.updates:SGDUpdate.formula",
    "w * s.weight_decay",
    "w * (s.weight_decay * s.gradient_scale)",
)
slip(
    "optimizers/epsilon-before-correction",
    "Adam adds epsilon before it corrects the second moment.",
    "ops.updates:AdamUpdate.formula",
    "m.Sqrt(second) / correction + s.eps",
    "(m.Sqrt(second) + s.eps) / correction",
)
slip(
    "optimizers/adamw-decay-without-rate",
    "AdamW's decay is not multiplied by the learning rate.",
    "ops.updates:AdamUpdate.formula",
    "1 - s.lr * s.weight_decay",
    "1 - s.weight_decay",
)
slip(
    "optimizers/count-stuck",
    "Adam corrects its bias as if every step were the first or second.",
    "ops.updates:AdamUpdate.schedule",
    "count = done + 1",
    "count = started + 1",
)
slip(
    "optimizers/per-weight-values-ignored",
    "The values for single weights are not used.",
    "passes.updates:step_for",
    "values = values.for_weight(weight)",
    "pass",
)
slip(
    "optimizers/new-values-ignored",
    "New values take effect only if they need a new plan.",
    "program:Program.set_optimizer",
    "_write_settings(variant.compilation.module, new)",
    "pass",
)
slip(
    "optimizers/new-term-ignored",
    "A decay or momentum that was zero at first can never be turned on.",
    "program:Program.set_optimizer",
    "self._variants.clear()",
    "pass",
)
slip(
    "accumulation/never-cleared",
    "Accumulators are cleared once a step, not once a batch.",
    "runtime.executor:Executor._run_batch",
    "for accumulator in self._accumulators:",
    "for accumulator in self._accumulators * (micro_batches[0] == 0):",
)
slip(
    "accumulation/mean-over-whole-step",
    "The mean divides by all the micro-batches of a step.",
    "passes.updates:step_for",
    "count = request.accumulation if",
    "count = request.accumulation * request.batches_per_step if",
)
slip(
    "accumulation/count-per-micro-batch",
    "The optimizer counts micro-batches as steps.",
    "runtime.executor:Executor._run_batch",
    "+= self._request.optimizer is not None",
    "+= len(micro_batches)",
)
slip(
    "accumulation/feeds-transposed",
    "Feeds are read with the batch axis changing fastest.",
    "runtime.executor:Executor._feed",
    "np.unravel_index(micro_batch, leading)",
    'np.unravel_index(micro_batch, leading, order="F")',
)
slip(
    "accumulation/every-nth-from-first",
    '"Every n-th batch" returns the first of each n.',
    "runtime.anchors:returned",
    "(m // each + 1) % kind",
    "(m // each) % kind",
)
slip(
    "accumulation/one-mask-per-step",
    "All micro-batches of a step draw the same Dropout mask.",
    "runtime.executor:Executor._run_batch",
    "clock[MICRO_BATCH] = first + micro_batch",
    "clock[MICRO_BATCH] = first + micro_batch * (len(self._stages) > 1)",
)
slip(
    "pipelining/stash-of-two",
    "Every stash is a double buffer, however many stages it spans.",
    "passes.pipeline:_ring",
    "np.zeros((slots,",
    "np.zeros((min(slots, 2),",
)
slip(
    "pipelining/stash-sized-by-first-reader",
    "A stash is as deep as its first reader needs.",
    "passes.pipeline:_ring",
    "stages[-1][0]",
    "stages[0][0]",
)
slip(
    "pipelining/inputs-not-stashed",
    "A later stage reads a feed directly, and sees a newer micro-batch.",
    "passes.pipeline:_source",
    "entry if value.producer is None else value.producer",
    "value.producer",
)
slip(
    "pipelining/not-drained",
    "The pipeline stops one tick before the last micro-batch is through.",
    "runtime.executor:Executor._run_batch",
    "len(self._stages) - 1):",
    "max(len(self._stages) - 2, 0)):",
)
slip(
    "pipelining/anchor-from-first-stage",
    "Anchors are collected when the first stage ends.",
    "runtime.executor:Executor.__init__",
    "stage = stages[value.producer.stage]",
    "pass",
)
slip(
    "state/arena-handed-out",
    "A result is a view of the arena.",
    "runtime.anchors:Collector.collect",
    "else source.copy()",
    "else source.copy() if len(self._wanted) > 1 else source",
)
slip(
    "state/plan-cached-by-size",
    "Feeds with as many elements as before reuse the old plan.",
    "program:Program._variant",
    "key = tuple(types.items())",
    "key = tuple((name, np.prod(t.shape or ())) for name, t in types.items())",
)
slip(
    "state/clock-not-saved",
    "A loaded state leaves the random clock and the step count as they are.",
    "program:Program.load_state",
    "ours[...] = state.get(name, 0)",
    "ours[...] = ours if name == CLOCK else state.get(name, 0)",
)
slip(
    "state/same-draws-each-run",
    "The random clock does not move from run to run.",
    "runtime.executor:Executor.run",
    "clock[MICRO_BATCH] = first + total",
    "clock[MICRO_BATCH] = first",
)
slip(
    "state/statistics-momentum-reversed",
    "Running statistics move by momentum, not by 1 - momentum.",
    "ops.norms:BatchNormalization.moved",
    "old * self.momentum + batch * (1 - self.momentum)",
    "batch * self.momentum + old * (1 - self.momentum)",
)
slip(
    "optimizers/narrow-moments",
    "Moments and sums are kept in the weight's own narrow type.",
    "ops.updates:working_dtype",
    "dtype if dtype.itemsize >= 4 else np.dtype(np.float32)",
    "dtype",
)
