"""How graphcert keeps its caches, reads JSON that people edit, and writes a file."""

import codecs
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

from graphcert.interface.errors import BadInput, with_suggestion

_SEAL_BYTES = hashlib.sha256().digest_size
_T = TypeVar("_T")


def cache_dir(name: str) -> Path:
    """The folder of one cache, which may not exist yet. GRAPHCERT_CACHE moves them all."""
    root = os.environ.get("GRAPHCERT_CACHE") or platformdirs.user_cache_dir("graphcert")
    return Path(root) / name


def cached_bytes(cache: str, name: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. `name` must decide all of it, so that no entry can be stale.

    An entry that is damaged, or was stored under another name, is made again.
    """
    path = cache_dir(cache) / name
    with suppress(OSError), path.open("rb") as file:
        seal, data = file.read(_SEAL_BYTES), file.read()
        if seal == _seal(name, data):
            return data
    data = make()
    with suppress(OSError):  # a full or read-only disk only costs time
        write_atomically(path, _seal(name, data) + data)
    return data


def _seal(name: str, data: bytes) -> bytes:
    digest = hashlib.sha256(data)
    digest.update(name.encode())
    return digest.digest()


def read_json(path: Path, kind: type[_T], what: str) -> _T:
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if not data.strip():
        raise BadInput(f"{path} is not {what}: it is empty")
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        fault = with_suggestion(error, kind)
        if at := re.search(r"\(byte (\d+)\)$", fault):
            line = data.count(b"\n", 0, int(at[1])) + 1
            fault = f"{fault[: at.start()]}near line {line}"
        raise BadInput(f"{path} is not {what}: {fault}") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the file in any error of the system's, which for a full disk would name none."""
    try:
        yield
    except OSError as error:
        is_in_the_way = isinstance(error, FileExistsError)
        cause = f"{error.filename} is not a folder" if is_in_the_way else error.strerror or error
        raise OSError(f"cannot write {path}: {cause}") from error


def write_atomically(path: Path, data: bytes) -> None:
    """Leave either the old file or the whole new one. A link and the file's mode stay."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        target = Path(os.path.realpath(path)) if path.is_symlink() else path
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(data)
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def refuse_foreign(path: Path, mark: bytes) -> None:
    """Raise unless the path is free, empty, or a file whose opening bears our mark."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder, but a file name is needed")
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is a device or pipe, but a file name is needed")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if mark not in file.read(512):
                raise BadInput(f"{path} was not written by graphcert, so it is left as it is")
