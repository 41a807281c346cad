"""Hands cases to xdist's workers a family at a time."""

from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

_SHORTEST_CHUNK = 16
_LONGEST_CHUNK = 256


class FamilyScheduling(LoadScheduling):  # type: ignore[misc]
    """A family's cases share expected values and kernels, which each worker has in memory.

    Chunks are short, and a worker gets the next only when it has nearly run out, so that none
    idles while another holds a queue of slow cases.
    """

    def __init__(self, config: pytest.Config, log: Any) -> None:
        super().__init__(config, log)
        self.maxschedchunk = _SHORTEST_CHUNK

    def _send_tests(self, node: Any, num: int) -> None:
        if len(self.node2pending[node]) > _SHORTEST_CHUNK:
            return
        fair_share = min(len(self.pending) // (2 * len(self.nodes)), _LONGEST_CHUNK)
        while (
            0 < num < fair_share
            and self._family(num)
            and self._family(num) == self._family(num - 1)
        ):
            num += 1
        super()._send_tests(node, num)

    def _family(self, position: int) -> str:
        """Empty for a test that is not a case."""
        nodeid: str = self.collection[self.pending[position]]
        return nodeid.partition("::")[2].rpartition("/")[0]
