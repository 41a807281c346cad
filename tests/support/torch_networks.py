"""Networks written in PyTorch, each with one batch of inputs. `y` is the only output."""

import safetensors.torch
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from torch import nn
from torch.nn import functional as F

from graphcert_tools.bench.networks import ResNet18


class Output(nn.Module):
    """A Hugging Face model with positional inputs and one output."""

    def __init__(self, model, inputs, **options):
        super().__init__()
        self.model, self.inputs, self.options = model, inputs, options

    def forward(self, *values):
        return self.model(**dict(zip(self.inputs, values, strict=True)), **self.options)[0]


def wrapped(model, inputs, **options):
    return Output(model, list(inputs), **options).eval(), inputs


def tokens(vocabulary, length=12):
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, -3:] = 0
    return {"input_ids": torch.randint(3, vocabulary, (2, length)), "attention_mask": mask}


def minilm_pretrained():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    return wrapped(hf.BertModel.from_pretrained(name, add_pooling_layer=False), tokens(30522))


def resnet18_pretrained():
    model = ResNet18(64, 1000)
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model.load_state_dict(safetensors.torch.load_file(weights))
    return model.eval(), {"x": torch.randn(2, 3, 224, 224)}


def distilgpt2_pretrained():
    model = hf.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    return wrapped(model, tokens(50257), use_cache=False)


def vit_pretrained():
    model = hf.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return wrapped(model, {"pixel_values": torch.randn(1, 3, 224, 224)})


SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}


def minilm():
    config = hf.BertConfig(vocab_size=50, max_position_embeddings=16, **SMALL)
    return wrapped(hf.BertModel(config, add_pooling_layer=False), tokens(50))


def resnet18():
    return ResNet18(4, 10).train(), {"x": torch.randn(4, 3, 64, 64)}


def distilgpt2():
    config = hf.GPT2Config(vocab_size=50, n_positions=16, n_embd=32, n_layer=2, n_head=4)
    return wrapped(hf.GPT2LMHeadModel(config), tokens(50), use_cache=False)


def vit():
    config = hf.ViTConfig(image_size=16, patch_size=4, num_labels=10, **SMALL)
    return wrapped(
        hf.ViTForImageClassification(config), {"pixel_values": torch.randn(2, 3, 16, 16)}
    )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(
            nn.Conv2d(2, 8, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 8), nn.SiLU()
        )
        self.middle = nn.Sequential(
            nn.MaxPool2d(2),
            nn.Conv2d(8, 12, 3, padding=2, dilation=2),
            nn.InstanceNorm2d(12, affine=True),
            nn.LeakyReLU(0.1),
        )
        self.bottom = nn.Sequential(
            nn.AvgPool2d(3, 2, 1), nn.Conv2d(12, 12, 3, padding=1, groups=3), nn.PReLU(12)
        )
        self.rise = nn.ConvTranspose2d(24, 8, 3, 2, 1, output_padding=1)
        self.head = nn.Conv2d(28, 3, 1)

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(top)
        bottom = self.bottom(middle)
        joined = torch.cat([middle, F.interpolate(bottom, scale_factor=2, mode="bilinear")], 1)
        coarse = F.interpolate(bottom, scale_factor=4)
        return self.head(torch.cat([top, F.elu(self.rise(joined)), coarse], 1))


def unet():
    return UNet().eval(), {"x": torch.randn(2, 2, 16, 16)}


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 8)
        self.lstm = nn.LSTM(8, 6, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(12, 10, batch_first=True)
        self.head = nn.Linear(10, 5)

    def forward(self, words):
        return self.head(self.gru(self.lstm(self.embed(words))[0])[0])


def lstm_gru():
    return Tagger().eval(), {"words": torch.randint(30, (3, 7))}


def whisper():
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 48}
    config = hf.WhisperConfig(
        vocab_size=50,
        num_mel_bins=8,
        d_model=32,
        max_source_positions=10,
        max_target_positions=8,
        **{f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()},
        **{f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "decoder_start")},
    )
    inputs = {
        "input_features": torch.randn(2, 8, 20),
        "decoder_input_ids": torch.randint(3, 50, (2, 6)),
        "decoder_attention_mask": torch.ones(2, 6, dtype=torch.int64),
    }
    return wrapped(hf.WhisperForConditionalGeneration(config), inputs, use_cache=False)


def t5():
    config = hf.T5Config(
        vocab_size=50,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=2,
        num_heads=4,
        attn_implementation="eager",
    )
    inputs = {**tokens(50), "decoder_input_ids": torch.randint(3, 50, (2, 6))}
    return wrapped(hf.T5ForConditionalGeneration(config), inputs, use_cache=False)


def llama():
    config = hf.LlamaConfig(vocab_size=50, num_key_value_heads=2, **SMALL)
    return wrapped(hf.LlamaForCausalLM(config), tokens(50), use_cache=False)


def convnext():
    config = hf.ConvNextConfig(
        num_stages=2, hidden_sizes=[8, 16], depths=[1, 2], layer_scale_init_value=0.5, num_labels=5
    )
    model = hf.ConvNextForImageClassification(config)
    return wrapped(model, {"pixel_values": torch.randn(2, 3, 32, 32)})


def wav2vec2():
    config = hf.Wav2Vec2Config(
        vocab_size=12,
        conv_dim=(8, 8),
        conv_stride=(5, 2),
        conv_kernel=(10, 3),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        **SMALL,
    )
    return wrapped(hf.Wav2Vec2ForCTC(config), {"input_values": torch.randn(2, 200)})


class Lookalikes(nn.Module):
    """Equal parameters that are separate, a layer that runs twice, and buffers."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 2
        )
        for layer in self.encoder.layers:
            # The optimising exporter would delete a bias of zeros.
            nn.init.constant_(layer.self_attn.out_proj.bias, 0.1)
        self.gain, self.twice = nn.Parameter(torch.ones(8)), nn.Linear(8, 8)
        self.register_buffer("mean", torch.rand(8))
        self.register_buffer(
            "positions", torch.sin(torch.arange(5)[:, None] * 0.5 ** torch.arange(8))
        )
        self.register_buffer("mask", torch.full((5, 5), -1e9).triu(1))

    def forward(self, x):
        x = self.encoder(x - self.mean + self.positions, self.mask, is_causal=False)
        return self.twice(self.twice(x * self.gain[None, None] * torch.linspace(1, 2, 8)))


def lookalikes():
    return Lookalikes().eval(), {"x": torch.randn(2, 5, 8)}
