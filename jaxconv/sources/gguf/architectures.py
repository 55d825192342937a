"""What each of llama.cpp's architectures implies, and its converter changes, beyond the common."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jaxconv.families.architecture import DOWN, GATE, UP
from jaxconv.families.family import Family
from jaxconv.families.registry import FAMILIES
from jaxconv.sources.gguf import conventions
from jaxconv.sources.gguf.metadata import Section

Values = dict[str, Any]

EXPERT = "{expert}"


@dataclass(frozen=True)
class Dialect:
    model_type: str
    settings: Callable[[Section, Values, Collection[str]], Values] = lambda *_: {}
    """Further config values, from the metadata, the common values and the tensors' names."""
    names: Mapping[str, str] = field(default_factory=lambda: conventions.LAYER_NAMES)
    paired_rotation: bool = False
    """Whether query and key rows are reordered so that RoPE turns neighbours."""
    norms_plus_one: bool = False
    has_experts: bool = False

    @cached_property
    def layer_names(self) -> dict[str, str]:
        """From the file's name for a module inside a layer to that of the family's checkpoints."""
        family = FAMILIES[self.model_type]
        assert isinstance(family, Family)
        stacked = {
            self.names[module] + conventions.STACKED: module.replace(".", f".experts.{EXPERT}.")
            for module in (GATE, UP, DOWN)
        }
        plain = {name: family.names.in_layer(module) for module, name in self.names.items()}
        return plain | (stacked if self.has_experts else {})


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
    trained = section.size(conventions.TRAINED_LENGTH, section.size("context_length"))
    return {
        "sliding_window": section.size("attention.sliding_window", 0, least=0) or None,
        "original_max_position_embeddings": trained,
    }


def _gemma(section: Section, common: Values, layers_at_27b: int) -> Values:
    by_width = common["hidden_size"] // common["num_attention_heads"]
    is_largest = common["num_hidden_layers"] == layers_at_27b
    return {
        "query_pre_attn_scalar": by_width if is_largest else common["head_dim"],
        "final_logit_softcapping": section.optional_number("final_logit_softcapping"),
    }


def _gemma2(section: Section, common: Values, tensors: Collection[str]) -> Values:
    return _gemma(section, common, conventions.GEMMA2_27B_LAYERS) | {
        "sliding_window": section.size("attention.sliding_window", 4096),
        "attn_logit_softcapping": section.number("attn_logit_softcapping", 50.0),
        "final_logit_softcapping": section.number("final_logit_softcapping", 30.0),
    }


def _gemma3(section: Section, common: Values, tensors: Collection[str]) -> Values:
    window = section.size("attention.sliding_window", 0, least=0)
    usual = conventions.GEMMA3_WINDOW_PERIOD
    period = section.size("attention.sliding_window_pattern", usual) if window else 1
    return _gemma(section, common, conventions.GEMMA3_27B_LAYERS) | {
        "sliding_window": window or common["max_position_embeddings"],
        "layer_types": [
            "sliding_attention" if (layer + 1) % period else "full_attention"
            for layer in range(common["num_hidden_layers"])
        ],
        "rope_local_base_freq": section.number("rope.freq_base_swa", 10000.0),
    }


DIALECTS = {
    "llama": Dialect("llama", _biases, paired_rotation=True),
    "qwen2": Dialect("qwen2"),
    "qwen3": Dialect("qwen3", _biases),
    "qwen3moe": Dialect("qwen3_moe", _experts, has_experts=True),
    "phi3": Dialect("phi3", _phi3, conventions.ALL_FUSED),
    "gemma2": Dialect("gemma2", _gemma2, norms_plus_one=True),
    "gemma3": Dialect("gemma3_text", _gemma3, norms_plus_one=True),
}
