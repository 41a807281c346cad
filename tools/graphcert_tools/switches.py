"""The switches that a backend declares, and the settings worth trying for each."""

from collections.abc import Sequence
from typing import Any

from graphcert.interface import Capability, Description
from graphcert.judge.fitting import SWITCHES

_RECOMPUTE_MODES = ("manual", "norm_only", "standard", "auto", "all")
_SETTINGS: dict[str, Sequence[Any]] = {
    "patterns": ((), None),
    "merge_duplicates": (False, True),
    "inplace": (False, True),
    "fuse": (False, True),
    "outline": (False, True),
    "outline_threshold": (1.0, 0.0, -1.0),
    "outline_trim": (True, False),
}


def switch_settings(backend: Description, training: bool) -> dict[str, Sequence[Any]]:
    """By field of the request. The first setting does the least, and the last the most."""
    can = backend.capabilities
    found = {field: settings for field, settings in _SETTINGS.items() if SWITCHES[field] in can}
    if training and (modes := [mode for mode in _RECOMPUTE_MODES if f"recompute.{mode}" in can]):
        found["recompute"] = ("none", *modes)
        found["recompute_form"] = ("implicit", "explicit")
    if training and Capability.MERGE_UPDATES in can:
        found["merge_updates"] = ("none", "tight", "loose", "all")
    return found
