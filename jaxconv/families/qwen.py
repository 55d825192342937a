"""The Qwen families."""

from collections.abc import Sequence

from jaxconv.families.architecture import Architecture, Layer, Norm
from jaxconv.families.config import Config
from jaxconv.families.family import Family
from jaxconv.families.llama import DEFAULTS, llama_layer, stack, with_windows

_DEFAULTS = DEFAULTS | {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}


def _layers(config: Config, layer: Layer) -> Sequence[Layer]:
    unused = config.get("sliding_window") is None or not config.flag("use_sliding_window")
    window = None if unused else config.size("sliding_window")
    return with_windows(config, layer, window, config.size("max_window_layers", 0, least=0))


def _qwen3_layer(config: Config) -> Layer:
    bias, norm = config.flag("attention_bias"), Norm(config.number("rms_norm_eps"))
    return llama_layer(config, qkv_bias=bias, output_bias=bias, head_norm=norm)


def _read_qwen2(config: Config) -> Architecture:
    return stack(config, _layers(config, llama_layer(config, qkv_bias=True)))


def _read_qwen3(config: Config) -> Architecture:
    return stack(config, _layers(config, _qwen3_layer(config)))


QWEN2 = Family(_read_qwen2, _DEFAULTS)
QWEN3 = Family(_read_qwen3, _DEFAULTS | {"head_dim": 128})
