"""Networks exported from PyTorch, with what three steps of training do to them there.

Both are cached, so only a first run imports torch.
"""

import hashlib
import warnings
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
from filelock import FileLock

from graphcert.interface.files import cache_dir, write_atomically

STEPS = 3
# How far the first step moves the weights, as a fraction of the loss that it should remove.
PROGRESS = 0.02


@dataclass
class Export:
    model: onnx.ModelProto
    feeds: dict
    loss: str
    target: np.ndarray
    lr: float
    losses: np.ndarray
    changes: dict
    """By parameter name, for those that get a gradient."""
    aliases: dict
    """The other names of tied parameters."""


def exported(network, exporter):
    here = Path(__file__)
    files = here.parent.glob("torch_networks*.py")
    (home,) = (file for file in files if f"def {network}(" in file.read_text(encoding="utf-8"))
    sources = [here, here.with_name("torch_networks.py"), home]
    versions = " ".join(version(name) for name in ("torch", "transformers", "onnxscript"))
    key = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + versions.encode()).hexdigest()
    folder = cache_dir("torch-exports") / key[:16] / f"{network}-{exporter}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "done").exists():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                _export(getattr(import_module(home.stem), network), exporter, folder)
            write_atomically(folder / "done", b"")
    with np.load(folder / "training.npz") as saved:

        def group(prefix):
            return {k.removeprefix(prefix): saved[k] for k in saved if k.startswith(prefix)}

        return Export(
            onnx.load(folder / "model.onnx"),
            group("feed:"),
            str(saved["loss"]),
            saved["target"],
            float(saved["lr"]),
            saved["losses"],
            group("change:"),
            {name: str(first) for name, first in group("alias:").items()},
        )


def _export(build, exporter, folder):
    import torch

    torch.manual_seed(0)
    module, feeds = build()
    if exporter == "dynamo":
        module.eval()  # it writes every BatchNormalization in the inference form
    # Folding, the default, renames parameters, so that only the losses can be compared.
    options = {
        "dynamo-folded": {"dynamo": True, "external_data": False, "verbose": False},
        "torchscript-folded": {"dynamo": False},
        "dynamo": {"dynamo": True, "optimize": False, "external_data": False, "verbose": False},
        "torchscript": {
            "dynamo": False,
            "do_constant_folding": False,
            "opset_version": 17,
            "training": torch.onnx.TrainingMode.PRESERVE,
        },
    }[exporter]
    path, inputs = folder / "model.onnx", tuple(feeds.values())
    torch.onnx.export(module, inputs, path, input_names=list(feeds), output_names=["y"], **options)
    arrays = {f"feed:{name}": value.numpy() for name, value in feeds.items()}
    np.savez(folder / "training.npz", **arrays, **_train(module, inputs))


def _train(module, inputs):
    import torch
    from torch.nn import functional as F

    y = module(*inputs)
    if y.ndim == 4:
        kind, target = "mse", torch.randn(y.shape)
    else:
        kind, target = "cross_entropy", torch.randint(y.shape[-1], y.shape[:-1])
    weights = dict(module.named_parameters())
    before = {name: weight.detach().clone() for name, weight in weights.items()}
    losses, lr = [], None
    for _ in range(STEPS):
        module.zero_grad()
        y = module(*inputs)
        if kind == "mse":
            loss = F.mse_loss(y, target)
        else:
            loss = F.cross_entropy(y.flatten(0, -2), target.flatten())
        loss.backward()
        losses.append(loss.item())
        trained = {name: weight for name, weight in weights.items() if weight.grad is not None}
        lr = lr or PROGRESS * losses[0] / sum(
            w.grad.square().sum().item() for w in trained.values()
        )
        with torch.no_grad():
            for weight in trained.values():
                weight -= lr * weight.grad
    first_names = {id(weight): name for name, weight in weights.items()}
    every_name = module.named_parameters(remove_duplicate=False)
    return {
        "loss": kind,
        "target": target.numpy(),
        "lr": lr,
        "losses": losses,
        **{f"change:{name}": (w.detach() - before[name]).numpy() for name, w in trained.items()},
        **{f"alias:{name}": first_names[id(w)] for name, w in every_name if name not in weights},
    }
