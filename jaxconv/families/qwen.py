"""The Qwen families."""

from collections.abc import Sequence
from dataclasses import replace

from jaxconv.families import architecture as parts
from jaxconv.families import chat_formats
from jaxconv.families.architecture import Architecture, Experts, Layer, Mlp, Norm
from jaxconv.families.config import Config
from jaxconv.families.family import Family, Names, fused
from jaxconv.families.llama import DEFAULTS, head_dim, llama_layer, stack, with_windows
from jaxconv.families.rope import Doubling, read_rope

MAX_EXPERTS = 1024

_DEFAULTS = DEFAULTS | {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "max_position_embeddings": 32768,
}
_QWEN2_DEFAULTS = _DEFAULTS | {
    "num_key_value_heads": 32,
    "sliding_window": 4096,
    "max_window_layers": 28,
}


def _read_qwen(config: Config) -> Architecture:
    if not config.flag("scale_attn_weights"):
        raise config.error("scale_attn_weights", "is not implemented")
    length, bias = config.size("seq_length"), not config.flag("no_bias")
    rope = read_rope(config, head_dim(config), partial=True)
    layer = llama_layer(
        config,
        mlp=Mlp(config.size("intermediate_size", least=2) // 2, "silu", bias),
        rope=replace(rope, long_context=Doubling(length))
        if config.flag("use_dynamic_ntk")
        else rope,
        qkv_bias=True,
        output_bias=bias,
        log_gain_from=max(length, 2) if config.flag("use_logn_attn") else None,
    )
    return stack(config, layer)


def _layers(config: Config, layer: Layer) -> Sequence[Layer]:
    unused = config.get("sliding_window") is None or not config.flag("use_sliding_window")
    window = None if unused else config.size("sliding_window")
    first = config.size("max_window_layers", 0, least=0)
    return with_windows(config, layer, window, lambda index: index >= first)


def _qwen3_layer(config: Config) -> Layer:
    bias, norm = config.flag("attention_bias"), Norm(config.number("rms_norm_eps"))
    return llama_layer(config, qkv_bias=bias, output_bias=bias, head_norm=norm)


def _read_qwen2(config: Config) -> Architecture:
    return stack(config, _layers(config, llama_layer(config, qkv_bias=True)))


def _read_qwen3(config: Config) -> Architecture:
    return stack(config, _layers(config, _qwen3_layer(config)))


def _read_qwen3_moe(config: Config) -> Architecture:
    count = config.size("num_local_experts", config.size("num_experts", least=0), least=0)
    chosen = config.size("num_experts_per_tok")
    if count and not chosen <= count <= MAX_EXPERTS:
        raise config.error("num_experts", f"must be from the {chosen} chosen to {MAX_EXPERTS}")
    dense = _qwen3_layer(config)
    if config.has("sliding_window") and config.flag("use_sliding_window"):
        window = config.size("sliding_window")
        dense = replace(dense, attention=replace(dense.attention, window=window))
    assert isinstance(dense.mlp, Mlp)
    expert = replace(dense.mlp, width=config.size("moe_intermediate_size"))
    sparse = replace(dense, mlp=Experts(count, chosen, config.flag("norm_topk_prob"), expert))
    step, excepted = config.size("decoder_sparse_step"), config.sequence("mlp_only_layers")
    routed = (count and (i + 1) % step == 0 and i not in excepted for i in config.layers())
    return stack(config, [sparse if is_routed else dense for is_routed in routed])


QWEN = Family(
    _read_qwen,
    _DEFAULTS
    | dict.fromkeys(("no_bias", "scale_attn_weights", "use_dynamic_ntk", "use_logn_attn"), True)
    | {"head_dim": 128, "seq_length": 8192},
    Names(
        "transformer.wte",
        "transformer.h",
        "transformer.ln_f",
        renamed=fused("attn.c_attn", parts.QUERY, parts.KEY, parts.VALUE)
        | {
            parts.ATTENTION_NORM: "ln_1",
            parts.OUTPUT: "attn.c_proj",
            parts.MLP_NORM: "ln_2",
            parts.GATE: "mlp.w2",
            parts.UP: "mlp.w1",
            parts.DOWN: "mlp.c_proj",
        },
    ),
    chat_formats.QWEN,
    aliases={
        "head_dim": "kv_channels",
        "rms_norm_eps": "layer_norm_epsilon",
        "rope_theta": "rotary_emb_base",
        "partial_rotary_factor": "rotary_pct",
    },
)
QWEN2 = Family(_read_qwen2, _QWEN2_DEFAULTS)
QWEN3 = Family(_read_qwen3, _QWEN2_DEFAULTS | {"head_dim": 128})
QWEN3_MOE = Family(
    _read_qwen3_moe,
    _QWEN2_DEFAULTS
    | {
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 24,
        "num_key_value_heads": 4,
        "decoder_sparse_step": 1,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
    },
)
