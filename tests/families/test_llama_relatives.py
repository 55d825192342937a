"""Each switch of the decoder, at 16 bits in MNN, against transformers."""

import pytest
import torch

import jaxconv
from tests.support.mnn import LOW_MEMORY, mnn_logits
from tests.support.models import Tiny, relative_error


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **parameters}}


WINDOWED = {"use_sliding_window": True, "sliding_window": 9}
TRAINED = {"original_max_position_embeddings": 32}
PAIR_FACTORS = {
    "short_factor": [1 + pair / 20 for pair in range(16)],
    "long_factor": [1.5 + pair / 2 for pair in range(16)],
}

CASES = {
    "llama": ("llama", {}),
    "llama tied": ("llama", {"tie_word_embeddings": True}),
    "llama biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama head_dim": ("llama", {"head_dim": 48, "num_key_value_heads": 4}),
    "llama odd sizes": ("llama", {"hidden_size": 120, "intermediate_size": 171, "vocab_size": 515}),
    "llama one layer": ("llama", {"num_hidden_layers": 1, "num_key_value_heads": 1}),
    "llama fp16": ("llama", {"dtype": torch.float16}),
    "llama shards": ("llama", {"shard_size": "100KB"}),
    "llama epsilon": ("llama", {"rms_norm_eps": 0.01}),
    **{
        f"llama {name}": ("llama", {"hidden_act": name})
        for name in ("gelu", "gelu_pytorch_tanh", "quick_gelu", "relu", "relu2", "sigmoid", "tanh")
    },
    "rope linear": ("llama", rope("linear", factor=4.0)),
    "rope llama3": (
        "llama",
        rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **TRAINED),
    ),
    "rope yarn": ("qwen2", rope("yarn", factor=4.0, **TRAINED)),
    "rope yarn tuned": (
        "qwen3",
        rope(
            "yarn",
            factor=4.0,
            beta_fast=4,
            truncate=False,
            mscale=2.0,
            mscale_all_dim=0.5,
            **TRAINED,
        ),
    ),
    "rope dynamic": ("llama", {"max_position_embeddings": 32} | rope("dynamic", factor=3.0)),
    "rope dynamic, crossed": (
        "llama",
        {"max_position_embeddings": 92} | rope("dynamic", factor=9.0),
    ),
    "rope longrope": ("llama", rope("longrope", **PAIR_FACTORS, **TRAINED)),
    "rope longrope, crossed": (
        "llama",
        rope("longrope", **PAIR_FACTORS, original_max_position_embeddings=92),
    ),
    "mistral": ("mistral", {"sliding_window": None}),
    "mistral window": ("mistral", {"sliding_window": 8}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True, "sliding_window": 9}),
    "qwen2 window": ("qwen2", WINDOWED | {"max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 64, "attention_bias": True}),
    "qwen3 window": ("qwen3", WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]}),
}


@pytest.mark.parametrize("case", CASES)
def test_logits_match_transformers(case, tmp_path, out):
    model_type, settings = CASES[case]
    tiny = Tiny.build(model_type, tmp_path / "source", **settings)
    jaxconv.convert(tiny.folder, out, bits=16)
    expected = tiny.logits()
    assert relative_error(mnn_logits(out), expected) < 1e-3
    assert relative_error(mnn_logits(out, LOW_MEMORY), expected) < 1e-3
