"""GPT-NeoX, the family of Pythia and RedPajama."""

from dataclasses import replace

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Architecture, Mlp, Norm
from jaxconv.families.config import Config
from jaxconv.families.family import Family, Names, fused
from jaxconv.families.llama import DEFAULTS, activation, head_dim, llama_layer, stack
from jaxconv.families.rope import read_rope

# ChatGLM-6B has the same names inside a layer.
LAYER_NAMES = fused("attention.query_key_value", parts.QUERY, parts.KEY, parts.VALUE) | {
    parts.OUTPUT: "attention.dense",
    parts.UP: "mlp.dense_h_to_4h",
    parts.DOWN: "mlp.dense_4h_to_h",
}


def _read(config: Config) -> Architecture:
    bias = config.flag("attention_bias")
    layer = llama_layer(
        config,
        mlp=Mlp(config.size("intermediate_size"), activation(config), bias=True, gated=False),
        kv_heads=config.size("num_attention_heads"),
        rope=read_rope(config, head_dim(config), partial=True),
        qkv_bias=bias,
        output_bias=bias,
    )
    layer = replace(layer, norm=Norm(config.number("rms_norm_eps"), centred=True))
    if config.flag("use_parallel_residual"):
        layer = replace(layer, mlp_input="layer's input")
    return stack(config, layer)


GPT_NEOX = Family(
    _read,
    DEFAULTS
    | {
        "vocab_size": 50432,
        "hidden_size": 6144,
        "intermediate_size": 24576,
        "num_hidden_layers": 44,
        "num_attention_heads": 64,
        "hidden_act": "gelu",
        "rms_norm_eps": 1e-5,
        "partial_rotary_factor": 0.25,
        "attention_bias": True,
        "use_parallel_residual": True,
    },
    Names(
        "gpt_neox.embed_in",
        "gpt_neox.layers",
        "gpt_neox.final_layer_norm",
        "embed_out",
        LAYER_NAMES,
        by_head=True,
    ),
    aliases={
        "rms_norm_eps": "layer_norm_eps",
        "rope_theta": "rotary_emb_base",
        "partial_rotary_factor": "rotary_pct",
    },
)
