"""Each pattern fires where it should, holds back where it must, and keeps the values."""

import numpy as np
import pytest
from onnx_text import assert_same, floats, model, on_onnxruntime, ops_of

import graphcert_ref
from graphcert.interface import SGD, Hint, Ordering, Request
from graphcert_ref.passes.patterns import PATTERNS

CONSTANTS = {
    "left": np.array([0, 0, 0, 3]),
    "right": np.array([0, 3, 0, 0]),
    "same": np.array([2, 3]),
    "wide": np.array([4, 2, 3]),
    "rows": np.array([0]),
    "columns": np.array([1]),
    "one": np.float32(1),
}
FEEDS = {"x": floats(2, 3), "k": np.array([2, 0])}
LIKELIHOOD = "a = LogSoftmax(x) y = NegativeLogLikelihoodLoss(a, k)"
WRITTEN_OUT = """m = ReduceMax(x, columns) s = Sub(x, m) a = Exp(s) t = ReduceSum(a, {axes})
    l = Log(t) y = Sub(s, l)"""
REWRITES = {
    "PreUniRepl": ("a = Exp(x) y = Sum(a)", "Sum"),
    "PostNRepl": ("a = Identity(x) y = Add(a, a)", "Identity"),
    "OpToIdentity": ("y = Transpose<perm = [0, 1]>(x)", "Transpose"),
    "PadSum": ("e = Exp(x) a = Pad(x, right) b = Pad(e, left) y = Sum(a, b)", "Pad"),
    "SumToAdd": ("y = Sum(x, x)", "Sum"),
    "NegativeOneScale": ("y = ai.graphcert.Scale<factor = -1.0>(x)", "Scale"),
    "TransposeToIdentityOrReshape": ("a = Transpose(x) y = Transpose(a)", "Transpose"),
    "ExpandCast": ("a = Expand(x, wide) y = Cast<to = 11>(a)", None),
    "SplitOp": ("y, b = Split<num_outputs = 2>(x)", "Split"),
    "LogSoftmax": (WRITTEN_OUT.format(axes="columns"), "Exp"),
    "SoftmaxGradDirect": (LIKELIHOOD, "LogSoftmax"),
    "NlllWithSoftmaxGradDirect": (LIKELIHOOD, "LogSoftmax"),
}
SCALE = """<domain: "ai.graphcert", opset_import: ["": 18]>
    Scale <factor> (x) => (y) { f = Constant<value_float: float = @factor>() y = Mul(x, f) }"""


def compiled(body, **fields):
    proto = model(f"g (float[2,3] x, int64[2] k) => (y) {{ {body} }} {SCALE}", **CONSTANTS)
    proto.opset_import.add(domain="ai.graphcert", version=1)
    program = graphcert_ref.compile(proto, Request(**fields), verify=True)
    assert_same({"y": program.run(FEEDS)["y"]}, on_onnxruntime(proto, FEEDS))
    return ops_of(program)


def test_a_transposed_weight_gets_its_gradient_from_one_product():
    text = "g (float[4,2,3] x) => (y) { t = Transpose(w) a = MatMul(x, t) y = ReduceSum(a) }"
    x, transposes = floats(4, 2, 3), []
    for patterns in ([], ["TransposedWeightGrad"]):
        request = Request(loss="y", optimizer=SGD(lr=1.0), patterns=["PostNRepl", *patterns])
        program = graphcert_ref.compile(model(text, w=floats(5, 3)), request, verify=True)
        program.run({"x": x})
        assert_same(program.weights(), {"w": floats(5, 3) - x.sum((0, 1))})
        transposes.append(ops_of(program).count("Transpose"))
    assert transposes == [3, 2]


@pytest.mark.parametrize("name", sorted(PATTERNS.keys() - {"TransposedWeightGrad"}))
def test_a_pattern_fires_only_when_named(name):
    body, removed = REWRITES[name]
    before, after = compiled(body, patterns=[]), compiled(body, patterns=[name])
    assert before != after and removed not in after
    hints = {"a": Hint(exclude_patterns=[name]), "y": Hint(exclude_patterns=[name])}
    hints = {node: hint for node, hint in hints.items() if node == "y" or "a =" in body}
    assert compiled(body, patterns=[name], hints=hints) == before


@pytest.mark.parametrize("name", [name for name, (body, _) in REWRITES.items() if "a =" in body])
def test_an_anchored_inner_value_stops_a_pattern(name):
    body, _ = REWRITES[name]
    fields = {"anchors": ["y", "a"]}
    assert compiled(body, patterns=[name], **fields) == compiled(body, patterns=[], **fields)


@pytest.mark.parametrize(
    "body",
    [
        "a = Pad(x, left) b = Pad(x, left) y = Sum(a, b)",
        "a = Pad(x, left, one) b = Pad(x, right) y = Sum(a, b)",
    ],
)
def test_pads_that_overlap_or_are_not_zero_stay(body):
    assert "Concat" not in compiled(body)


def test_a_sum_over_other_axes_is_no_log_softmax():
    assert "LogSoftmax" not in compiled(WRITTEN_OUT.format(axes="rows"))


def test_an_identity_with_an_ordering_constraint_stays():
    body = "a = Identity(x) b = Exp(x) y = Add(a, b)"
    assert compiled(body, ordering=[Ordering(before="b", after="a")]) == ["Exp", "Identity", "Add"]


def test_constants_fold_unless_anchored():
    body = "a = Exp(one) b = Neg(a) y = Mul(x, b)"
    assert compiled(body) == ["Mul"]
    assert sorted(compiled(body, anchors=["y", "a"])) == ["Exp", "Mul"]


def test_duplicates_merge_but_near_twins_do_not():
    twins = "a = LeakyRelu<alpha = 0.0>(x) b = LeakyRelu<alpha = {}>(x) y = Add(a, b)"
    assert compiled(twins.format("0.0")).count("LeakyRelu") == 1
    assert compiled(twins.format("0.0"), anchors=["y", "b"]).count("LeakyRelu") == 1
    assert compiled(twins.format("0.0"), anchors=["y", "a", "b"]).count("LeakyRelu") == 2
    assert compiled(twins.format("0.0"), merge_duplicates=False).count("LeakyRelu") == 2
    assert compiled(twins.format("-0.0")).count("LeakyRelu") == 2
