"""Writes a report a line at a time, reads it back, and merges shards."""

import hashlib
import os
import platform
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path

import msgspec

import graphcert
from graphcert.interface import BadInput
from graphcert.interface.files import refuse_foreign, write_atomically, writing
from graphcert.report.records import (
    REPORT_VERSION,
    Described,
    Finished,
    Judged,
    Line,
    Report,
    Selection,
    Shard,
    Started,
)
from graphcert.rules import spec_folder
from graphcert.worker.wire import plain

REPORT_NAME = "report.jsonl"
REPORT_MARK = b'"graphcert-report"'
MAX_LINE_BYTES = 64 << 20
_DECIDE_VERDICTS = ("suite", "cases", "checks", "analysis", "oracle", "judge")


def start(
    backend: str, options: Mapping[str, str], selection: Selection, shard: Shard | None
) -> Started:
    machine = {
        "platform": platform.platform(),
        "cores": str(os.cpu_count()),
        "python": platform.python_version(),
        **{package: version(package) for package in ("numpy", "onnx", "onnxruntime")},
    }
    now = datetime.now(UTC).isoformat(timespec="seconds")
    kit, suite = version("graphcert"), _suite_digest()
    return Started(REPORT_VERSION, now, backend, options, kit, suite, machine, selection, shard)


def _suite_digest() -> str:
    package = Path(graphcert.__file__).parent
    digest = hashlib.sha256()
    for folder in (*(package / name for name in _DECIDE_VERDICTS), spec_folder()):
        for path in sorted(folder.rglob("*"), key=Path.as_posix):
            if path.suffix in (".py", ".md", ".txt", ".toml", ".gz"):
                digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def encode(line: Line) -> bytes:
    return msgspec.json.encode(line, enc_hook=plain, order="deterministic")


class Writer:
    """Each line reaches the file at once, so a killed run leaves all that it had judged."""

    def __init__(self, path: Path, started: Started) -> None:
        refuse_foreign(path, REPORT_MARK)
        write_atomically(path, encode(started) + b"\n")
        self._path, self._file = path, path.open("ab", buffering=0)

    def write(self, line: bytes) -> None:
        unwritten = memoryview(line + b"\n")
        with writing(self._path):
            while unwritten:  # a disk that is filling up takes only a part
                unwritten = unwritten[self._file.write(unwritten) :]

    def close(self) -> None:
        self._file.close()


class _Versioned(msgspec.Struct):
    version: int


def read_report(path: Path) -> Report:
    """`path` is a report, or a folder that `graphcert test` wrote."""
    if path.is_dir():
        path /= REPORT_NAME
    decoder = msgspec.json.Decoder(Line)
    lines: list[Line] = []
    with path.open("rb") as file:
        for number, text in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1):
            try:
                if not lines:
                    _check_opening(path, text)
                if text.strip():
                    lines.append(decoder.decode(text))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                if not lines or text.endswith(b"\n") or len(text) == MAX_LINE_BYTES:
                    raise BadInput(f"{path}, line {number}, is damaged: {error}") from None
                # Otherwise the run was killed while it wrote its last line.
    if not lines or not isinstance(lines[0], Started):
        raise BadInput(f"{path} is not a graphcert report")
    return assemble(lines[0], lines)


def _check_opening(path: Path, text: bytes) -> None:
    if REPORT_MARK not in text:
        raise BadInput(f"{path} is not a graphcert report")
    if (found := msgspec.json.decode(text, type=_Versioned).version) != REPORT_VERSION:
        raise BadInput(f"{path} has version {found}, but this kit reads version {REPORT_VERSION}")


def assemble(started: Started, lines: Sequence[Line]) -> Report:
    cases = _by_id(line for line in lines if isinstance(line, Judged))
    description = next((line.description for line in lines if isinstance(line, Described)), None)
    end = lines[-1] if lines else None
    if not isinstance(end, Finished):
        missing = f"the run stopped after {len(cases)} cases"
    elif len(cases) < end.planned:
        missing = f"only {len(cases)} of {end.planned} cases were judged"
    else:
        missing = ""
    return Report(started, description, cases, missing)


def _by_id(cases: Iterable[Judged]) -> dict[str, Judged]:
    return {case.id: case for case in sorted(cases, key=lambda case: case.id)}


def merge_shards(reports: Iterable[Report]) -> list[Report]:
    """Join the shards of each run. A shard that comes again starts another run."""
    runs: list[list[Report]] = []
    alike: defaultdict[bytes, list[list[Report]]] = defaultdict(list)
    for report in reports:
        started = report.started
        if started.shard is None:
            runs.append([report])
            continue
        identity = (started.backend, started.options, started.selection, started.suite)
        candidates = alike[msgspec.json.encode((identity, started.shard.count), order="sorted")]
        parts = next((parts for parts in candidates if _belongs(report, parts)), None)
        if parts is None:
            runs.append(parts := [])
            candidates.append(parts)
        parts.append(report)
    return [_merged(parts) for parts in runs]


def _belongs(report: Report, parts: Sequence[Report]) -> bool:
    # A shard with no cases never starts the backend, and so has no description.
    descriptions = {part.description for part in (report, *parts)} - {None}
    return len(descriptions) <= 1 and all(p.started.shard != report.started.shard for p in parts)


def _merged(parts: Sequence[Report]) -> Report:
    shards = {part.started.shard.index: part for part in parts if part.started.shard}
    first = parts[0]
    if first.started.shard is None:
        return first
    count = first.started.shard.count
    gaps = [f"shard {i}/{count}: {part.missing}" for i, part in shards.items() if part.missing]
    if len(shards) < count:
        gaps.append(f"only shards {', '.join(map(str, sorted(shards)))} of {count} are here")
    return Report(
        msgspec.structs.replace(first.started, shard=None),
        next((part.description for part in parts if part.description), None),
        _by_id(case for part in parts for case in part.cases.values()),
        "; ".join(gaps),
    )
