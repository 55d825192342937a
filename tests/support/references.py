"""Plain float64 ChatGLM-6B and OpenELM, from their published definitions.

No library has a relative of either. Nothing here comes from jaxconv.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch.nn import functional

from tests.support.models import PROMPT, TOKENS
from tests.support.tokenizers import write_byte_level


@dataclass
class Reference:
    folder: Path
    expected: torch.Tensor

    def logits(self):
        return self.expected.numpy().astype(np.float32)


class Weights(dict):
    """Makes up each tensor when it is first used."""

    def __init__(self):
        self.generator = torch.Generator().manual_seed(0)

    def new(self, name, *shape):
        values = torch.randn(shape, generator=self.generator)
        values = values / shape[1] ** 0.5 if len(shape) == 2 else 0.3 * values + ("weight" in name)
        self[name] = values.bfloat16()
        return self[name].double()

    def linear(self, name, x, rows, bias):
        weight = self.new(f"{name}.weight", rows, x.shape[-1])
        return functional.linear(x, weight, self.new(f"{name}.bias", rows) if bias else None)

    def layer_norm(self, name, x):
        gain, bias = (self.new(f"{name}.{kind}", x.shape[-1]) for kind in ("weight", "bias"))
        return functional.layer_norm(x, x.shape[-1:], gain, bias, 1e-5)

    def rms_norm(self, name, x):
        return functional.rms_norm(x, x.shape[-1:], self.new(f"{name}.weight", x.shape[-1]), 1e-6)

    def save(self, folder, config, logits):
        folder.mkdir(exist_ok=True)
        save_file(self, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
        write_byte_level(folder)
        return Reference(folder, logits)


def rotate(x, positions, base):
    """[tokens, heads, channels], with channel i and i + half as one complex number."""
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * base ** (-torch.arange(half).double() / half)
    turned = torch.complex(x[..., :half], x[..., half:]) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], -1)


def attend(query, key, value, visible):
    by_head = (x.transpose(0, 1) for x in (query, key, value))
    mixed = functional.scaled_dot_product_attention(*by_head, visible, enable_gqa=True)
    return mixed.transpose(0, 1).flatten(1)


def chatglm_6b(folder):
    weights, count, layers = Weights(), len(TOKENS), 2
    # The prompt ends with [gMASK] and <sop>. Whatever follows takes the place of [gMASK].
    context = PROMPT - 1
    places = torch.tensor([*range(context), *[context - 1] * (count - context)])
    steps = torch.tensor([*[0] * context, *range(1, count - context + 1)])
    visible = torch.ones(count, count, dtype=torch.bool).tril()
    visible[:, :context] = True

    table = weights.new("transformer.word_embeddings.weight", 512, 128)
    weights["lm_head.weight"] = table.bfloat16()
    hidden, alpha = table[TOKENS], (2 * layers) ** 0.5
    for index in range(layers):
        name = f"transformer.layers.{index}"
        x = weights.layer_norm(f"{name}.input_layernorm", hidden)
        fused = weights.linear(f"{name}.attention.query_key_value", x, 384, True)
        query, key, value = fused.view(count, 4, 96).chunk(3, -1)
        query, key = (
            torch.cat([rotate(y[..., :16], places, 1e4), rotate(y[..., 16:], steps, 1e4)], -1)
            for y in (query, key)
        )
        mixed = attend(query, key, value, visible)
        hidden = x * alpha + weights.linear(f"{name}.attention.dense", mixed, 128, True)
        x = weights.layer_norm(f"{name}.post_attention_layernorm", hidden)
        inner = weights.linear(f"{name}.mlp.dense_h_to_4h", x, 512, True)
        inner = functional.gelu(inner, approximate="tanh")
        hidden = x * alpha + weights.linear(f"{name}.mlp.dense_4h_to_h", inner, 128, True)

    config = {"model_type": "chatglm", "vocab_size": 512, "hidden_size": 128, "num_layers": layers}
    config |= {"num_attention_heads": 4, "inner_hidden_size": 512, "position_encoding_2d": True}
    logits = weights.layer_norm("transformer.final_layernorm", hidden) @ table.T
    return weights.save(folder, config, logits)


def openelm(folder):
    weights, count = Weights(), len(TOKENS)
    heads, kv_heads, multipliers, widths = [2, 6, 8], [1, 2, 2], [0.5, 1.2, 2.3], [64, 192, 320]
    visible = torch.ones(count, count, dtype=torch.bool).tril()

    table = weights.new("transformer.token_embeddings.weight", 512, 128)
    hidden = table[TOKENS]
    for index, (own, shared, width) in enumerate(zip(heads, kv_heads, widths, strict=True)):
        name = f"transformer.layers.{index}"
        x = weights.rms_norm(f"{name}.attn_norm", hidden)
        fused = weights.linear(f"{name}.attn.qkv_proj", x, (own + 2 * shared) * 32, False)
        query, key, value = fused.view(count, -1, 32).split([own, shared, shared], 1)
        query = rotate(weights.rms_norm(f"{name}.attn.q_norm", query), torch.arange(count), 500)
        key = rotate(weights.rms_norm(f"{name}.attn.k_norm", key), torch.arange(count), 500)
        mixed = attend(query, key, value, visible)
        hidden = hidden + weights.linear(f"{name}.attn.out_proj", mixed, 128, False)
        x = weights.rms_norm(f"{name}.ffn_norm", hidden)
        gate, up = weights.linear(f"{name}.ffn.proj_1", x, 2 * width, False).chunk(2, -1)
        hidden = hidden + weights.linear(
            f"{name}.ffn.proj_2", functional.silu(gate) * up, 128, False
        )

    config = {
        "model_type": "openelm",
        "vocab_size": 512,
        "model_dim": 128,
        "head_dim": 32,
        "num_transformer_layers": 3,
        "num_query_heads": heads,
        "num_kv_heads": kv_heads,
        "ffn_multipliers": multipliers,
        "ffn_dim_divisor": 64,
        "activation_fn_name": "swish",
        "normalize_qk_projections": True,
        "share_input_output_layers": True,
        "rope_freq_constant": 500,
    }
    return weights.save(folder, config, weights.rms_norm("transformer.norm", hidden) @ table.T)
