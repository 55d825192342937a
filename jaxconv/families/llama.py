"""Llama, whose config keys most other families share, and Mistral."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxconv.families.architecture import Activation, Architecture, Attention, Layer, Mlp, Norm
from jaxconv.families.config import Config
from jaxconv.families.family import Family
from jaxconv.families.rope import read_rope

ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_python_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
    "relu": "relu",
    "relu2": "relu2",
    "sigmoid": "sigmoid",
    "tanh": "tanh",
}

DEFAULTS: dict[str, Any] = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
}


def llama_layer(config: Config, **attention: Any) -> Layer:
    """A layer from Llama's keys. Keywords set further fields of its `Attention`."""
    heads = config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads)
    if heads % kv_heads:
        raise config.error("num_key_value_heads", f"does not divide the {heads} attention heads")
    head_dim = config.size("head_dim", config.size("hidden_size") // heads)
    if "rope" not in attention:
        attention["rope"] = read_rope(config, head_dim)
    return Layer(
        Norm(config.number("rms_norm_eps")),
        Attention(heads, kv_heads, head_dim, **attention),
        Mlp(config.size("intermediate_size"), config.choice("hidden_act", ACTIVATIONS)),
    )


def stack(config: Config, layers: Layer | Sequence[Layer], **switches: Any) -> Architecture:
    """A model from Llama's keys, with the given layers or with copies of one."""
    return Architecture(
        config.size("vocab_size"),
        config.size("hidden_size"),
        (layers,) * len(config.layers()) if isinstance(layers, Layer) else tuple(layers),
        config.flag("tie_word_embeddings"),
        **switches,
    )


def sliding_layers(config: Config, default: Sequence[bool]) -> Sequence[bool]:
    """Which layers have a window: those that `layer_types` says, or else the family's default."""
    kinds = config.get("layer_types")
    if kinds is None:
        return default
    known = ("full_attention", "sliding_attention")
    if (
        not isinstance(kinds, list)
        or len(kinds) != len(default)
        or any(k not in known for k in kinds)
    ):
        raise config.error("layer_types", f"must give each layer {' or '.join(known)}")
    return [kind == "sliding_attention" for kind in kinds]


def with_windows(
    config: Config, layer: Layer, window: int | None, first: int = 0
) -> Sequence[Layer]:
    """Copies of `layer`. Unless the config lists them, those from `first` on have the window."""
    sliding = sliding_layers(config, [bool(window) and i >= first for i in config.layers()])
    if any(sliding) and window is None:
        raise config.error("layer_types", "has sliding layers, but no sliding window is in use")
    windowed = replace(layer, attention=replace(layer.attention, window=window))
    return [windowed if slides else layer for slides in sliding]


def read_llama(config: Config) -> Architecture:
    bias = config.flag("attention_bias")
    layer = llama_layer(config, qkv_bias=bias, output_bias=bias)
    return stack(config, replace(layer, mlp=replace(layer.mlp, bias=config.flag("mlp_bias"))))


def _read_mistral(config: Config) -> Architecture:
    window = config.optional_size("sliding_window")
    return stack(config, with_windows(config, llama_layer(config), window))


LLAMA = Family(read_llama, DEFAULTS)
MISTRAL = Family(
    _read_mistral,
    DEFAULTS
    | {
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    },
)
