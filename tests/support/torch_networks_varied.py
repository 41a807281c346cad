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
        attn_implementation="eager",  # the dynamo exporter fails on the default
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
    model = hf.DetrForObjectDetection(config).requires_grad_()  # ONNX records no frozen layers
    return wrapped(model, {"pixel_values": torch.randn(2, 3, 32, 32)})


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
        attn_implementation="eager",
        **SMALL,
    )
    return wrapped(hf.Wav2Vec2ConformerForCTC(config), {"input_values": torch.randn(2, 200)})


def segformer():
    config = hf.SegformerConfig(
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[8, 16],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=8,
        num_labels=3,
        attn_implementation="eager",
    )
    model = hf.SegformerForSemanticSegmentation(config)
    return wrapped(model, {"pixel_values": torch.randn(2, 3, 32, 32)})


def albert():
    config = hf.AlbertConfig(vocab_size=50, embedding_size=8, max_position_embeddings=16, **SMALL)
    return wrapped(hf.AlbertForMaskedLM(config), tokens(50))


def efficientnet():
    config = hf.EfficientNetConfig(
        width_coefficient=0.25,
        depth_coefficient=0.25,
        hidden_dim=320,
        initializer_range=0.3,
        num_labels=5,
    )
    model = hf.EfficientNetForImageClassification(config)
    return wrapped(model, {"pixel_values": torch.randn(2, 3, 64, 64)})
