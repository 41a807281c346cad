"""Where graphcert keeps its caches, and how it writes a file."""

import os
import uuid
from pathlib import Path

import platformdirs


def cache_dir(name: str) -> Path:
    """The folder of one cache, which may not exist yet. GRAPHCERT_CACHE moves them all."""
    root = os.environ.get("GRAPHCERT_CACHE") or platformdirs.user_cache_dir("graphcert")
    return Path(root) / name


def write_atomically(path: Path, data: bytes) -> None:
    """Leave either the old file or the whole new one, whatever happens meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
