"""Gemma 2 and the text model of Gemma 3."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Architecture, Layer, Norm
from jaxconv.families.config import Config
from jaxconv.families.family import Family, Names
from jaxconv.families.llama import DEFAULTS, head_dim, llama_layer, stack, with_windows
from jaxconv.families.rope import Rope, build_rope


def _norm(config: Config) -> Norm:
    return Norm(config.number("rms_norm_eps"), plus_one=True)


def _layers(config: Config, period: int, **attention: Any) -> Sequence[Layer]:
    """The last layer of each `period` sees everything, and the others a window."""
    bias = config.flag("attention_bias")
    gain = (head_dim(config) / config.number("query_pre_attn_scalar")) ** 0.5
    layer = llama_layer(config, qkv_bias=bias, output_bias=bias, query_gain=gain, **attention)
    layer = replace(layer, norm=_norm(config), output_norms=True)
    window = config.optional_size("sliding_window")
    return with_windows(config, layer, window, lambda index: (index + 1) % period > 0)


def _stack(config: Config, layers: Sequence[Layer]) -> Architecture:
    gain, cap = config.size("hidden_size") ** 0.5, config.optional_number("final_logit_softcapping")
    return stack(config, layers, embedding_gain=gain, logit_cap=cap, overflows_fp16=True)


def _read_gemma2(config: Config) -> Architecture:
    cap = config.optional_number("attn_logit_softcapping")
    return _stack(config, _layers(config, 2, soft_cap=cap))


def _read_gemma3(config: Config) -> Architecture:
    parameters = Config(config.table("rope_parameters"), scope="rope_parameters.")

    def rope(kind: str, base: str, scaling: dict[str, Any]) -> Rope:
        values = {"rope_theta": config.get(base)} | parameters.table(kind) | scaling
        return build_rope(config, values, f"rope_parameters.{kind}", head_dim(config))

    far = rope("full_attention", "rope_theta", config.table("rope_scaling"))
    near = rope("sliding_attention", "rope_local_base_freq", {})
    parameters.refuse_unread()
    layers = _layers(
        config, config.size("sliding_window_pattern"), rope=far, head_norm=_norm(config)
    )
    return _stack(
        config,
        [
            replace(layer, attention=replace(layer.attention, rope=near))
            if layer.attention.window
            else layer
            for layer in layers
        ],
    )


_DEFAULTS = DEFAULTS | {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_act": "gelu_pytorch_tanh",
    "tie_word_embeddings": True,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
GEMMA2 = Family(
    _read_gemma2,
    _DEFAULTS
    | {
        "vocab_size": 256000,
        "max_position_embeddings": 8192,
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    },
    Names(
        renamed={
            parts.ATTENTION_OUTPUT_NORM: "post_attention_layernorm",
            parts.MLP_NORM: "pre_feedforward_layernorm",
            parts.MLP_OUTPUT_NORM: "post_feedforward_layernorm",
        }
    ),
    aliases={"hidden_act": "hidden_activation"},
)
GEMMA3 = replace(
    GEMMA2,
    read=_read_gemma3,
    defaults=_DEFAULTS
    | {
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "sliding_window_pattern": 6,
    },
)
