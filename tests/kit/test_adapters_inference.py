import ml_dtypes
import numpy as np
import pytest
from adapter_cases import assert_passes, backend, parse, relu_chain, steps_by_node

from graphcert.adapters.declining import declining
from graphcert.adapters.optimizers import OptimizerBackend
from graphcert.adapters.ort_session import Session
from graphcert.backends.engines import InProcessEngine
from graphcert.cases import registry
from graphcert.cases.builder import CaseBuilder
from graphcert.cases.case import Case, Run
from graphcert.checks.values import RightValues
from graphcert.interface import Backend, BadInput, Program, Request, Unsupported
from graphcert.judge.runner import Judge

ENGINES = [
    "onnxruntime",
    "onnx-reference",
    "onnxscript",
    "onnxslim",
    "opencv",
    "openvino",
    "tvm",
    "torch",
    "jax",
]
NEGATION = "g(float[2] x) => (float[2] y) { y = Neg(x) }"


@pytest.mark.parametrize("name", ENGINES)
def test_a_plain_graph_gets_its_values_and_a_plan_that_verifies(name):
    assert_passes(name, relu_chain())


@pytest.mark.parametrize("name", ["onnxruntime", "onnx-reference", "openvino", "tvm", "torch"])
def test_an_op_that_the_engine_lacks_is_unsupported(name):
    model = parse("g(float[2] x) => (float[2] y) { y = nobody.Knows(x) }")
    model.opset_import.add(domain="nobody", version=1)
    with pytest.raises(Unsupported, match="Knows"):
        backend(name).compile(model, Request())


def test_an_error_that_names_no_lack_stays_an_error():
    with pytest.raises(IndexError), declining("engine"):
        raise IndexError("axis 3 is out of range")


@pytest.mark.parametrize("dtype, to", [(ml_dtypes.bfloat16, "bfloat16"), (ml_dtypes.int4, "int4")])
def test_a_session_carries_types_that_numpy_lacks(dtype, to):
    text = f"""g({to}[3] x, float[3] f) => (float[3] y, {to}[3] z) {{
        y = CastLike(x, f) z = CastLike(f, x) }}"""
    numbers = np.array([1, -2, 7], np.float32)
    results = Session(parse(text, 21)).run({"x": numbers.astype(dtype), "f": numbers})
    assert results["z"].dtype == dtype
    assert results["y"].tolist() == results["z"].astype(np.float32).tolist() == [1, -2, 7]


@pytest.mark.parametrize("level", ["off", "all"])
def test_a_missing_kernel_is_unsupported_at_any_level(level):
    with pytest.raises(Unsupported, match="Tan"):
        Session(parse("g(double[2] x) => (double[2] y) { y = Tan(x) }"), level)


def test_a_lack_that_only_the_optimiser_meets_is_a_fault(monkeypatch):
    from graphcert.adapters.ort_session import LEVELS, ort

    def open_session(model, options, real=ort.InferenceSession, **others):
        if options.graph_optimization_level != LEVELS["off"]:
            raise RuntimeError("NOT_IMPLEMENTED : no kernel for the fused op")
        return real(model, options, **others)

    monkeypatch.setattr(ort, "InferenceSession", open_session)
    with pytest.raises(RuntimeError, match="fused op"):
        Session(parse(NEGATION), "all")


@pytest.mark.parametrize("option", [{"optimization": "al"}, {"provider": "CPU"}])
def test_a_wrong_option_is_named(option):
    with pytest.raises(BadInput, match="unknown"):
        backend("onnxruntime", **option)


def test_onnxruntime_shows_which_relu_took_over_its_operand():
    facts, steps = steps_by_node("onnxruntime", relu_chain(), optimization="off")
    assert list(steps) == ["square", "first", "spared", "softmax", "join", "last"]
    assert facts.is_in_place(steps["first"]) and not facts.is_in_place(steps["spared"])


@pytest.mark.parametrize("disabled, fused", [((), True), (("MatMulAddFusion",), False)])
def test_onnxruntime_gives_a_fused_node_both_origins_unless_the_pass_is_off(disabled, fused):
    g = CaseBuilder()
    x = g.input("x", "float32", [4, 4])
    g.output(g.Add(g.MatMul(x, x, name="product"), g.filled("b", "float32", [4]), name="bias"))
    g.ask(disabled_passes=disabled)
    _, steps = steps_by_node("onnxruntime", g)
    assert (steps["product"] == steps["bias"]) == fused


@pytest.mark.parametrize("inplace", [False, True])
def test_tvm_works_in_place_only_when_asked(inplace):
    g = relu_chain()
    g.ask(inplace=inplace)
    facts, steps = steps_by_node("tvm", g)
    assert [node for node, s in steps.items() if facts.is_in_place(s)] == ["first"] * inplace


def test_tvm_shows_one_kernel_for_equal_products():
    _, steps = steps_by_node("tvm", relu_chain())
    assert steps["square"].callees == steps["join"].callees == steps["last"].callees != ()
    assert steps["softmax"].kind == "compute"


def test_openvino_shows_order_and_fusion():
    facts, steps = steps_by_node("openvino", relu_chain())
    assert steps["square"] == steps["first"]
    positions = [facts.steps.index(steps[node]) for node in ("first", "softmax", "join", "last")]
    assert positions == sorted(set(positions))


def test_an_optimiser_that_breaks_the_model_is_at_fault():
    def swap(model):
        model.graph.node[0].op_type = "Unheard"

    model = parse(NEGATION)
    with pytest.raises(RuntimeError, match="the optimised model does not load"):
        OptimizerBackend(swap).compile(model, Request())
    assert model.graph.node[0].op_type == "Neg"


@pytest.mark.parametrize(
    ("case_id", "outcome"),
    [
        ("numerics/signed/sum-int64", "unsupported"),
        ("inplace/running-statistics/shared_with_scale_and_bias-hidden", "pass"),
    ],
)
def test_an_optimiser_is_not_blamed_for_the_faults_of_the_runner(case_id, outcome):
    judge = Judge(InProcessEngine(OptimizerBackend(lambda same: same)))
    (entry,) = registry.entries([case_id])
    assert judge.judge(entry.build()).outcome == outcome


def test_an_optimiser_that_changes_the_values_fails():
    def drop_relus(model):
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Relu", "Neg")

    assert (
        Judge(InProcessEngine(OptimizerBackend(drop_relus)))
        .judge(relu_chain().case("test/relu/plain"))
        .outcome
        == "fail"
    )


def test_an_optimiser_is_not_blamed_for_what_the_runner_lacks():
    model = parse("g(double[2] x) => (double[2] y) { y = Tan(x) }")
    with pytest.raises(Unsupported):
        OptimizerBackend(lambda same: same).compile(model, Request())


def test_an_optimiser_may_write_a_standard_op_that_the_runner_lacks():
    model = parse("g(int32[2,2] x) => (int32[2,2] y) { y = MatMul(x, x) }")
    as_gemm = parse("g(int32[2,2] x) => (int32[2,2] y) { y = Gemm(x, x) }")
    with pytest.raises(Unsupported, match="Gemm"):
        OptimizerBackend(lambda _: as_gemm).compile(model, Request())


def test_opencv_names_the_cause_of_a_model_that_does_not_load():
    model = parse("g(float[2] x) => (float[2] y) { n = Cast<to = 12>(x) y = Cast<to = 1>(n) }")
    with pytest.raises(Unsupported, match="Cast"):
        backend("opencv").compile(model, Request())


def test_an_error_begins_with_its_cause():
    with pytest.raises(RuntimeError, match=r"\ALayout rank"), declining("engine"):
        raise RuntimeError("Exception from core.cpp:117:\nException from a.cpp:71:\nLayout rank")


@pytest.mark.parametrize("size, outcome", [(1.0, "pass"), (1e-50, "unsupported")])
def test_a_lower_precision_is_not_held_to_numbers_outside_its_range(size, outcome):
    class Narrow(Backend, Program):
        precision = "float32"

        def compile(self, model, request):
            return self

        def run(self, feeds):
            return {"y": -feeds["x"].astype(np.float32).astype(np.float64)}

    model = parse("g(double[1] x) => (double[1] y) { y = Neg(x) }")
    case = Case("a/b/c", model, Request(), [Run({"x": np.array([size])})], [RightValues("VAL-1")])
    assert Judge(InProcessEngine(Narrow()), cache=False).judge(case).outcome == outcome
