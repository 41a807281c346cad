"""Checks of devices and pipeline stages."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from graphcert.analysis.facts import facts_of
from graphcert.analysis.steps import label
from graphcert.checks.base import Check, Evidence, NothingToCheck, Violation
from graphcert.checks.bounds import ORDER_AND_ORIGINS, require_shown
from graphcert.interface import Capability, Step
from graphcert.interface.plan import Role


class Placed(Check, frozen=True):
    """The steps of each node, in these roles, have this device or stage."""

    shows = (Capability.PLAN_ORIGINS,)

    places: Mapping[str, int]
    field: Literal["device", "stage"] = "device"
    roles: tuple[Role, ...] = ("forward",)

    def judge(self, evidence: Evidence) -> None:
        steps = [step for step in facts_of(evidence.plan).leaves if step.role in self.roles]
        require_shown(self.places, {node for step in steps for node in step.origins})
        for step in steps:
            for node in self.places.keys() & set(step.origins):
                if (seen := getattr(step, self.field)) != self.places[node]:
                    expected = f"{label(step)} has {self.field} {self.places[node]}"
                    raise Violation(expected, str(seen), f"wrong {self.field}")


class SpreadOverDevices(Check, frozen=True):
    """The forward steps use this many devices, and none has more than `most` of the `op` steps."""

    shows = (Capability.PLAN_ORIGINS,)

    devices: int
    op: str = ""
    most: int = 0

    def judge(self, evidence: Evidence) -> None:
        steps = [step for step in facts_of(evidence.plan).leaves if step.role == "forward"]
        if len(used := {step.device for step in steps} - {None}) != self.devices:
            raise Violation(f"{self.devices} devices in use", str(len(used)), "wrong device count")
        for device, count in Counter(s.device for s in steps if s.op == self.op).items():
            if count > self.most:
                expected = f"at most {self.most} {self.op} steps on a device"
                raise Violation(expected, f"{count} on device {device}", "devices out of balance")


class CrossesDevicesByCopies(Check, frozen=True):
    """No step of the model reads a value that another device made."""

    shows = ORDER_AND_ORIGINS

    def judge(self, evidence: Evidence) -> None:
        steps = facts_of(evidence.plan).leaves
        if len({step.device for step in steps} - {None}) < 2:
            raise NothingToCheck("the plan has one device")
        writers: dict[str, Step] = {name: step for step in steps for name in step.writes}
        for step in steps:
            for name in step.reads if step.role != "other" else ():
                writer = writers.get(name, step)
                if writer.role != "other" and writer.device not in (None, step.device):
                    raise Violation(
                        f"{name!r} is copied to device {step.device} for {label(step)}",
                        f"it is read from device {writer.device}",
                        "no copy between devices",
                    )


class StagesOverlap(Check, frozen=True):
    """Each stage takes micro-batches in order, and a later one enters before the first leaves."""

    basis = "measured"
    shows = (Capability.TRACE,)

    def judge(self, evidence: Evidence) -> None:
        ran = [
            s for s in evidence.trace if s.stage is not None and s.role in ("forward", "gradient")
        ]
        if not ran:
            raise NothingToCheck("no step of the trace has a stage")
        latest: dict[tuple[object, ...], int] = {}
        for step in ran:
            key = (step.stage, step.role)
            if step.role == "forward" and step.micro_batch < latest.get(key, 0):
                expected = f"stage {step.stage} takes micro-batches in order"
                raise Violation(expected, f"{step.micro_batch} after {latest[key]}", "out of turn")
            latest[key] = step.micro_batch
        batches = [step.micro_batch for step in ran]
        if batches == sorted(batches):
            raise Violation(
                "a micro-batch enters before the one ahead of it is done",
                "they run one after another",
                "not pipelined",
            )
