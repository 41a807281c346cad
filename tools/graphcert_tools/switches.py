"""The switches that a backend declares, and the settings worth trying for each."""

from collections.abc import Sequence
from typing import Any

from graphcert.interface import Capability, Description

_RECOMPUTE_MODES = ("manual", "norm_only", "standard", "auto", "all")
_SWITCHES: dict[str, tuple[Capability, Sequence[Any]]] = {
    "patterns": (Capability.PATTERNS, ((), None)),
    "merge_duplicates": (Capability.MERGE_DUPLICATES, (False, True)),
    "inplace": (Capability.INPLACE, (False, True)),
    "fuse": (Capability.FUSE, (False, True)),
    "outline": (Capability.OUTLINE, (False, True)),
    "outline_threshold": (Capability.OUTLINE_THRESHOLD, (1.0, 0.0, -1.0)),
    "outline_trim": (Capability.OUTLINE_THRESHOLD, (True, False)),
}


def switch_settings(backend: Description, training: bool) -> dict[str, Sequence[Any]]:
    """By field of the request. The first setting does the least, and the last the most."""
    can = backend.capabilities
    found = {field: settings for field, (needs, settings) in _SWITCHES.items() if needs in can}
    if training and (modes := [mode for mode in _RECOMPUTE_MODES if f"recompute.{mode}" in can]):
        found["recompute"] = ("none", *modes)
        found["recompute_form"] = ("implicit", "explicit")
    if training and Capability.MERGE_UPDATES in can:
        found["merge_updates"] = ("none", "tight", "loose", "all")
    return found
