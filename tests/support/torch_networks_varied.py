"""Small networks chosen for their unusual ops, in the form of those in `torch_networks`."""

import torch
import transformers as hf
from torch_networks import SMALL, tokens, wrapped


def swin():
    config = hf.SwinConfig(
        image_size=16,
        patch_size=2,
        embed_dim=8,
        depths=[2, 1],
        num_heads=[2, 4],
        window_size=4,
        num_labels=5,
    )
    model = hf.SwinForImageClassification(config)
    return wrapped(model, {"pixel_values": torch.randn(2, 3, 16, 16)})


def mobilenet():
    config = hf.MobileNetV2Config(depth_multiplier=0.1, initializer_range=0.3, num_labels=5)
    model = hf.MobileNetV2ForImageClassification(config)
    return wrapped(model, {"pixel_values": torch.randn(2, 3, 32, 32)})


def detr():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    config = hf.DetrConfig(
        backbone_config=hf.ResNetConfig(
            embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
        ),
        d_model=16,
        num_queries=4,
        num_labels=5,
        **{f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()},
    )
    return wrapped(hf.DetrForObjectDetection(config), {"pixel_values": torch.randn(2, 3, 32, 32)})


def deberta():
    config = hf.DebertaV2Config(
        vocab_size=50,
        max_position_embeddings=16,
        relative_attention=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        **SMALL,
    )
    return wrapped(hf.DebertaV2ForTokenClassification(config), tokens(50))


def mamba():
    config = hf.MambaConfig(vocab_size=50, hidden_size=16, state_size=4, num_hidden_layers=2)
    return wrapped(hf.MambaForCausalLM(config), tokens(50, 6), use_cache=False)


def conformer():
    config = hf.Wav2Vec2ConformerConfig(
        vocab_size=12,
        conv_dim=(8, 8),
        conv_stride=(5, 2),
        conv_kernel=(10, 3),
        conv_depthwise_kernel_size=5,
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        max_source_positions=32,
        **SMALL,
    )
    return wrapped(hf.Wav2Vec2ConformerForCTC(config), {"input_values": torch.randn(2, 200)})
