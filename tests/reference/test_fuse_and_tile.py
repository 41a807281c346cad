import pytest
from onnx_text import assert_same, floats, model, on_onnxruntime, ops_of
from small_networks import encoder

import graphcert_ref
from graphcert import SGD, Request
from graphcert.analysis.facts import facts_of
from graphcert.analysis.liveness import peak_bytes
from graphcert.interface import BadInput

TRAIN = Request(loss="loss", optimizer=SGD(lr=1.0))


def fused(text, feeds, **initializers):
    proto = model(text, **initializers)
    program = graphcert_ref.compile(proto, Request(fuse=True), verify=True)
    assert_same(program.run(feeds), on_onnxruntime(proto, feeds))
    return program


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("a = Exp(x) b = Softmax(a) y = Mul(b, x)", ["Fused"]),
        ("a = Softmax(x) y = Softmax<axis = 0>(a)", ["Softmax", "Softmax"]),
        ("a = Exp(x) b = MatMul(a, x) y = Add(a, b)", ["Exp", "MatMul", "Add"]),
    ],
)
def test_only_nodes_that_share_their_loops_are_fused(body, ops):
    program = fused(f"g (float[8,8] x) => (y) {{ {body} }}", {"x": floats(8, 8)})
    assert ops_of(program) == ops


def test_fusing_a_long_sum_does_not_hold_all_its_terms():
    terms = " ".join(f"p{n} = MatMul(x, w{n}) s{n + 1} = Add(s{n}, p{n})" for n in range(12))
    weights = {f"w{n}": floats(8, 8, seed=n) for n in range(12)}
    text = f"g (float[8,8] x) => (s12) {{ s0 = Neg(x) {terms} }}"
    assert fused(text, {"x": floats(8, 8)}, **weights).plan().peak_bytes <= 5 * 8 * 8 * 4


@pytest.mark.parametrize("engine", ["numpy", "jit"])
def test_tiles_meet_a_budget_that_reruns_cannot_and_give_the_same_weights(engine):
    proto, feeds = encoder(layers=2, batch=16)
    whole = graphcert_ref.compile(proto, TRAIN.replace(recompute="none"), engine="numpy")
    request = TRAIN.replace(memory_budget=whole.plan().peak_bytes // 6)
    with pytest.raises(BadInput, match="cannot be met"):
        graphcert_ref.compile(proto, request.replace(disabled_passes=["tile"]))
    tiled = graphcert_ref.compile(proto, request, engine=engine, verify=True)
    assert peak_bytes(facts_of(tiled.plan())) <= request.memory_budget
    assert_same(tiled.run(feeds) | tiled.weights(), whole.run(feeds) | whole.weights(), atol=1e-5)


@pytest.mark.parametrize("engine", ["numpy", "jit"])
@pytest.mark.parametrize("reduction", ["ReduceSum", "ReduceMean", "ReduceMax"])
def test_a_result_for_each_row_does_not_overwrite_a_vector_that_all_rows_read(engine, reduction):
    body = f"m = Mul(x, v) y = {reduction}(m, last)"
    proto = model(f"g (float[256,256] x, float[256] v) => (y) {{ {body} }}", last=[1])
    feeds = {"x": floats(256, 256), "v": floats(256)}
    program = graphcert_ref.compile(proto, engine=engine)
    assert ops_of(program) == ["Fused"]
    assert_same(program.run(feeds), on_onnxruntime(proto, feeds), atol=1e-5)
