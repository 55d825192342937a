"""Llama, whose config keys most other families share, and Mistral."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import Activation, Architecture, Attention, Layer, Mlp, Norm
from jaxconv.families.config import MAX_SIZE, Config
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

# The families' own keys come first, since Llama's has a default.
_CONTEXT_KEYS = (
    "seq_length",
    "max_sequence_length",
    "max_context_length",
    "n_positions",
    "max_position_embeddings",
    "model_max_length",
)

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


def activation(config: Config) -> Activation:
    return config.choice("hidden_act", ACTIVATIONS)


def head_dim(config: Config) -> int:
    return config.size("head_dim", config.size("hidden_size") // config.size("num_attention_heads"))


def llama_layer(config: Config, *, mlp: Mlp | None = None, **attention: Any) -> Layer:
    """A layer from Llama's keys. Other keywords are fields of `Attention`, and take precedence."""
    heads = attention.setdefault("heads", config.size("num_attention_heads"))
    kv_heads = attention.setdefault("kv_heads", config.size("num_key_value_heads", heads))
    if not kv_heads or heads % kv_heads:
        raise JaxconvError(f"config.json: {kv_heads} key heads do not divide {heads} query heads")
    if "rope" not in attention:
        attention["rope"] = read_rope(config, head_dim(config))
    return Layer(
        Norm(config.number("rms_norm_eps")),
        Attention(head_dim=head_dim(config), **attention),
        mlp or Mlp(config.size("intermediate_size"), activation(config)),
    )


def stack(config: Config, layers: Layer | Sequence[Layer], **switches: Any) -> Architecture:
    """A model from Llama's keys, with the given layers or with copies of one."""
    return Architecture(
        config.size("vocab_size"),
        config.size("hidden_size"),
        (layers,) * len(config.layers()) if isinstance(layers, Layer) else tuple(layers),
        config.flag("tie_word_embeddings"),
        _context(config),
        **switches,
    )


def _context(config: Config) -> int:
    given = (config.get(key) for key in _CONTEXT_KEYS)
    return min(next((n for n in given if type(n) is int and n > 0), 2048), MAX_SIZE)


def with_windows(
    config: Config,
    layer: Layer,
    window: int | None,
    slides: Callable[[int], bool] = lambda index: True,
) -> Sequence[Layer]:
    """Copies of `layer`. Those that `layer_types` says, or else that `slides`, have the window."""
    full, sliding = "full_attention", "sliding_attention"
    usual = [sliding if window and slides(index) else full for index in config.layers()]
    kinds = config.sequence("layer_types") or usual
    if len(kinds) != len(usual) or any(kind not in (full, sliding) for kind in kinds):
        raise config.error("layer_types", f"must give each layer {full} or {sliding}")
    if sliding in kinds and window is None:
        raise config.error("layer_types", "has sliding layers, but no sliding window is in use")
    windowed = replace(layer, attention=replace(layer.attention, window=window))
    return [windowed if kind == sliding else layer for kind in kinds]


def read_llama(config: Config) -> Architecture:
    mlp = Mlp(config.size("intermediate_size"), activation(config), config.flag("mlp_bias"))
    bias = config.flag("attention_bias")
    return stack(config, llama_layer(config, mlp=mlp, qkv_bias=bias, output_bias=bias))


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
