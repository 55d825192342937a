"""A tiny model for each family and for each switch of the decoder, with its oracle."""

from functools import partial

import torch

from tests.support import published, references
from tests.support.models import Tiny


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **parameters}}


WINDOWED = {"use_sliding_window": True, "sliding_window": 9}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
GEMMA = {"head_dim": 48, "query_pre_attn_scalar": 20, "sliding_window": 9}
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
    "qwen3_moe": ("qwen3_moe", EXPERTS),
    "qwen3_moe mixed": (
        "qwen3_moe",
        EXPERTS
        | WINDOWED
        | {"norm_topk_prob": True, "num_hidden_layers": 3, "mlp_only_layers": [1]},
    ),
    "qwen3_moe sparse step": ("qwen3_moe", EXPERTS | {"decoder_sparse_step": 2, "stacked": True}),
    "phi": ("phi", {}),
    "phi head norms": ("phi", {"qk_layernorm": True, "tie_word_embeddings": True}),
    "phi3": ("phi3", {"sliding_window": 9}),
    "phi3 longrope": ("phi3", TRAINED | rope("longrope", **PAIR_FACTORS)),
    "phi3 partial": ("phi3", rope("default", partial_rotary_factor=0.75)),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma2 published caps": ("gemma2", GEMMA | {"query_pre_attn_scalar": 1}),
    "gemma2 no caps": ("gemma2", GEMMA | {"attn_logit_softcapping": None}),
    "gemma3_text": (
        "gemma3_text",
        GEMMA
        | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "gpt_neox": ("gpt_neox", {}),
    "gpt_neox sequential": (
        "gpt_neox",
        {"use_parallel_residual": False, "attention_bias": False, "rotary_pct": 1.0},
    ),
}
OTHERS = [
    published.internlm,
    published.mobilellm,
    published.baichuan,
    published.baichuan2,
    published.baichuan_alibi,
    published.qwen,
    published.qwen_long,
    published.chatglm2,
    published.chatglm3,
    published.chatglm_ungrouped,
    published.phi_msft,
    references.chatglm_6b,
    references.openelm,
]
BUILDERS = {
    name: partial(Tiny.build, model_type, **settings)
    for name, (model_type, settings) in CASES.items()
} | {build.__name__: build for build in OTHERS}
