"""Each workload as an ONNX file with its feeds, exported or fetched once."""

import hashlib
import io
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np

from graphcert.interface import Array
from graphcert.interface.files import cache_dir, write_atomically

_MINILM = "minilm-"
_MINILM_LENGTH = 128


def model_and_feeds(workload: str) -> tuple[Path, dict[str, Array]]:
    """A workload is a network of `networks`, or "minilm-BATCH"."""
    if workload.startswith(_MINILM):
        return _minilm(int(workload.removeprefix(_MINILM)))
    sources = [Path(__file__).with_name(f"{n}.py").read_bytes() for n in ("networks", "sizes")]
    key = hashlib.sha256(b"".join([*sources, version("torch").encode()])).hexdigest()[:16]
    model = cache_dir("bench") / key / f"{workload}.onnx"
    if not model.exists():
        _export(workload, model)
    with np.load(model.with_suffix(".npz")) as feeds:
        return model, dict(feeds)


def _minilm(batch: int) -> tuple[Path, dict[str, Array]]:
    from huggingface_hub import hf_hub_download

    ids = np.random.default_rng(0).integers(1000, 30_000, (batch, _MINILM_LENGTH))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), feeds


def _export(workload: str, path: Path) -> None:
    import torch

    from graphcert_tools.bench.networks import network

    module, inputs = network(workload)
    names = {"input_names": list(inputs), "output_names": ["result"], "opset_version": 20}
    arguments, model, feeds = tuple(inputs.values()), io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        if workload == "distilgpt2":  # the older exporter cannot trace it
            program = torch.onnx.export(module, arguments, optimize=False, verbose=False, **names)
            model.write(program.model_proto.SerializeToString())
        else:
            mode = torch.onnx.TrainingMode.PRESERVE
            options = {
                "dynamo": False,
                "do_constant_folding": not module.training,
                "training": mode,
            }
            torch.onnx.export(module, arguments, model, **options, **names)
    np.savez(feeds, **{name: tensor.numpy() for name, tensor in inputs.items()})
    write_atomically(path.with_suffix(".npz"), feeds.getvalue())
    write_atomically(path, model.getvalue())
