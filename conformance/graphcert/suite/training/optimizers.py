"""Update formulas, over several steps."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import uniform
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.values import Equals
from graphcert.interface import SGD, Adam, AdamW, Optimizer, gradient_of
from graphcert.suite._parts import ALL_ON, F32, dense, repeat_runs, smooth_loss, trained

# Large values, so that each term of a formula is well above the tolerance.
OPTIMIZERS: dict[str, Optimizer] = {
    "sgd": SGD(lr=0.2),
    "sgd_decay": SGD(lr=0.2, weight_decay=0.3),
    "sgd_loss_scale": SGD(lr=0.2, weight_decay=0.3, loss_scale=16.0),
    "sgd_momentum": SGD(lr=0.2, momentum=0.7),
    "sgd_momentum_decay": SGD(lr=0.2, momentum=0.7, weight_decay=0.3, loss_scale=0.25),
    "sgd_dampening": SGD(lr=0.2, momentum=0.7, dampening=0.4, weight_decay=0.1),
    "sgd_dampening_alone": SGD(lr=0.2, dampening=0.4),
    "sgd_nesterov": SGD(lr=0.2, momentum=0.7, nesterov=True),
    "sgd_nesterov_decay": SGD(
        lr=0.2, momentum=0.7, nesterov=True, weight_decay=0.3, loss_scale=8.0
    ),
    "sgd_per_weight": SGD(
        lr=0.2, weight_decay=0.3, per_weight={"w1": {"weight_decay": 0.0}, "w2": {"lr": 0.05}}
    ),
    "sgd_one_has_momentum": SGD(lr=0.2, per_weight={"w2": {"momentum": 0.7}}),
    "adam": Adam(lr=0.05),
    "adam_betas": Adam(lr=0.05, beta1=0.5, beta2=0.8),
    "adam_no_first_moment": Adam(lr=0.05, beta1=0.0, beta2=0.8),
    "adam_large_eps": Adam(lr=0.05, beta2=0.8, eps=0.1),
    "adam_decay": Adam(lr=0.05, weight_decay=0.3),
    "adam_loss_scale": Adam(lr=0.05, eps=0.1, weight_decay=0.3, loss_scale=16.0),
    "adam_per_weight": Adam(
        lr=0.05, per_weight={"w1": {"beta1": 0.5}, "w2": {"eps": 0.1, "beta2": 0.5}}
    ),
    "adamw": AdamW(lr=0.05),
    "adamw_decay": AdamW(lr=0.05, weight_decay=0.5, eps=0.01, loss_scale=4.0),
    "adamw_per_weight": AdamW(
        lr=0.05, weight_decay=0.5, per_weight={"w1": {"weight_decay": 0.0}, "w0": {"lr": 0.2}}
    ),
}
STEPS: dict[str, Mapping[str, Any]] = {
    "alone": {},
    "all_passes": {**ALL_ON, "recompute": "auto"},
    "batches": {"batches_per_step": 2},
    "summed": {"accumulation": 3},
    "averaged": {
        "accumulation": 2,
        "accumulation_reduction": "mean",
        "batches_per_step": 2,
        "inplace": True,
    },
}


def two_layers(g: CaseBuilder) -> tuple[Ref, Ref]:
    """The hidden activation and the loss of a network with weights w0, w1 (a bias) and w2."""
    h = g.Tanh(g.Add(dense(g, g.input("x", F32, (3, 4))), trained(g, [4], uniform(-0.5, 0.5))))
    return h, smooth_loss(g, dense(g, h))


@case(
    "training/optimizer",
    optimizer=OPTIMIZERS,
    step=STEPS,
    rule="TRN-1",
    where=lambda optimizer, step: "accumulation" not in step,
)
def formula(g: CaseBuilder, optimizer: Optimizer, step: Mapping[str, Any]) -> None:
    """State, first steps and the order of terms all show only over several updates."""
    _, loss = two_layers(g)
    g.train(loss, optimizer)
    g.anchor(loss, gradient_of("w0"))
    g.pin(**step)
    repeat_runs(g, 2 if "batches_per_step" in step else 3)


case(
    "training/accumulated",
    optimizer=OPTIMIZERS,
    step=STEPS,
    rule="TRN-4",
    where=lambda optimizer, step: "accumulation" in step,
)(formula)

STATED = {
    "momentum": (SGD(lr=0.25, momentum=1.0), 1.5),
    "nesterov": (SGD(lr=0.25, momentum=1.0, nesterov=True), 2.25),
}


def _sum_of_scalars(g: CaseBuilder, starts: Sequence[float]) -> Ref:
    """The sum stays positive, so each weight's gradient is one."""
    total = g.input("x", F32, (), values=3.1415)
    for start in starts:
        total = g.Add(total, trained(g, (), start))
    loss: Ref = g.Abs(total)
    return loss


@case("training/stated", rule="TRN-1", stated=STATED)
def stated(g: CaseBuilder, stated: tuple[Optimizer, float]) -> None:
    """Three updates that can be worked out on paper, and are exact in float32."""
    optimizer, fall = stated
    g.train(_sum_of_scalars(g, [100, 200]), optimizer)
    g.anchor("w0", "w1")
    g.pin(batches_per_step=3, returns={"w0": "final", "w1": "final"})
    g.check(Equals("TRN-1", "w0", 100 - fall), Equals("TRN-1", "w1", 200 - fall))


SCHEDULES: dict[str, tuple[Optimizer, Mapping[str, Any]]] = {
    "sgd_lr": (SGD(lr=0.2), {"lr": 0.05}),
    "sgd_lr_from_zero": (SGD(lr=0.0, momentum=0.7), {"lr": 0.2}),
    "sgd_lr_with_momentum": (
        SGD(lr=0.2, weight_decay=0.1, momentum=0.3, dampening=0.4),
        {"lr": 0.3},
    ),
    "sgd_momentum": (SGD(lr=0.2, momentum=0.9), {"momentum": 0.3}),
    "sgd_dampening": (SGD(lr=0.2, momentum=0.5), {"dampening": 0.5}),
    "sgd_decay_from_zero": (SGD(lr=0.2, momentum=0.5), {"weight_decay": 0.4}),
    "sgd_loss_scale": (SGD(lr=0.2, momentum=0.5), {"loss_scale": 32.0}),
    "sgd_per_weight": (
        SGD(lr=0.1, loss_scale=10.0, per_weight={"w1": {"lr": 0.2}}),
        {"per_weight": {"w1": {"lr": 0.5}}},
    ),
    "sgd_common_value": (SGD(lr=0.1, per_weight={"w1": {"lr": 0.1}}), {"lr": 0.3}),
    "adam_lr": (Adam(lr=0.05), {"lr": 0.01}),
    "adam_betas": (Adam(lr=0.05), {"beta1": 0.5, "beta2": 0.6}),
    "adam_eps": (Adam(lr=0.05), {"eps": 0.2}),
    "adam_loss_scale": (Adam(lr=0.05, loss_scale=4.0), {"loss_scale": 64.0}),
    "adamw_lr": (AdamW(lr=0.05, weight_decay=0.5), {"lr": 0.2}),
    "adamw_decay": (AdamW(lr=0.05), {"weight_decay": 0.6}),
}


@case(
    "training/new-values",
    rule="TRN-2",
    schedule=SCHEDULES,
    passes={"alone": {}, "all_passes": {**ALL_ON, "merge_updates": "all"}},
)
def new_values(
    g: CaseBuilder, schedule: tuple[Optimizer, Mapping[str, Any]], passes: Mapping[str, Any]
) -> None:
    """One value changes before the second step and stays for the third. The state goes on."""
    first, changes = schedule
    _, loss = two_layers(g)
    g.train(loss, first)
    g.anchor(loss, gradient_of("w2"))
    g.pin(**passes)
    g.run()
    g.run(optimizer=msgspec.structs.replace(first, **changes))
    g.run()


@case("training/new-values-regroup", rule="TRN-2", odd_one=["w0", "w1"])
def new_values_regroup(g: CaseBuilder, odd_one: str) -> None:
    """Another weight gets a rate of its own, so merged updates are grouped and ordered anew."""
    h = g.Mul(g.input("x", "float32", (1, 2, 2)), g.weight("w0", "float32", (1,)))
    right = g.Mul(h, g.weight("w1", "float32", (1, 2, 2)))
    left = g.Mul(h, g.weight("w2", "float32", (1, 1, 2)))
    first = Adam(lr=0.01, eps=0.01, per_weight={"w2": {"lr": 0.02}})
    g.train(g.ReduceSum(g.MatMul(left, right), keepdims=0), first)
    g.anchor("w0")
    g.ask(merge_updates="all")
    g.run()
    g.run(optimizer=msgspec.structs.replace(first, per_weight={odd_one: {"lr": 0.04}}))


@case(
    "training/zero-gradient",
    rule="TRN-1",
    optimizer={n: OPTIMIZERS[n] for n in ("sgd_momentum_decay", "adam", "adamw_decay")},
)
def zero_gradient(g: CaseBuilder, optimizer: Optimizer) -> None:
    """Rows that this step did not look up still decay, and still move by their momentum."""
    rows = g.Gather(trained(g, (5, 3)), g.input("rows", "int64", [2]))
    g.train(smooth_loss(g, rows), optimizer)
    g.pin(inplace=True)
    for looked_up in ([0, 1], [2, 2], [1, 3]):
        g.run({"rows": looked_up})


@case(
    "training/dtype",
    rule="TRN-1",
    dtype=["float64", "float16"],
    optimizer={n: OPTIMIZERS[n] for n in ("sgd_momentum_decay", "adam_large_eps")},
    accumulation=[1, 2],
)
def other_dtype(g: CaseBuilder, dtype: str, optimizer: Optimizer, accumulation: int) -> None:
    """State and accumulators must be as precise as the weight, and the weight keeps its dtype."""
    error = g.Sub(g.weight("w0", dtype, [6]), g.input("x", dtype, [6]))
    g.train(g.ReduceMean(g.Mul(error, error), keepdims=0), optimizer)
    g.pin(accumulation=accumulation, inplace=True)
    repeat_runs(g, 2)


@case("training/narrow-sums", dtype=["float16", "bfloat16"], kept=["gradients", "anchor"])
def narrow_sums(g: CaseBuilder, dtype: str, kept: str) -> None:
    """In either narrow type, 1 is lost beside 2048. The 2048 is then taken away again."""
    x = g.input("x", dtype, [1], values=[[2048], [1], [1], [-2048]])
    g.train(g.ReduceSum(g.Mul(g.weight("w0", dtype, [1], 0.0), x), keepdims=0), SGD(lr=1.0))
    name, kind, total = (
        ("w0", "final", -2) if kept == "gradients" else (gradient_of("w0"), "sum", 2)
    )
    g.anchor(name)
    g.pin(accumulation=4, returns={name: kind})
    g.compare_values = False
    g.check(Equals("TRN-13", name, [total]))
