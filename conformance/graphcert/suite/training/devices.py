"""Devices and pipeline stages."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import Ref
from graphcert.cases.registry import case
from graphcert.checks.draws import DrawsDiffer
from graphcert.checks.placement import (
    CrossesDevicesByCopies,
    Placed,
    SpreadOverDevices,
    StagesOverlap,
)
from graphcert.checks.plan import PlanIsTight
from graphcert.checks.reruns import Recomputed
from graphcert.checks.steps import Steps
from graphcert.checks.values import Equals, Refused, RightGivenMasks
from graphcert.interface import SGD, Adam, Capability, gradient_of
from graphcert.suite._parts import (
    ALL_ON,
    F32,
    OTHER_PASSES,
    batch_norm,
    dense,
    repeat_runs,
    smooth_loss,
    trained,
)

DEVICES = (Capability.DEVICES,)
PIPELINE = (Capability.DEVICES, Capability.PIPELINE)
Stage = Callable[[CaseBuilder, Sequence[Ref]], Ref]
"""Given the input and the results of the stages so far, makes the next result."""

STAGES: dict[str, Stage] = {
    "chain": lambda g, h: g.Tanh(dense(g, h[-1])),
    "skips_a_stage": lambda g, h: g.Mul(g.Tanh(dense(g, h[-1])), h[max(len(h) - 2, 0)]),
    "input_everywhere": lambda g, h: g.Sin(g.Mul(dense(g, h[-1]), h[0])),
    "normalised": lambda g, h: g.Tanh(batch_norm(g, dense(g, h[-1]))),
    "ends_in_a_view": lambda g, h: g.Transpose(g.Sin(g.Neg(dense(g, h[-1])))),
}


def _staged(
    g: CaseBuilder, stage: Stage, devices: Sequence[int], training: bool, hint_stages: bool = True
) -> dict[str, int]:
    """Returns the stage of each node. The loss goes with the last."""
    values, stages = [g.input("x", F32, (3, 3))], dict[str, int]()
    for index, device in enumerate(devices):
        values.append(stage(g, values))
        if index == len(devices) - 1:
            g.output(smooth_loss(g, values[-1]))
        for node in g.nodes[len(stages) :]:
            stages[node.name] = index
            g.hint(node.name, device=device, stage=index if hint_stages else None)
    g.anchor(values[1], g.outputs[0])
    if training:
        g.train(g.outputs[0], SGD(lr=0.2, momentum=0.5))
    return stages


def _of_matmuls(g: CaseBuilder, places: Mapping[str, int]) -> dict[str, int]:
    return {node.name: places[node.name] for node in g.nodes if node.op_type == "MatMul"}


@case(
    "training/devices",
    rule="TRN-6",
    stage=STAGES,
    devices={"sparse": (7, 2, 40), "back_again": (0, 1, 0)},
    passes=OTHER_PASSES,
)
def devices(
    g: CaseBuilder, stage: Stage, devices: Sequence[int], passes: Mapping[str, Any]
) -> None:
    """Values and gradients cross between devices, some of them to several."""
    stages = _staged(g, stage, devices, training=True, hint_stages=False)
    g.pin(**passes)
    places = _of_matmuls(g, {node: devices[index] for node, index in stages.items()})
    g.check(Placed("TRN-6", places=places, roles=("forward", "gradient"), needs=DEVICES))
    g.check(CrossesDevicesByCopies("TRN-12"))


@case("training/devices-unknown-size", rule="TRN-6", passes=OTHER_PASSES)
def devices_unknown_size(g: CaseBuilder, passes: Mapping[str, Any]) -> None:
    """A value whose size depends on the data crosses to another device like any other."""
    x = g.input("x", F32, (6,))
    kept = g.Compress(x, g.Greater(x, np.float32(0)), axis=0, name="keep")
    for node in g.nodes:
        g.hint(node.name, device=0)
    g.output(g.Tanh(kept, name="squash"))
    g.hint("squash", device=1)
    g.pin(**passes)
    repeat_runs(g, 2)
    g.check(CrossesDevicesByCopies("TRN-12", needs=DEVICES))


@case("training/devices-cut-a-pattern", rule="TRN-6", cut=[2, 3, 5])
def devices_cut_a_pattern(g: CaseBuilder, cut: int) -> None:
    """The six ops of a log-softmax lie on two devices, so they cannot become one step."""
    x = g.input("x", F32, (2, 4))
    shifted = g.Sub(x, g.ReduceMax(x, [-1]))
    g.output(g.Sub(shifted, g.Log(g.ReduceSum(g.Exp(shifted), [-1]))))
    places = {node.name: int(at >= cut) for at, node in enumerate(g.nodes)}
    for node, device in places.items():
        g.hint(node, device=device)
    g.check(Placed("TRN-6", places=places, needs=DEVICES))


@case("training/weight-on-two-devices", rule="TRN-6", passes=OTHER_PASSES)
def weight_on_two_devices(g: CaseBuilder, passes: Mapping[str, Any]) -> None:
    """The second device must see each update, and its gradient must come home."""
    weight = trained(g, (3, 3), g.array("w", F32, (3, 3)) / 2)
    _staged(
        g, lambda g, h: g.Tanh(g.MatMul(h[-1], weight)), (0, 1), training=True, hint_stages=False
    )
    g.pin(batches_per_step=2, **passes)
    repeat_runs(g, 2)


@case("training/twins-on-two-devices", rule="TRN-6", operand=["feed", "result"])
def twins_on_two_devices(g: CaseBuilder, operand: str) -> None:
    """Equal nodes are not duplicates if each has been put on a device of its own."""
    x = g.input("x", F32, (3, 3))
    h = x if operand == "feed" else g.Sin(x)
    first, second = g.Tanh(h), g.Tanh(h)
    g.output(g.MatMul(first, g.Neg(second)))
    for node in g.nodes:
        g.hint(node.name, device=int(node.name == second.node))
    g.pin(merge_duplicates=True)
    g.check(Placed("TRN-6", places={first.node: 0, second.node: 1}, needs=DEVICES))


@case(
    "training/automatic-devices",
    rule="TRN-6",
    count=[2, 3],
    training=[False, True],
    residual=[False, True],
)
def automatic_devices(g: CaseBuilder, count: int, training: bool, residual: bool) -> None:
    """Six equal layers are shared out evenly."""
    h = g.input("x", F32, (4, 4))
    for _ in range(6):
        layer = g.Tanh(dense(g, h))
        h = g.Add(layer, h) if residual else layer
    g.output(h)
    if training:
        g.train(g.ReduceSum(h, keepdims=0))
    g.pin(devices=count)
    g.check(SpreadOverDevices("TRN-12", devices=count, op="MatMul", most=6 // count))


SETTINGS: dict[str, Mapping[str, Any]] = {
    **OTHER_PASSES,
    "recomputed": {"recompute": "pipeline"},
    "explicit": {**ALL_ON, "recompute": "pipeline", "recompute_form": "explicit"},
}


@case(
    "training/pipeline",
    rule="TRN-7",
    stage=STAGES,
    devices={"two": (0, 1), "three": (0, 1, 2)},
    setting=SETTINGS,
)
def pipeline(
    g: CaseBuilder, stage: Stage, devices: Sequence[int], setting: Mapping[str, Any]
) -> None:
    """Two micro-batches more than there are stages, so that every stash fills and wraps round."""
    stages = _of_matmuls(g, _staged(g, stage, devices, training=True))
    g.anchor(gradient_of("x"))
    g.pin(pipeline=True, accumulation=2 * len(devices) + 1, **setting)
    backward = {node: 2 * (len(devices) - 1) - index for node, index in stages.items()}
    g.check(
        Placed("TRN-7", places=stages, field="stage", needs=PIPELINE),
        Placed("TRN-10", places=backward, field="stage", roles=("gradient",)),
        StagesOverlap("TRN-10"),
        PlanIsTight("PLAN-3"),
    )
    if "recompute" in setting:
        g.check(Recomputed("REC-5", at_least=1, needs=(*PIPELINE, Capability.RECOMPUTE_PIPELINE)))


@case("training/pipeline-stashes", rule="TRN-7", recompute=["none", "pipeline"])
def pipeline_stashes(g: CaseBuilder, recompute: str) -> None:
    """Each stage before the loss's keeps two results, or else reruns from its one input."""

    def stage(g: CaseBuilder, h: Sequence[Ref]) -> Ref:
        start = h[-1] if len(h) > 1 else g.Add(h[0], trained(g, (3, 3)))
        result: Ref = g.Scale(g.Sigmoid(g.Sigmoid(start)), 1.55)
        return result

    _staged(g, stage, (0, 1, 2), training=True)
    g.pin(pipeline=True, accumulation=6, recompute=recompute)
    count = 4 if recompute == "none" else 2
    g.check(*(Steps("TRN-10", op=op, exactly=count) for op in ("Stash", "Restore")))


@case(
    "training/pipeline-shared-device",
    rule="TRN-7",
    stage={name: STAGES[name] for name in ("chain", "skips_a_stage", "input_everywhere")},
    devices={"there_and_back": (0, 1, 0), "one_device": (0, 0, 0)},
    passes=OTHER_PASSES,
)
def pipeline_shared_device(
    g: CaseBuilder, stage: Stage, devices: Sequence[int], passes: Mapping[str, Any]
) -> None:
    """Several stages of one device read a value, so its stash must last until the latest."""
    _staged(g, stage, devices, training=True)
    g.pin(pipeline=True, accumulation=7, **passes)


PIPELINED_STEPS: dict[str, Mapping[str, Any]] = {
    "least_depth": {"accumulation": 5},
    "several_batches": {"accumulation": 5, "batches_per_step": 2},
    "mean_and_adam": {
        "accumulation": 6,
        "accumulation_reduction": "mean",
        "optimizer": Adam(lr=0.05, eps=0.01),
    },
    "merged_updates": {"accumulation": 5, "merge_updates": "all", "inplace": True},
    "standard_recompute": {"accumulation": 5, "recompute": "standard"},
    "gradients_only": {"batches_per_step": 6, "optimizer": None},
}


@case(
    "training/pipeline-step",
    rule="TRN-7",
    step=PIPELINED_STEPS,
    layout={"stages_from_devices": (0, 1, 2), "shared_device": (0, 1, 0)},
)
def pipeline_step(g: CaseBuilder, step: Mapping[str, Any], layout: Sequence[int]) -> None:
    """The pipeline drains before each update, and starts again with the new weights."""
    _staged(g, STAGES["chain"], layout, training=True, hint_stages=layout[-1] == 0)
    g.anchor(gradient_of("w0"))
    g.pin(pipeline=True, **step)
    repeat_runs(g, 2)
    g.check(StagesOverlap("TRN-10"))


@case(
    "training/pipeline-inference",
    rule="TRN-7",
    stage={n: s for n, s in STAGES.items() if n != "normalised"},
    batches=[3, 8],
    kind=["all", "final", "sum"],
    where=lambda stage, batches, kind: kind == "all" or batches == 8,
)
def pipeline_inference(g: CaseBuilder, stage: Stage, batches: int, kind: str) -> None:
    """Anchors of different stages belong to different micro-batches at any one tick."""
    _staged(g, stage, (0, 1, 2), training=False)
    kinds = dict.fromkeys(g.request.anchors or (), kind)
    g.pin(pipeline=True, batches_per_step=batches, returns=kinds, inplace=True)
    g.check(StagesOverlap("TRN-10"))


@case("training/pipeline-dropout", rule="REC-6", setting=SETTINGS)
def pipeline_dropout(g: CaseBuilder, setting: Mapping[str, Any]) -> None:
    """When a stage runs backward, its forward half has drawn masks for other micro-batches."""
    masks = []

    def stage(g: CaseBuilder, h: Sequence[Ref]) -> Ref:
        wide = g.Sigmoid(dense(g, h[-1], 24))
        dropped, mask = g.Dropout(wide, 0.5, True, out=2)
        masks.append(str(mask))
        return dense(g, dropped, 3)

    _staged(g, stage, (0, 1), training=True)
    g.anchor(*masks, gradient_of("x"))
    g.pin(pipeline=True, accumulation=4, **setting)
    g.compare_values = False
    g.check(RightGivenMasks("REC-6"), DrawsDiffer("REC-6", anchors=tuple(masks)))


@case("training/pipeline-automatic", rule="TRN-7")
def pipeline_automatic(g: CaseBuilder) -> None:
    """Each positive weight has a gradient of 10 in each of 10 micro-batches. The rest have none."""
    h = g.input("x", F32, (10, 10), values=1e5)
    start = np.where(np.arange(10) % 3, 1000, -1000)
    for _ in range(7):
        h = g.Add(h, g.Relu(trained(g, [10], start)))
    g.train(g.L1(h, 1.0, "sum"), SGD(lr=1.0))
    g.anchor("w0", "w6")
    final = {"w0": "final", "w6": "final"}
    g.pin(devices=3, pipeline=True, accumulation=10, batches_per_step=3, returns=final)
    g.check(*(Equals("TRN-7", name, np.minimum(start, 700).tolist()) for name in final))
    g.check(SpreadOverDevices("TRN-12", devices=3))


# The request, and any changes to the hints of the last MatMul.
UNSCHEDULABLE: dict[str, tuple[Mapping[str, Any], Mapping[str, Any]]] = {
    "too_few_batches": (
        {"batches_per_step": 2, "loss": None, "optimizer": None, "trainable": None},
        {},
    ),
    "too_few_micro_batches": ({"accumulation": 4}, {}),
    "stale_weights": ({"batches_per_step": 8}, {}),
    "some_nodes_have_no_stage": ({"accumulation": 5}, {"stage": None}),
    "data_flows_back": ({"accumulation": 5}, {"stage": 0, "device": 0}),
    "stage_on_two_devices": ({"accumulation": 5}, {"device": 0}),
}


@case("training/pipeline-refused", wrong=UNSCHEDULABLE)
def pipeline_refused(g: CaseBuilder, wrong: tuple[Mapping[str, Any], Mapping[str, Any]]) -> None:
    """No schedule gives this request the results that it would have unpipelined."""
    stages = _of_matmuls(g, _staged(g, STAGES["chain"], (0, 1, 2), training=True))
    g.pin(pipeline=True, **wrong[0])
    g.hint(list(stages)[-1], **wrong[1])
    g.compare_values = False
    g.check(Refused("TRN-10"))


@case("training/pipeline-one-stage", device=[None, 0])
def pipeline_one_stage(g: CaseBuilder, device: int | None) -> None:
    """With no devices, or only one, there is nothing to overlap."""
    g.output(g.Tanh(g.input("x", F32, [2])))
    g.hint(g.outputs[0], device=device)
    g.pin(pipeline=True, batches_per_step=4)
    g.compare_values = False
    g.check(Refused("TRN-10"))
