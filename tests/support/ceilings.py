"""The system's limits on this process, lowered for a while."""

from contextlib import contextmanager

import psutil
import pytest


@contextmanager
def _lowered(name, most):
    resource = pytest.importorskip("resource")
    kind = getattr(resource, name)
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def disk_full_at(size):
    """No file can grow past this many bytes."""
    return _lowered("RLIMIT_FSIZE", size)


def little_memory():
    return _lowered("RLIMIT_AS", psutil.Process().memory_info().vms + (2 << 30))
