"""Families that are Llama but for a switch or a name."""

from dataclasses import replace

from jaxconv.families import chat_formats
from jaxconv.families.architecture import KEY, QUERY, VALUE, Architecture
from jaxconv.families.config import Config
from jaxconv.families.family import Family, Names, fused
from jaxconv.families.llama import DEFAULTS, head_dim, llama_layer, read_llama, stack
from jaxconv.families.rope import build_rope, read_rope

_BAICHUAN2_VOCABULARY = 125696


def _read_internlm(config: Config) -> Architecture:
    rotary = Config(config.table("rotary"), {"type": "dynamic"}, "rotary.")
    values = {
        "rope_type": rotary.choice("type", {"origin": "default", "dynamic": "dynamic"}),
        "rope_theta": rotary.number("base", config.number("rope_theta")),
        "factor": rotary.number("scaling_factor", 1.0),
    }
    rope, bias = build_rope(config, values, "rotary", head_dim(config)), config.flag("bias")
    return stack(config, llama_layer(config, rope=rope, qkv_bias=bias, output_bias=bias))


def _read_mobilellm(config: Config) -> Architecture:
    llama, repeats = read_llama(config), 2 if config.flag("layer_sharing") else 1
    tied = llama.tied or config.flag("share_embedding")
    return replace(llama, layers=llama.layers * repeats, repeats=repeats, tied=tied)


def _read_baichuan(config: Config) -> Architecture:
    # No key says so: the 13B models use ALiBi, and only their configs lack a position limit.
    hidden = config.size("hidden_size")
    alibi = hidden == 5120 or (hidden != 4096 and not config.has("max_position_embeddings"))
    layer = llama_layer(config, rope=None if alibi else read_rope(config, head_dim(config)))
    return stack(config, layer, unit_head=config.size("vocab_size") >= _BAICHUAN2_VOCABULARY)


def baichuan(config: Config) -> Family:
    second = config.size("vocab_size", 64000) >= _BAICHUAN2_VOCABULARY
    return Family(
        _read_baichuan,
        DEFAULTS | {"vocab_size": 64000, "max_position_embeddings": None},
        Names(renamed=fused("self_attn.W_pack", QUERY, KEY, VALUE)),
        chat_formats.BAICHUAN2 if second else chat_formats.BAICHUAN,
    )


INTERNLM = Family(
    _read_internlm, DEFAULTS | {"vocab_size": 103168, "bias": True}, chat=chat_formats.INTERNLM
)
MOBILELLM = Family(_read_mobilellm, DEFAULTS)
