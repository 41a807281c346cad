"""The benchmarks' networks as a PyTorch user would write them, with one batch of data each."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from graphcert_tools.bench.sizes import ENCODERS, F1_BLOCKS, F1_SHAPE, Encoding

if TYPE_CHECKING:

    class Module:
        def __getattr__(self, name: str) -> Any: ...
else:
    Module = nn.Module


class Network(NamedTuple):
    module: Any
    """Its result is the loss, if it is for training."""
    inputs: dict[str, Any]


class _EncoderLayer(Module):
    def __init__(self, size: Encoding) -> None:
        super().__init__()
        width, self.heads = size.width, size.heads
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, size.hidden), nn.Linear(size.hidden, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Any) -> Any:
        batch, length, width = x.shape
        q, k, v = (
            project(x).view(batch, length, self.heads, -1).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(q, k, v)
        x = self.first_norm(x + self.mix(attended.transpose(1, 2).reshape(batch, length, width)))
        return self.second_norm(x + self.down(functional.gelu(self.up(x))))


class _Encoder(Module):
    def __init__(self, size: Encoding) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_EncoderLayer(size) for _ in range(size.layers))
        self.checkpointed = False

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if self.checkpointed else layer(x)
        return x.abs().mean()


class _Residual(Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*(shortcut if stride > 1 else []))

    def forward(self, x: Any) -> Any:
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


class ResNet18(Module):
    """With the parameter names of timm's checkpoints."""

    def __init__(self, width: int = 64, classes: int = 1000) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        for level in range(4):
            inputs, outputs = width << max(level - 1, 0), width << level
            blocks = _Residual(inputs, outputs, 2 if level else 1), _Residual(outputs, outputs, 1)
            self.add_module(f"layer{level + 1}", nn.Sequential(*blocks))
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, x: Any) -> Any:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class _WithLoss(Module):
    def __init__(self, model: Any, loss: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, *inputs: Any) -> Any:
        return self.loss(self.model, *inputs)


def network(name: str) -> Network:
    """Weights are random, which costs the same as any others."""
    torch.manual_seed(0)
    if size := ENCODERS.get(name):
        return Network(_Encoder(size), {"x": torch.randn(size.batch, size.length, size.width)})
    return {
        "resnet18": _resnet,
        "resnet18-inference": _frozen_resnet,
        "distilgpt2": _gpt,
        "f1": _f1,
    }[name]()


def _resnet() -> Network:
    module = _WithLoss(ResNet18(), lambda model, x, y: functional.cross_entropy(model(x), y))
    return Network(module, {"x": torch.randn(16, 3, 224, 224), "y": torch.randint(1000, (16,))})


def _frozen_resnet() -> Network:
    return Network(ResNet18().eval(), {"x": torch.randn(1, 3, 224, 224)})


def _gpt() -> Network:
    import transformers  # slow to import, and only this network needs it

    def loss(model: Any, tokens: Any, following: Any) -> Any:
        logits = model(tokens, use_cache=False).logits
        return functional.cross_entropy(logits.flatten(0, 1), following.flatten())

    config = transformers.GPT2Config(n_layer=6)
    tokens = torch.randint(config.vocab_size, (4, 129))
    inputs = {"tokens": tokens[:, :-1].contiguous(), "following": tokens[:, 1:].contiguous()}
    return Network(_WithLoss(transformers.GPT2LMHeadModel(config), loss).eval(), inputs)


def _f1() -> Network:
    channels = F1_SHAPE[1]
    blocks = (
        (nn.Conv2d(channels, channels, 1, bias=False), nn.BatchNorm2d(channels), nn.ReLU())
        for _ in range(F1_BLOCKS)
    )
    model = nn.Sequential(*(layer for block in blocks for layer in block))
    module = _WithLoss(model, lambda model, x: 0.1 * model(x).abs().mean())
    return Network(module, {"x": torch.randn(F1_SHAPE)})
