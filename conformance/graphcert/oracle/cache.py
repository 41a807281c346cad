"""Expected values on disk. An entry that is missing, stale or damaged is simply made again."""

import hashlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx

from graphcert.cases.case import Answer, Expected
from graphcert.interface.files import cached_bytes
from graphcert.oracle.result import OracleResult

_DIGEST_BYTES = 16
_ALSO_DECIDING = (
    "adapters/declining.py",
    "adapters/ort_session.py",
    "cases/case.py",
    "cases/data.py",
    "interface/models.py",
    "interface/optimizers.py",
    "interface/request.py",
    "models.py",
)


def _encode_array(array: Any) -> msgspec.msgpack.Ext:
    return msgspec.msgpack.Ext(
        0, onnx.numpy_helper.from_array(np.asarray(array)).SerializeToString()
    )


def _decode_array(_: int, data: memoryview) -> Any:
    return onnx.numpy_helper.to_array(onnx.load_tensor_from_string(bytes(data)))


_encode = msgspec.msgpack.Encoder(enc_hook=_encode_array, order="deterministic").encode
_decode = msgspec.msgpack.Decoder(ext_hook=_decode_array).decode


def digest(*parts: Any) -> bytes:
    """Of bytes, arrays and plain data."""
    return hashlib.sha256(_encode(parts)).digest()[:_DIGEST_BYTES]


def deciding_sources() -> list[Path]:
    """The files of the kit in which a change could change an expected value."""
    kit = Path(__file__).parents[1]
    return [*sorted((kit / "oracle").glob("*.py")), *(kit / name for name in _ALSO_DECIDING)]


@cache
def _oracle_version() -> str:
    sources = [path.read_bytes() for path in deciding_sources()]
    others = [version(name) for name in ("ml_dtypes", "onnxruntime", "scipy")]
    return digest(sources, np.__version__, onnx.__version__, others).hex()[:12]


def cached(key: bytes, compute: Callable[[], OracleResult]) -> OracleResult:
    stored = cached_bytes("oracle", f"{_oracle_version()}/{key.hex()}", lambda: _encode(compute()))
    return _restored(**_decode(stored))


def _restored(answers: list[dict[str, Any]], **others: Any) -> OracleResult:
    def group(stored: dict[str, Any]) -> dict[str, Expected]:
        return {name: Expected(**fields) for name, fields in stored.items()}

    return OracleResult(
        [Answer(group(a["anchors"]), group(a["weights"])) for a in answers], **others
    )
