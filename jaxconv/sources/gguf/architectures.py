"""What each of llama.cpp's architectures implies, and its converter changes, beyond the common."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxconv.sources.gguf.metadata import Section

Values = dict[str, Any]

_LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_GEMMA_NAMES = _LAYER_NAMES | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
EXPERT = "{expert}"
_EXPERT_NAMES = {
    "ffn_gate_inp": "mlp.gate",
    **{f"ffn_{part}_exps": f"mlp.experts.{EXPERT}.{part}_proj" for part in ("gate", "up", "down")},
}


@dataclass(frozen=True)
class Dialect:
    model_type: str
    settings: Callable[[Section, Values, Collection[str]], Values] = lambda *_: {}
    """Further config values, from the metadata, the common values and the tensors' names."""
    layer_names: Mapping[str, str] = field(default_factory=lambda: _LAYER_NAMES)
    paired_rotation: bool = False
    """Whether query and key rows are reordered so that RoPE turns neighbours."""
    norms_plus_one: bool = False


def _biases(section: Section, common: Values, tensors: Collection[str]) -> Values:
    return {
        "attention_bias": "blk.0.attn_q.bias" in tensors,
        "mlp_bias": "blk.0.ffn_up.bias" in tensors,
    }


def _experts(section: Section, common: Values, tensors: Collection[str]) -> Values:
    layers = range(common["num_hidden_layers"])
    return _biases(section, common, tensors) | {
        "num_experts": section.size("expert_count"),
        "num_experts_per_tok": section.size("expert_used_count"),
        "moe_intermediate_size": section.size("expert_feed_forward_length"),
        "mlp_only_layers": [i for i in layers if f"blk.{i}.ffn_gate_inp.weight" not in tensors],
        "norm_topk_prob": True,
    }


def _phi3(section: Section, common: Values, tensors: Collection[str]) -> Values:
    trained = section.size("rope.scaling.original_context_length", section.size("context_length"))
    return {
        "sliding_window": section.size("attention.sliding_window", 0, least=0) or None,
        "original_max_position_embeddings": trained,
    }


def _gemma(section: Section, common: Values, layers_at_27b: int) -> Values:
    """The scale of attention is not stored. Like llama.cpp, know the largest model by its depth."""
    by_width = common["hidden_size"] // common["num_attention_heads"]
    is_largest = common["num_hidden_layers"] == layers_at_27b
    return {
        "query_pre_attn_scalar": by_width if is_largest else common["head_dim"],
        "final_logit_softcapping": section.optional_number("final_logit_softcapping"),
    }


def _gemma2(section: Section, common: Values, tensors: Collection[str]) -> Values:
    return _gemma(section, common, 46) | {
        "sliding_window": section.size("attention.sliding_window", 4096),
        "attn_logit_softcapping": section.number("attn_logit_softcapping", 50.0),
        "final_logit_softcapping": section.number("final_logit_softcapping", 30.0),
    }


def _gemma3(section: Section, common: Values, tensors: Collection[str]) -> Values:
    window = section.size("attention.sliding_window", 0, least=0)
    period = section.size("attention.sliding_window_pattern", 6) if window else 1
    return _gemma(section, common, 62) | {
        "sliding_window": window or common["max_position_embeddings"],
        "layer_types": [
            "sliding_attention" if (layer + 1) % period else "full_attention"
            for layer in range(common["num_hidden_layers"])
        ],
        "rope_local_base_freq": section.number("rope.freq_base_swa", 10000.0),
    }


_FUSED = {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"}
DIALECTS = {
    "llama": Dialect("llama", _biases, paired_rotation=True),
    "qwen2": Dialect("qwen2"),
    "qwen3": Dialect("qwen3", _biases),
    "qwen3moe": Dialect("qwen3_moe", _experts, _LAYER_NAMES | _EXPERT_NAMES),
    "phi3": Dialect("phi3", _phi3, _LAYER_NAMES | _FUSED),
    "gemma2": Dialect("gemma2", _gemma2, _GEMMA_NAMES, norms_plus_one=True),
    "gemma3": Dialect("gemma3_text", _gemma3, _GEMMA_NAMES, norms_plus_one=True),
}
