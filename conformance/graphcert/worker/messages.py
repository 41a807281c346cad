"""The commands that a backend is sent and the replies that it gives. See docs/protocol.md."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from onnx import ModelProto

from graphcert.interface import Description, Executed, Optimizer, Plan, Request

PROTOCOL_VERSION = 1
PORT_VARIABLE = "GRAPHCERT_PORT"
TOKEN_VARIABLE = "GRAPHCERT_TOKEN"


class Values:
    """Named arrays, lists (sequences), dicts (maps) and Nones. Their bytes follow the JSON."""

    def __init__(self, by_name: Mapping[str, Any]) -> None:
        self.by_name = by_name


class _Message(msgspec.Struct, frozen=True, tag_field="type"):
    pass


class Hello(_Message, frozen=True, tag="hello"):
    protocol: int
    options: Mapping[str, str]


class Compile(_Message, frozen=True, tag="compile"):
    """Replaces the program before it."""

    model: ModelProto
    request: Request


class RunOnce(_Message, frozen=True, tag="run"):
    feeds: Values
    optimizer: Optimizer | None = None
    overwrite_results: bool = False
    """First write over every result that this program has handed out."""
    want_weights: bool = False
    want_trace: bool = False
    want_peak: bool = False


class ShowPlan(_Message, frozen=True, tag="plan"):
    pass


class SaveState(_Message, frozen=True, tag="save_state"):
    pass


class LoadState(_Message, frozen=True, tag="load_state"):
    pass


class Ready(_Message, frozen=True, tag="ready"):
    protocol: int
    backend: Description


class Done(_Message, frozen=True, tag="done"):
    pass


class Ran(_Message, frozen=True, omit_defaults=True, tag="ran"):
    anchors: Values
    weights: Values = Values({})
    trace: Sequence[Executed] | None = None
    changed_feeds: Sequence[str] | None = None
    changed_results: Sequence[str] | None = None
    peak: int | None = None


class Planned(_Message, frozen=True, tag="planned"):
    plan: Plan


class Failed(_Message, frozen=True, tag="failed"):
    kind: Literal["unsupported", "bad_input", "error"]
    message: str


Command = Hello | Compile | RunOnce | ShowPlan | SaveState | LoadState
Reply = Ready | Done | Ran | Planned | Failed
