"""Loads the real plugin only for `pytest --pyargs graphcert`, or in graphcert's own checkout.

pytest imports this module in every run in the environment. Other projects may have a `--backend`
option of their own, and should pay nothing for ours.
"""

from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_load_initial_conftests(early_config: "pytest.Config", args: list[str]) -> None:
    # The checkout's own settings are not enough: pytest takes the value in `--report /tmp/r` for
    # a test path, looks for settings beside it, and finds none.
    in_checkout = (early_config.invocation_params.dir / "conformance/graphcert/gate.py").is_file()
    if in_checkout or ("--pyargs" in args and "graphcert" in args):
        early_config.pluginmanager.import_plugin("graphcert.plugin")
        _take_fixtures_option(args, early_config.known_args_namespace.file_or_dir)


def _take_fixtures_option(args: list[str], test_paths: list[str]) -> None:
    """pytest has a `--fixtures` flag of its own. With a folder after it, it is ours."""
    for at, (option, folder) in enumerate(pairwise(args)):
        if option == "--fixtures" and not folder.startswith("-"):
            args[at : at + 2] = [f"--fixtures-dir={folder}"]
            test_paths[:] = [path for path in test_paths if path != folder]
            return
