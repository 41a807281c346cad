"""If, Loop, Scan, functions and dynamic values: their results, exports and gradients."""

import numpy as np
import onnx
import pytest
from onnx_text import assert_same, floats, model, on_onnxruntime, ops_of

import graphcert_ref
from graphcert.analysis.facts import Facts
from graphcert.analysis.verifier import flaws
from graphcert.interface import SGD, BadInput, Request, Unsupported

HEAD = "g (float[3,2] x, bool c, int64 n) => "
BRANCH = """y = If(c) <
    then_branch = a () => (float[3,2] p) { t = Mul(x, w) p = Tanh(t) },
    else_branch = b () => (float[3,2] q) { q = Mul(w, w) }>"""
LOOP = """y, s = Loop({trips}, go, x) <body = b (int64 i, bool on, float[3,2] h) =>
    (bool on2, float[3,2] h2, float[3,2] piece) {{
        on2 = Identity(on) t = Mul(h, w) u = Add(t, x) h2 = Tanh(u) piece = Neg(h) }}>"""
SCAN = """h, y = Scan(h0, x, w) <num_scan_inputs = 2, scan_input_directions = [1, 0],
    scan_output_axes = [1], scan_output_directions = [1],
    body = b (float[2] a, float[2] r, float[2] v) => (float[2] a2, float[2] o) {
        t = Mul(a, v) u = Add(t, r) a2 = Tanh(u) o = Mul(a2, v) }>"""
FUNCTION = """<domain: "local", opset_import: ["": 18]>
    Leak <slope: float = 0.25> (a, b) => (r) {
        t = Mul(a, b) r = LeakyRelu<alpha: float = @slope>(t) }"""

GRAPHS = {
    "if": f"(float[3,2] y) {{ {BRANCH} }}",
    "if_shapes_differ": """(float[?,?] y) { z = If(c) <
        then_branch = a () => (float[3,2] p) { p = Relu(x) },
        else_branch = b () => (float[2,3] q) { q = Transpose(x) }> y = Exp(z) }""",
    "loop": f"(float[3,2] y, float[3,3,2] s) {{ {LOOP.format(trips='three')} }}",
    "loop_fed_trips": f"(float[3,2] y, float[?,3,2] s) {{ {LOOP.format(trips='n')} }}",
    "loop_swaps": """(float[3,2] y, float[3,2] z) { y, z = Loop(n, go, x, w) <body =
        b (int64 i, bool on, float[3,2] p, float[3,2] q) => (bool o, float[3,2] q2, float[3,2] p2) {
            o = Identity(on) q2 = Identity(q) p2 = Identity(p) }> }""",
    "loop_grows": """(float[?,2] y) { y = Loop(n, go, x) <body =
        b (int64 i, bool on, float[?,2] p) => (bool o, float[?,2] q) {
            o = Less(i, three) q = Concat<axis = 0>(p, x) }> }""",
    "if_in_loop": f"""(float[3,2] z) {{ z = Loop(n, go, x) <body =
        b (int64 i, bool on, float[3,2] h) => (bool o, float[3,2] h2) {{
            o = Identity(on) {BRANCH} h2 = Add(h, y) }}> }}""",
    "views_of_outer_views": """(float[3,2] y) { e = Exp(x) t = Transpose(e) u = Transpose(w)
        y = Loop(n, go, x) <body = b (int64 i, bool on, float[3,2] h) => (bool o, float[3,2] h2) {
            o = Identity(on) k = Shape(h) v = If(c) <
                then_branch = a () => (float[3,2] p) { p = Reshape(t, k) },
                else_branch = b () => (float[3,2] q) { m = MatMul(u, h) q = MatMul(h, m) }>
            h2 = Add(h, v) }> }""",
    "scan": f"(float[2,3] y, float[2] h) {{ {SCAN} }}",
    "function": "(float[3,2] y) { t = local.Leak(x, w) y = local.Leak<slope = 0.5>(t, w) }"
    + FUNCTION,
    "data_dependent": """(float y) {
        r = Relu(x) i = NonZero(r) f = Cast<to = 1>(i) y = ReduceSum<keepdims = 0>(f) }""",
    "sequence": """(float[?,2] y, seq(float[?,2]) s) {
        a = SequenceConstruct(x, w) r = Relu(x) s = SequenceInsert(a, r)
        y = ConcatFromSequence<axis = 0>(s) }""",
    "split_to_sequence": """(float[2] y) {
        t = Mul(x, w) s = SplitToSequence<keepdims = 0>(t) l = SequenceLength(s)
        k = Sub(l, three) y = SequenceAt(s, k) }""",
    "fed_shape": "(float[?] y) { k = Range(n, three, down) y = Cast<to = 1>(k) }",
}
CONSTANTS = {
    "w": floats(3, 2, seed=1),
    "h0": floats(2),
    "three": np.int64(3),
    "down": np.int64(1),
    "go": np.True_,
}


def feeds(condition, trips):
    return {"x": floats(3, 2), "c": np.array(condition), "n": np.array(trips)}


@pytest.mark.parametrize("name", GRAPHS)
def test_results_and_export_match_onnxruntime(name):
    proto = model(HEAD + GRAPHS[name], **CONSTANTS)
    program = graphcert_ref.compile(proto, verify=True)
    assert not list(flaws(Facts(program.plan())))
    exported = program.export()
    onnx.checker.check_model(exported)
    for given in (feeds(True, 5), feeds(False, 2)):
        expected = on_onnxruntime(proto, given)
        assert_same(program.run(given), expected)
        again = on_onnxruntime(exported, given | program.state())
        assert_same({key: again[key] for key in expected}, expected)


def with_loss(name):
    proto = model(HEAD + GRAPHS[name], **CONSTANTS)
    proto.graph.node.append(onnx.parser.parse_node("loss = ReduceSumSquare<keepdims = 0>(y)"))
    proto.graph.output.append(onnx.helper.make_tensor_value_info("loss", 1, []))
    return proto


@pytest.mark.parametrize("condition", [True, False])
@pytest.mark.parametrize("name", ["if", "loop", "scan", "function", "split_to_sequence"])
def test_gradients_match_central_differences(name, condition):
    proto, given = with_loss(name), feeds(condition, 2)
    request = Request(loss="loss", anchors=["grad:w"])
    found = graphcert_ref.compile(proto, request, verify=True).run(given)["grad:w"]
    direction, losses = floats(3, 2, seed=2), []
    for step in (1e-3, -1e-3):
        moved = onnx.numpy_helper.from_array(CONSTANTS["w"] + direction * step, "w")
        proto.graph.initializer[0].CopyFrom(moved)
        losses.append(on_onnxruntime(proto, given)["loss"])
    assert np.vdot(found, direction) == pytest.approx((losses[0] - losses[1]) / 2e-3, rel=1e-2)


def test_a_loop_of_unknown_length_has_no_gradient():
    request = Request(loss="loss", optimizer=SGD(lr=0.1))
    with pytest.raises(Unsupported, match=r"node 'y' \(Loop\).*trip count"):
        graphcert_ref.compile(with_loss("loop_fed_trips"), request)


def test_the_trace_shows_each_trip():
    program = graphcert_ref.compile(model(HEAD + GRAPHS["loop_fed_trips"], **CONSTANTS))
    program.run(feeds(True, 4))
    assert [step.op for step in program.trace()].count("Tanh") == 4


def test_an_if_on_a_constant_is_its_branch():
    text = f"g (float[3,2] x) => (float[3,2] y) {{ {BRANCH} }}"
    assert ops_of(graphcert_ref.compile(model(text, c=np.True_, **CONSTANTS))) == ["Mul", "Tanh"]


@pytest.mark.parametrize("invalid", ["Gather(h0, three)", "Reshape(x, three)"])
def test_an_invalid_branch_is_an_error_only_if_it_runs(invalid):
    text = f"""(y) {{ y = If(c) <then_branch = a () => (p) {{ p = Relu(x) }},
        else_branch = b () => (q) {{ q = {invalid} }}> }}"""
    program = graphcert_ref.compile(model(HEAD + text, **CONSTANTS))
    assert_same(program.run(feeds(True, 0)), {"y": np.maximum(floats(3, 2), 0)})
    with pytest.raises(BadInput, match="node 'y'"):
        program.run(feeds(False, 0))


def test_the_peak_of_a_trained_scan_grows_with_its_length_but_not_by_a_weight_each():
    def peak(length):
        text = f"""g (float[{length},64] x) => (float loss) {{ xs = MatMul(x, w)
            h = Scan(h0, xs) <num_scan_inputs = 1, body = b (float[64] a, float[64] r) => (a2) {{
                t = MatMul(a, v) u = Add(t, r) a2 = Tanh(u) }}>
            loss = ReduceSumSquare<keepdims = 0>(h) }}"""
        proto = model(text, w=floats(64, 64), v=floats(64, 64, seed=1), h0=floats(64))
        request = Request(loss="loss", optimizer=SGD(0.1), trainable=["w", "v"])
        return graphcert_ref.compile(proto, request).plan().peak_bytes

    row = 64 * 4
    assert peak(80) - peak(40) <= 40 * 6 * row


def test_a_scan_of_opset_8_scans_each_row_of_its_batch():
    text = """g (float[2,2] h0, float[2,3,2] x) => (float[2,2] h, float[2,3,2] y) {
        h, y = Scan("", h0, x, x) <num_scan_inputs = 2, directions = [1, 0],
            body = b (float[2] a, float[2] r, float[2] v) => (float[2] a2, float[2] o) {
                t = Mul(a, v) a2 = Add(t, r) o = Mul(a2, w) }> }"""
    proto, given = model(text, 8, w=floats(2)), {"h0": floats(2, 2), "x": floats(2, 3, 2)}
    found = graphcert_ref.compile(proto, verify=True).run(given)
    assert_same(found, on_onnxruntime(proto, given))
