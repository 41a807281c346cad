"""Loads the real plugin only for `pytest --pyargs graphcert`.

pytest imports this module in every run in the environment. Other projects may have a `--backend`
option of their own, and should pay nothing for ours.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_load_initial_conftests(early_config: "pytest.Config", args: list[str]) -> None:
    if "--pyargs" in args and "graphcert" in args:
        early_config.pluginmanager.import_plugin("graphcert.plugin")
