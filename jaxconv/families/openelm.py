"""OpenELM, whose layers grow from first to last."""

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Architecture, Mlp, Norm
from jaxconv.families.config import Config
from jaxconv.families.family import Family, Names, fused
from jaxconv.families.llama import DEFAULTS, activation, llama_layer, stack


def _rounded(width: float, divisor: int) -> int:
    """To the nearest multiple, but never more than a tenth down."""
    nearest = max(int(width + divisor / 2) // divisor, 1) * divisor
    return nearest + divisor * (nearest < 0.9 * width)


def _read(config: Config) -> Architecture:
    norm = config.choice(
        "normalization_layer_name", {"rms_norm": Norm(config.number("rms_norm_eps"))}
    )
    head_norm = norm if config.flag("normalize_qk_projections") else None
    hidden, divisor = config.size("hidden_size"), config.size("ffn_dim_divisor")
    keys = ("num_query_heads", "num_kv_heads", "ffn_multipliers")
    sizes = (config.numbers(key, len(config.layers())) for key in keys)
    layers = [
        llama_layer(
            config,
            mlp=Mlp(
                _rounded(multiplier * hidden, divisor),
                activation(config),
                gated=config.flag("ffn_with_glu"),
            ),
            heads=int(heads),
            kv_heads=int(kv_heads),
            head_norm=head_norm,
        )
        for heads, kv_heads, multiplier in zip(*sizes, strict=True)
    ]
    return stack(config, layers)


OPENELM = Family(
    _read,
    DEFAULTS
    | {
        "hidden_size": 2048,
        "num_hidden_layers": 12,
        "head_dim": 128,
        "ffn_dim_divisor": 256,
        "ffn_with_glu": True,
        "normalization_layer_name": "rms_norm",
    },
    Names(
        "transformer.token_embeddings",
        "transformer.layers",
        "transformer.norm",
        renamed=fused("attn.qkv_proj", parts.QUERY, parts.KEY, parts.VALUE)
        | fused("ffn.proj_1", parts.GATE, parts.UP)
        | {
            parts.ATTENTION_NORM: "attn_norm",
            parts.QUERY_NORM: "attn.q_norm",
            parts.KEY_NORM: "attn.k_norm",
            parts.OUTPUT: "attn.out_proj",
            parts.MLP_NORM: "ffn_norm",
            parts.DOWN: "ffn.proj_2",
        },
    ),
    aliases={
        "hidden_size": "model_dim",
        "num_hidden_layers": "num_transformer_layers",
        "hidden_act": "activation_fn_name",
        "rope_theta": "rope_freq_constant",
        "tie_word_embeddings": "share_input_output_layers",
    },
)
