"""ChatGLM-6B, and ChatGLM2 and 3, which declare the same `model_type`."""

import re
from dataclasses import replace

from jaxconv.families import architecture as parts
from jaxconv.families import chat_formats
from jaxconv.families.architecture import Architecture, Mlp, Norm
from jaxconv.families.config import Config
from jaxconv.families.family import Family, Names, fused
from jaxconv.families.gpt_neox import LAYER_NAMES
from jaxconv.families.llama import DEFAULTS, head_dim, llama_layer, stack
from jaxconv.families.rope import Rope, frequencies, linear_rope

_DEFAULTS = DEFAULTS | {"num_hidden_layers": 28, "rms_norm_eps": 1e-5}
_ALIASES = {"num_hidden_layers": "num_layers", "rms_norm_eps": "layernorm_epsilon"}


def _half_head(config: Config) -> int:
    if head_dim(config) % 4:
        raise config.error("num_attention_heads", "gives heads that RoPE cannot halve twice")
    return head_dim(config) // 2


def _read_first(config: Config) -> Architecture:
    if not config.flag("position_encoding_2d"):
        raise config.error("position_encoding_2d", "is not implemented")
    # Each half of a head turns by its own axis, so the middle quarters change places.
    half = _half_head(config)
    order = [part * half // 2 + i for part in (0, 2, 1, 3) for i in range(half // 2)]
    layer = llama_layer(
        config,
        mlp=Mlp(config.size("inner_hidden_size"), "gelu_tanh", bias=True, gated=False),
        rope=Rope(
            1e4, 2 * frequencies(1e4, half), sections=(half // 2,) * 2, stored_order=tuple(order)
        ),
        qkv_bias=True,
        output_bias=True,
    )
    norm, gain = (
        Norm(config.number("rms_norm_eps"), centred=True),
        (2 * len(config.layers())) ** 0.5,
    )
    layer = replace(layer, norm=norm, normed_residual=gain)
    return stack(config, layer, prefix=True, overflows_fp16=True)


def _generation(config: Config) -> str | None:
    """Nothing but the name tells the second from the third."""
    found = re.search(r"chatglm([23])", str(config.get("_name_or_path")).lower())
    return found and found[1]


def _later_rope(config: Config) -> Rope:
    half, ratio = _half_head(config), config.number("rope_ratio", 1.0)
    order = (*range(0, half, 2), *range(1, half, 2), *range(half, 2 * half))
    # The second generation divides positions by the ratio; later ones multiply the base.
    generation = _generation(config) or {1: "3", 16: "2", 50: "3", 500: "3"}.get(int(ratio))
    if generation is None:
        raise config.error(
            "rope_ratio", "is ambiguous: put chatglm2 or chatglm3 in `_name_or_path`"
        )
    if generation == "2":
        return replace(linear_rope(1e4, half, ratio), stored_order=order)
    return replace(linear_rope(1e4 * ratio, half), stored_order=order)


def _read_later(config: Config) -> Architecture:
    if not config.flag("post_layer_norm"):
        raise config.error("post_layer_norm", "is not implemented")
    bias, grouped = config.flag("add_bias_linear"), config.flag("multi_query_attention")
    layer = llama_layer(
        config,
        mlp=Mlp(config.size("ffn_hidden_size"), "silu", bias),
        kv_heads=config.size("multi_query_group_num" if grouped else "num_attention_heads"),
        rope=_later_rope(config),
        qkv_bias=bias or config.flag("add_qkv_bias"),
        output_bias=bias,
    )
    norm = Norm(config.number("rms_norm_eps"), centred=not config.flag("rmsnorm"))
    gain = 1.0 if config.flag("apply_residual_connection_post_layernorm") else None
    return stack(config, replace(layer, norm=norm, normed_residual=gain))


_FIRST = Family(
    _read_first,
    _DEFAULTS
    | {"inner_hidden_size": 16384, "position_encoding_2d": True, "tie_word_embeddings": True},
    Names(
        "transformer.word_embeddings",
        "transformer.layers",
        "transformer.final_layernorm",
        renamed=LAYER_NAMES,
        by_head=True,
    ),
    chat_formats.CHATGLM,
    _ALIASES,
)


def chatglm(config: Config) -> Family:
    if config.get("vocab_size") == 130528 or config.has("position_encoding_2d"):
        return _FIRST
    return Family(
        _read_later,
        _DEFAULTS
        | {"vocab_size": 65024, "head_dim": 128, "ffn_hidden_size": 13696}
        | {"multi_query_group_num": 1, "post_layer_norm": True, "rmsnorm": True},
        Names(
            "transformer.embedding.word_embeddings",
            "transformer.encoder.layers",
            "transformer.encoder.final_layernorm",
            "transformer.output_layer",
            fused("self_attention.query_key_value", parts.QUERY, parts.KEY, parts.VALUE)
            | fused("mlp.dense_h_to_4h", parts.GATE, parts.UP)
            | {parts.OUTPUT: "self_attention.dense", parts.DOWN: "mlp.dense_4h_to_h"},
            by_head=not config.flag("multi_query_attention"),
        ),
        {"2": chat_formats.CHATGLM2, "3": chat_formats.CHATGLM3}.get(_generation(config) or ""),
        _ALIASES | {"vocab_size": "padded_vocab_size", "head_dim": "kv_channels"},
    )
