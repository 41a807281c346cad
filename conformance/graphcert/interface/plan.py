"""A backend's account of what it compiled: facts, never verdicts.

Every value is written once and has a name that is unique in the plan. An update therefore writes
a new value whose place is the old weight's.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from graphcert.interface.schemas import schema_of

PLAN_VERSION = 1

Role = Literal["forward", "recompute", "gradient", "update", "other"]
StepKind = Literal["compute", "view", "call", "fused", "branch", "loop"]
ValueKind = Literal["input", "constant", "weight", "state", "activation", "gradient"]


class _Fact(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Buffer(_Fact, frozen=True):
    """One allocation, live from the first step that touches it to the last."""

    size: int
    arena_offset: int | None = None
    """Where it lies in the one shared arena. None if it is allocated by itself."""
    persistent: bool = False
    """Holds weights, constants or optimizer state, so it is left out of the peak."""


class Place(_Fact, frozen=True):
    """Where a value's elements lie in a buffer, in bytes."""

    buffer: str
    offset: int = 0
    strides: Sequence[int] | None = None
    """None means row-major with no gaps."""


class Value(_Fact, frozen=True):
    """A tensor. One that the model names keeps that name."""

    dtype: str
    """A numpy name, such as "float32" or "bfloat16"."""
    shape: Sequence[int] | None
    """None if it is known only at run time."""
    kind: ValueKind = "activation"
    place: Place | None = None
    """None if it is dynamic, never leaves a fused step, or the backend does not show buffers."""


class Step(_Fact, frozen=True):
    """One unit of work. Its kind says how to read it.

    compute: reads all its operands and writes its results.
    view:    moves no data; its results name memory that its operands already fill.
    call:    runs the shared graph in `callees`. `body`, if shown, holds that graph's steps as bound
             at this site, with this site's values, roles and origins.
    fused:   runs as one kernel. `body`, if shown, holds the steps that it stands for.
    branch:  runs one of `callees`.
    loop:    runs `callees[0]`, `trips` times if that is known.

    A branch or loop also lists in `reads` the outer values that its graphs use.
    """

    op: str
    role: Role = "forward"
    origins: Sequence[str] = ()
    """The names of the model's nodes that it came from."""
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    kind: StepKind = "compute"
    name: str = ""
    callees: Sequence[str] = ()
    body: Sequence["Step"] = ()
    trips: int | None = None
    scratch_bytes: int = 0
    device: int | None = None
    stage: int | None = None
    once_per_batch: bool = False
    """Under accumulation, it runs after the last micro-batch only."""
    notes: Sequence[str] = ()
    """The backend's reasons for its decisions, for people to read."""


class Graph(_Fact, frozen=True):
    """Steps in the order that they run."""

    name: str
    steps: Sequence[Step]
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()


class Plan(msgspec.Struct, frozen=True):
    """The work of one micro-batch and its update. The first graph is the main one."""

    graphs: Sequence[Graph]
    values: Mapping[str, Value] = {}
    buffers: Mapping[str, Buffer] = {}
    anchors: Mapping[str, str] = {}
    """The value that is handed back for each anchor. It stays live to the end."""
    peak_bytes: int | None = None
    """The most bytes live at once, scratch included, in buffers that are not persistent."""
    version: int = PLAN_VERSION


def json_schema() -> str:
    """The text of docs/plan-1.schema.json."""
    schema = schema_of(Plan, f"graphcert plan, version {PLAN_VERSION}")
    schema["properties"]["version"] = {"const": PLAN_VERSION, "default": PLAN_VERSION}
    return msgspec.json.format(msgspec.json.encode(schema)).decode()


class Executed(_Fact, frozen=True):
    """A step that really ran. Calls and loops appear as the steps inside them."""

    op: str
    role: Role = "forward"
    origins: Sequence[str] = ()
    micro_batch: int = 0
    stage: int | None = None
    inplace: bool | None = None
    """Whether its result shared memory with an operand. None if that was not observed."""
