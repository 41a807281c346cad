import io
from contextlib import suppress

import ml_dtypes
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from troubled_backends import job

from graphcert import Graph, Hint, Plan, Request, Step
from graphcert.worker import messages, wire

FUZZ = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def decode(data, kind=messages.Reply):
    stream = io.BytesIO(data)

    def read(size):
        if len(chunk := stream.read(size)) < size:
            raise EOFError
        return chunk

    return wire.Reader(kind, read).next()


def frame(header, data=b""):
    text = header if isinstance(header, bytes) else msgspec.json.encode(header)
    return wire.PREFIX.pack(wire.MAGIC, len(text), len(data)) + text + data


@pytest.mark.parametrize(
    "array",
    [
        np.float32(3),
        np.zeros((2, 0), np.int64),
        np.arange(6.0).reshape(2, 3).T,
        np.arange(3, dtype=">i4"),
        np.array([True, False]),
        np.array([1.5, np.nan], ml_dtypes.bfloat16),
        np.array([-3, 7], ml_dtypes.int4),
        np.array([["é", ""]], object),
    ],
)
def test_arrays_survive(array):
    sent = messages.Ran(messages.Values({"a": array, "nested": [[array], None, {1: array}]}))
    got = decode(wire.encode(sent)).anchors.by_name
    assert got["nested"][1] is None
    for back in (got["a"], got["nested"][0][0], got["nested"][2][1]):
        assert (back.dtype.name, back.shape) == (array.dtype.name, array.shape)
        assert repr(back.tolist()) == repr(array.tolist())


def test_a_request_keeps_its_infinities():
    request = Request(outline_threshold=-np.inf, hints={"n": Hint(schedule_priority=np.inf)})
    command = messages.Compile(job().model, request)
    assert decode(wire.encode(command), messages.Command) == command


def tensor(shape, offset=0, dtype="uint8"):
    return {"kind": "tensor", "dtype": dtype, "shape": shape, "offset": offset}


@pytest.mark.parametrize(
    "data",
    [
        b"Segmentation fault (core dumped)",
        wire.PREFIX.pack(wire.MAGIC, 2, 1 << 60),
        frame(b"[" * 100_000),
        frame(b'{"type": "failed", "kind": "error", "message": "\xff"}'),
        frame({"type": "ran", "anchors": {"y": tensor([1 << 40, 1 << 40])}}),
        frame({"type": "ran", "anchors": {"y": tensor([0, 1 << 62, 1 << 62])}}),
        frame({"type": "ran", "anchors": {"y": tensor([-1])}}, b"abcd"),
        frame({"type": "ran", "anchors": {"y": tensor([1], -1)}}, b"abcd"),
        frame({"type": "ran", "anchors": {"y": tensor([1], dtype="object")}}, bytes(8)),
        frame({"type": "ran", "anchors": {"y": tensor([4]), "z": tensor([4])}}, b"abcd"),
        frame({"type": "planned", "plan": {"graphs": 3}}),
    ],
    ids=lambda data: str(len(data)),
)
def test_bad_replies_are_malformed(data):
    with pytest.raises(wire.Malformed):
        decode(data)


REPLIES = [
    wire.encode(messages.Ran(messages.Values({"y": np.ones((2, 2)), "s": [np.array(["a"])]}))),
    wire.encode(messages.Planned(Plan([Graph("main", [Step("Relu", body=[Step("Max")])])]))),
]


@FUZZ
@given(st.sampled_from(REPLIES), st.data())
def test_damaged_bytes_raise_only_our_errors(reply, data):
    start = data.draw(st.integers(0, len(reply) - 1))
    with pytest.raises(EOFError):
        decode(reply[:start])
    patch = data.draw(st.binary(min_size=1, max_size=4))
    with suppress(wire.Malformed, EOFError):
        assert isinstance(
            decode(reply[:start] + patch + reply[start + len(patch) :]), messages.Reply
        )


SIZES = st.integers(-2, 5) | st.integers(-(1 << 63), 1 << 63)
VALUES = st.recursive(
    st.none() | SIZES | st.text(max_size=2),
    lambda inner: st.fixed_dictionaries(
        {
            "kind": st.sampled_from(["tensor", "strings", "sequence", "map"]),
            "dtype": st.sampled_from(["float32", "int4", "O", "f4,f4"]),
            "shape": st.lists(SIZES, max_size=3),
            "offset": SIZES,
            "items": st.lists(inner | st.tuples(inner, inner), max_size=2),
        }
    ),
    max_leaves=4,
)


@FUZZ
@given(VALUES)
def test_odd_values_raise_only_our_errors(value):
    with suppress(wire.Malformed):
        reply = decode(frame({"type": "ran", "anchors": {"y": value}}, bytes(32)))
        assert isinstance(reply.anchors.by_name["y"], np.ndarray | list | dict | None)
