"""What the caller asks a backend to compile."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self, get_args

import msgspec

from graphcert.interface.errors import BadInput, unknown_name, with_suggestion
from graphcert.interface.optimizers import Optimizer

GRADIENT_PREFIX = "grad:"

RecomputeMode = Literal["none", "manual", "norm_only", "standard", "all", "pipeline", "auto"]
AnchorReturn = Literal["all", "final", "sum"] | int


def gradient_of(name: str) -> str:
    """The anchor name for the gradient of `loss_scale * loss` in one micro-batch."""
    return GRADIENT_PREFIX + name


class _Record(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return msgspec.structs.replace(self, **changes)


class Hint(_Record, frozen=True, kw_only=True):
    """Advice about one node. Whatever replaces the node inherits it."""

    recompute: Literal["recompute", "checkpoint"] | None = None
    """Wins over an automatic mode. Has no effect under `recompute="none"`."""
    inplace_priority: float | None = None
    """Higher is tried first, and zero or less means never. It does not turn the pass on."""
    inplace_operand: int | None = None
    """The operand that the priority is for; the others keep the default. None means all."""
    schedule_priority: float | None = None
    """Higher runs as early as is legal, lower as late. The default is zero."""
    device: int | None = None
    stage: int | None = None
    outline_tag: str | None = None
    """Nodes with different tags never share an outlined step."""
    exclude_patterns: Sequence[str] | None = None
    keep: bool | None = None
    """Run the node even if nothing reads it."""


class Ordering(_Record, frozen=True, kw_only=True):
    """Node `before` runs before node `after`; if tied, as shortly before as is legal."""

    before: str
    after: str
    tied: bool = False


class Request(_Record, frozen=True, kw_only=True):
    """The first group of fields changes the result, and always binds.

    The others change only how it is reached. One left at None means the backend's default.
    """

    anchors: Sequence[str] | None = None
    """What `run` returns: values, weights (after the update) or gradients. None: the outputs."""
    returns: Mapping[str, AnchorReturn] = {}
    """Per anchor: every micro-batch ("all", the default), "final", "sum", or every n-th batch."""
    loss: str | None = None
    """A scalar to differentiate. Without an optimizer, gradients exist but no weight is trained."""
    optimizer: Optimizer | None = None
    trainable: Sequence[str] | None = None
    """Initializers to train, by name or glob. None means the backend's choice."""
    freeze: Sequence[str] = ()
    """Names or globs to take out of `trainable`."""
    input_shapes: Mapping[str, Sequence[int]] = {}
    """Sizes of one micro-batch, for inputs whose shapes are symbolic."""
    batches_per_step: int = 1
    accumulation: int = 1
    """Micro-batches per update. Feeds are `[batches, accumulation, ...]`, less those that are 1."""
    accumulation_reduction: Literal["sum", "mean"] = "sum"
    seed: int = 0

    recompute: RecomputeMode | None = None
    recompute_form: Literal["implicit", "explicit"] | None = None
    """Clones run just before their first reader (implicit), or where the scheduler likes."""
    memory_budget: int | None = None
    """An upper bound on `Plan.peak_bytes`."""
    inplace: bool | None = None
    outline: bool | None = None
    outline_threshold: float | None = None
    outline_trim: bool | None = None
    patterns: Sequence[str] | None = None
    """The optional rewrites to apply. Empty means none."""
    merge_duplicates: bool | None = None
    fuse: bool | None = None
    merge_updates: Literal["none", "all", "tight", "loose"] | None = None
    merge_threshold: int | None = None
    devices: int | None = None
    """Spread the nodes over this many devices, in place of `device` hints."""
    pipeline: bool | None = None
    hints: Mapping[str, Hint] = {}
    """By node name."""
    ordering: Sequence[Ordering] | None = None
    disabled_passes: Sequence[str] | None = None
    """Names from the backend's own `passes`."""
    stop_after: str | None = None
    """Stop after the named pass. The program then has a plan, but does not run."""

    def __post_init__(self) -> None:
        for field in ("anchors", "trainable", "freeze", "patterns", "disabled_passes"):
            if isinstance(getattr(self, field), str):
                raise BadInput(f"{field} must be a list of names, not one string")
        for field in ("batches_per_step", "accumulation", "devices", "memory_budget"):
            if (count := getattr(self, field)) is not None and count < 1:
                raise BadInput(f"{field} must be at least 1, but is {count}")
        for field, choices in _CHOICES.items():
            if (choice := getattr(self, field)) is not None and choice not in choices:
                raise unknown_name(field, str(choice), choices)
        if self.outline_threshold is not None and math.isnan(self.outline_threshold):
            raise BadInput("outline_threshold must be a number, not NaN")
        if self.loss is None and self.optimizer is not None:
            raise BadInput("an optimizer needs a loss")
        if self.optimizer is None and self.accumulation > 1:
            raise BadInput("accumulation needs an optimizer")
        for anchor, kind in self.returns.items():
            if isinstance(kind, str):
                if kind not in ("all", "final", "sum"):
                    raise unknown_name("return type", kind, ("all", "final", "sum"))
            elif kind < 1 or self.batches_per_step % kind:
                raise BadInput(
                    f"anchor {anchor!r} is returned every {kind} batches, "
                    f"which does not divide batches_per_step={self.batches_per_step}"
                )

    @property
    def leading_shape(self) -> tuple[int, ...]:
        """The axes that feeds have in front of the model's own."""
        return tuple(n for n in (self.batches_per_step, self.accumulation) if n > 1)


_CHOICES = {
    "recompute": get_args(RecomputeMode),
    "recompute_form": ("implicit", "explicit"),
    "merge_updates": ("none", "all", "tight", "loose"),
    "accumulation_reduction": ("sum", "mean"),
}


def well_typed(request: Request) -> Request:
    """A copy whose fields have their declared types, which Python does not enforce."""
    try:
        return msgspec.convert(msgspec.to_builtins(request, enc_hook=_plain), Request, strict=False)
    except (msgspec.ValidationError, TypeError) as error:
        raise BadInput(f"the request is wrong: {with_suggestion(error, Request)}") from None


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's arrays and scalars
        return value.tolist()
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Iterable):
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise TypeError(f"it holds a {type(value).__name__}")
