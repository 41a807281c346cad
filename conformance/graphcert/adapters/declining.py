"""Tells an engine's "I lack that" from its faults, for engines that raise one error for both."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from onnx import GraphProto, ValueInfoProto

from graphcert.interface import Unsupported

_LACKS = re.compile(
    r"not (currently |yet |fully )?(be )?(supported|implemented)|unsupported|only supports?\b"
    r"|(does ?n.t|does not|do not|cannot) (currently |yet )?(support|handle)|supports? only"
    r"|only .*(supported|implemented)|(must|has to|needs? to) be (a )?const|no conversion rule"
    r"|no implementation for",
    re.IGNORECASE,
)
# A status code, a place in the engine's source, and a node's name.
_NOISE = re.compile(r"^.*(\.(cc|cpp|h|hpp):\d+:? ([^.]*\) )?| : [A-Z_]+ : )| node with name '.*'")
_LONGEST_REASON = 200
# OpenVINO and OpenCV begin every error alike, and reports group errors by their first line.
_PREAMBLE = re.compile(
    r"\A(?:(?:Exception from \S+|(?:.*unconverted_ops|FrontEnd API failed|Model wasn't).*)\n)+"
    r"|\AOpenCV\(.*\(-2:Unspecified error\) in function .*\n> "
)


@contextmanager
def declining(engine: str, phrases: Collection[str] = ()) -> Iterator[None]:
    """An error in which the engine says that it lacks something becomes `Unsupported`.

    `phrases` are its own ways to say so, besides the usual ones.
    """
    try:
        yield
    except Unsupported:
        raise
    except Exception as error:
        lines = str(error).splitlines() or [type(error).__name__]
        said = [line for line in lines if _LACKS.search(line) or any(p in line for p in phrases)]
        if said or isinstance(error, NotImplementedError | ImportError):
            reason = _NOISE.sub("", (said or lines)[0]).strip(" ->")[:_LONGEST_REASON]
            raise Unsupported(f"{engine}: {reason}") from error
        if (message := _PREAMBLE.sub("", str(error))) != str(error):
            error.args = (message,)
        raise


def require_tensors(engine: str, values: Iterable[ValueInfoProto]) -> None:
    if any(not value.type.HasField("tensor_type") for value in values):
        raise Unsupported(f"{engine} has no sequences or optionals among its inputs and outputs")


def required_inputs(engine: str, graph: GraphProto, fed: Collection[str]) -> list[str]:
    """For an engine that takes an input with an initializer to be a constant."""
    stored = {tensor.name for tensor in graph.initializer}
    if stored.intersection(fed):
        raise Unsupported(f"{engine} takes no feed for an input that has an initializer")
    return [value.name for value in graph.input if value.name not in stored]
