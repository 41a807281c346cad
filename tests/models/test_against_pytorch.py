"""Whole networks: inference against onnxruntime, and training against PyTorch."""

import functools
from importlib.util import find_spec

import numpy as np
import pytest
from downloads import downloaded
from onnx_text import on_onnxruntime
from torch_exports import STEPS, exported

import graphcert_ref
from graphcert import SGD
from graphcert_ref.compiler import OPTIONAL_PASSES
from graphcert_ref.ops.foreign import Foreign
from graphcert_ref.training import Trainer

pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ("torch", "transformers", "onnxscript", "llvmlite"))),
    reason="needs graphcert[models,jit]",
)

PRETRAINED = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet18": "timm/resnet18.a1_in1k",
    "distilgpt2": "distilbert/distilgpt2",
    "vit": "google/vit-base-patch16-224",
}
OTHERS = [
    *("unet", "lstm_gru", "whisper", "t5", "llama", "convnext", "wav2vec2"),
    *("swin", "mobilenet", "detr", "deberta", "conformer", "segformer", "albert", "efficientnet"),
]
EVERY_PASS = {"recompute": "standard", "merge_updates": "loose", "fuse": True}
SWITCHES = {
    "every-pass": {**EVERY_PASS, "engine": "numpy"},
    "no-pass": {"disabled_passes": OPTIONAL_PASSES, "fuse": False, "engine": "numpy"},
    "jit": {**EVERY_PASS, "engine": "jit"},
}


def slow(*values):
    return pytest.param(values, marks=pytest.mark.slow)


NETWORKS = [
    *((name, "torchscript") for name in PRETRAINED),
    *(slow(name, "dynamo") for name in PRETRAINED),
    *(slow(name, exporter) for name in OTHERS for exporter in ("torchscript", "dynamo")),
    slow("mamba", "dynamo"),  # TorchScript's export of it is invalid, on onnxruntime too
    *(slow(f"{name}_pretrained", "torchscript") for name in PRETRAINED),
]


@functools.lru_cache(maxsize=1)
def load(network, exporter):
    if network.endswith("_pretrained"):
        downloaded(PRETRAINED[network.removesuffix("_pretrained")], "model.safetensors")
    return exported(network, exporter)


@pytest.fixture(scope="module", params=NETWORKS, ids="-".join)
def network(request):
    return request.param


def assert_same_outputs(found, expected):
    for name, want in expected.items():
        assert abs(found[name] - want).max() <= 1e-4 * abs(want).max(), name


def assert_same_changes(network, before, after):
    """Each weight moves as in PyTorch, to 0.1% of its change, beyond the rounding of the weight."""
    export = load(*network)
    # Of its millions of Relu operands, rounding puts one or two on the other side of zero.
    share = 0.01 if network[0] == "resnet18_pretrained" else 0.001
    largest = max(np.linalg.norm(change) for change in export.changes.values())
    names = {export.aliases.get(name, name): name for name in after}
    assert export.changes.keys() <= names.keys()
    for name, expected in export.changes.items():
        old, new = before[names[name]], after[names[name]]
        rounding = np.finfo(np.float32).eps * np.linalg.norm(old)
        allowed = share * np.linalg.norm(expected) + rounding + 1e-6 * largest
        assert np.linalg.norm(new - old - expected) <= allowed, name


@pytest.mark.parametrize("engine", ["numpy", "jit"])
def test_inference_matches_onnxruntime(network, engine):
    export = load(*network)
    expected = on_onnxruntime(export.model, export.feeds)
    program = graphcert_ref.compile(export.model, engine=engine)
    assert_same_outputs(program.run(export.feeds), expected)
    nodes = program.compilation().module.main.nodes
    assert not [node.name for node in nodes if isinstance(node.op, Foreign)], "borrowed"


@pytest.mark.parametrize("switches", SWITCHES)
def test_training_matches_pytorch(network, switches):
    export = load(*network)
    trainer = Trainer(export.model, export.loss, SGD(lr=export.lr), **SWITCHES[switches])
    assert {export.aliases.get(name, name) for name in trainer.trainable} == export.changes.keys()
    before = trainer.program.weights()
    losses = [trainer.step(export.feeds, export.target) for _ in range(STEPS)]
    np.testing.assert_allclose(losses, export.losses, rtol=1e-4)
    assert_same_changes(network, before, trainer.program.weights())


def test_exported_step_trains_alike_on_onnxruntime(network):
    export = load(*network)
    feeds = export.feeds | {"target": export.target}
    shapes = {name: array.shape for name, array in feeds.items()}
    program = Trainer(export.model, export.loss, SGD(lr=export.lr), input_shapes=shapes).program
    step, losses = program.export(), []
    state = before = program.state()
    for _ in range(STEPS):
        results = on_onnxruntime(step, feeds | state)
        state = {name: results[f"new:{name}"] for name in state}
        losses.append(results["loss"])
    np.testing.assert_allclose(losses, export.losses, rtol=1e-4)
    assert_same_changes(network, before, state)


@pytest.mark.parametrize("exporter", ["torchscript-folded", "dynamo-folded"])
def test_default_weights_are_pytorchs_parameters_after_folding(exporter):
    export = exported("lookalikes", exporter)
    trainer = Trainer(export.model, export.loss, SGD(lr=export.lr))
    sizes = [weight.size for weight in trainer.program.weights().values()]
    assert sorted(sizes) == sorted(change.size for change in export.changes.values()), str(trainer)
    losses = [trainer.step(export.feeds, export.target) for _ in range(STEPS)]
    np.testing.assert_allclose(losses, export.losses, rtol=1e-5)
