"""Graphs with views, fan-out and anchors, under every combination of switches."""

import itertools

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from onnx_text import assert_same, floats, model, on_onnxruntime

import graphcert_ref
from graphcert.analysis.facts import Facts
from graphcert.analysis.verifier import flaws
from graphcert.interface import SGD, Request

# Each step maps [4, 4] tensors a and b to another, y. Most go through views of other shapes.
STEPS = [
    "{y} = Tanh({a})",
    "{y} = Neg({a})",
    "{y} = Sigmoid({a})",
    "{y} = Identity({a})",
    "{y} = Add({a}, {b})",
    "{y} = Sum({a}, {b}, {a})",
    "{y} = Mul({a}, {b})",
    "{y}m = MatMul({a}, {b}) {y} = Sin({y}m)",
    "{y} = Transpose({a})",
    "{y} = Slice({a}, last, never, zero, last)",
    "{y}f = Reshape({a}, flat) {y}t = Tanh({y}f) {y} = Reshape({y}t, square)",
    "{y}r = Slice({a}, zero, one, zero) {y} = Expand({y}r, square)",
    "{y}r = Slice({a}, one, two, one) {y} = Sub({b}, {y}r)",
    "{y}r = Slice({a}, zero, two, zero) {y}t = Cos({y}r) {y} = Pad({y}t, rim)",
    "{y}c = Concat<axis = 1>({a}, {b}) {y}t = Sin({y}c) {y} = Slice({y}t, two, six, one)",
    "{y}l, {y}r = Split<num_outputs = 2>({a}) {y}t = Neg({y}l) {y} = Concat<axis = 0>({y}r, {y}t)",
]
INDICES = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "six": [6],
    "last": [-1],
    "never": [-9],
    "flat": [16],
    "square": [4, 4],
    "rim": [1, 0, 1, 0],
}
CONSTANTS = {"w": floats(4, 4, seed=1)} | {name: np.array(v) for name, v in INDICES.items()}
# Shrinking would take minutes, as each example is compiled 32 times.
QUICK = settings(derandomize=True, deadline=None, database=None, phases=[Phase.generate])
FEEDS = {"x": floats(4, 4)}
SWITCHES = {
    "inplace": (False, True),
    "outline": (False, True),
    "patterns": ((), None),
    "merge_duplicates": (False, True),
    "fuse": (False, True),
}


@st.composite
def graphs(draw):
    """A block of steps, repeated so that there is something to outline."""
    step = st.tuples(st.sampled_from(STEPS), st.integers(1, 4), st.integers(1, 4))
    block = draw(st.lists(step, min_size=1, max_size=6))
    names, lines = ["w", "x"], []
    for text, *back in block * draw(st.integers(1, 3)):
        a, b = (names[-min(distance, len(names))] for distance in back)
        names.append(f"v{len(names)}")
        lines.append(text.format(y=names[-1], a=a, b=b))
    anchors = sorted({names[-1], *draw(st.lists(st.sampled_from(names[2:]), max_size=3))})
    lines.append(f"both = Mul({names[-1]}, w) loss = ReduceMean<keepdims = 0>(both)")
    outputs = ", ".join(f"float[4,4] {name}" for name in anchors)
    return f"g (float[4,4] x) => ({outputs}, float loss) {{ {' '.join(lines)} }}"


def run_checked(proto, **fields):
    program = graphcert_ref.compile(proto, Request(outline_threshold=0.0, **fields), verify=True)
    assert not list(flaws(Facts(program.plan()))), fields
    return program.run(FEEDS), program.weights()


def combinations():
    return [
        dict(zip(SWITCHES, each, strict=True)) for each in itertools.product(*SWITCHES.values())
    ]


@settings(max_examples=30, parent=QUICK)
@given(graphs())
def test_inference_gives_onnxruntimes_values(text):
    proto = model(text, **CONSTANTS)
    expected = on_onnxruntime(proto, FEEDS)
    for switches in combinations():
        assert_same(run_checked(proto, **switches)[0], expected, 1e-3, 1e-4)


@settings(max_examples=10, parent=QUICK)
@given(graphs())
def test_training_is_the_same_under_every_switch(text):
    proto = model(text, **CONSTANTS)
    expected, first = on_onnxruntime(proto, FEEDS), None
    for switches, mode in zip(combinations(), itertools.cycle(["none", "all", "auto"])):
        anchors, weights = run_checked(
            proto, loss="loss", optimizer=SGD(1), recompute=mode, **switches
        )
        assert_same(anchors, expected, 1e-3, 1e-4)
        assert_same(weights, first := first or weights, 1e-3, 1e-4)
