"""Phi 1 and 2, in transformers' layout and in Microsoft's first one, and Phi 3."""

from dataclasses import replace

from jaxconv.families import architecture as parts
from jaxconv.families import chat_formats
from jaxconv.families.architecture import Architecture, Layer, Mlp, Norm
from jaxconv.families.config import Config
from jaxconv.families.family import Family, Names, fused
from jaxconv.families.llama import DEFAULTS, activation, head_dim, llama_layer, stack, with_windows
from jaxconv.families.rope import Rope, linear_rope, read_rope

_QKV = (parts.QUERY, parts.KEY, parts.VALUE)
_MLP = {parts.UP: "mlp.fc1", parts.DOWN: "mlp.fc2"}
_DEFAULTS = DEFAULTS | {"hidden_act": "gelu_new", "rms_norm_eps": 1e-5, "intermediate_size": None}


def _layer(config: Config, rope: Rope) -> Layer:
    norm = Norm(config.number("rms_norm_eps"), centred=True)
    width = config.size("intermediate_size", 4 * config.size("hidden_size"))
    layer = llama_layer(
        config,
        mlp=Mlp(width, activation(config), bias=True, gated=False),
        rope=rope,
        head_norm=norm if config.flag("qk_layernorm") else None,
        qkv_bias=True,
        output_bias=True,
    )
    return replace(layer, norm=norm, mlp_input="attention's input")


def _read_phi(config: Config) -> Architecture:
    layer = _layer(config, read_rope(config, head_dim(config), partial=True))
    # Its maker's code takes care to compute attention scores in float32.
    return stack(config, layer, head_bias=True, overflows_fp16=True)


def _read_phi_msft(config: Config) -> Architecture:
    channels = min(config.size("rotary_dim"), head_dim(config))
    layer = _layer(config, linear_rope(config.number("rope_theta"), channels))
    model = stack(config, layer, head_bias=True, overflows_fp16=True)
    multiple = config.size("pad_vocab_size_multiple")
    return replace(model, vocabulary=-(-model.vocabulary // multiple) * multiple)


def _read_phi3(config: Config) -> Architecture:
    # Its first configs called LongRoPE "yarn".
    rope = read_rope(config, head_dim(config), partial=True, renamed={"yarn": "longrope"})
    window = config.optional_size("sliding_window")
    return stack(config, with_windows(config, llama_layer(config, rope=rope), window))


_PHI = Family(
    _read_phi,
    _DEFAULTS
    | {
        "vocab_size": 51200,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 24,
        "partial_rotary_factor": 0.5,
    },
    Names(
        norm="model.final_layernorm",
        renamed=_MLP
        | {
            parts.OUTPUT: "self_attn.dense",
            parts.QUERY_NORM: "self_attn.q_layernorm",
            parts.KEY_NORM: "self_attn.k_layernorm",
        },
    ),
    chat_formats.PHI,
    aliases={"rms_norm_eps": "layer_norm_eps"},
)
PHI_MSFT = Family(
    _read_phi_msft,
    _DEFAULTS
    | {
        "vocab_size": 50304,
        "hidden_size": 1024,
        "num_hidden_layers": 20,
        "num_attention_heads": 16,
        "rotary_dim": 32,
        "pad_vocab_size_multiple": 64,
    },
    Names(
        "transformer.embd.wte",
        "transformer.h",
        "lm_head.ln",
        "lm_head.linear",
        fused("mixer.Wqkv", *_QKV)
        | _MLP
        | {parts.ATTENTION_NORM: "ln", parts.OUTPUT: "mixer.out_proj"},
    ),
    chat_formats.PHI,
    aliases={
        "hidden_size": "n_embd",
        "intermediate_size": "n_inner",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
        "num_key_value_heads": "n_head_kv",
        "hidden_act": "activation_function",
        "rms_norm_eps": "layer_norm_epsilon",
    },
)
PHI3 = Family(
    _read_phi3,
    DEFAULTS
    | {
        "vocab_size": 32064,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    },
    Names(
        renamed=fused("self_attn.qkv_proj", *_QKV) | fused("mlp.gate_up_proj", parts.GATE, parts.UP)
    ),
)


def phi(config: Config) -> Family:
    return PHI_MSFT if config.has("n_embd") else _PHI
