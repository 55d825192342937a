"""From a config to its family and architecture."""

from collections.abc import Mapping
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families import llama, qwen
from jaxconv.families.architecture import Architecture
from jaxconv.families.config import Config
from jaxconv.families.family import Family

FAMILIES = {
    "llama": llama.LLAMA,
    "mistral": llama.MISTRAL,
    "qwen2": qwen.QWEN2,
    "qwen3": qwen.QWEN3,
}

# Keys that change the arithmetic in some model's code, each with the values that change nothing.
# In a family that does not read them they mark a variant, which would convert to a wrong model.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        (
            "alibi",
            "attn_logit_softcapping",
            "clip_qkv",
            "dual_chunk_attention_config",
            "final_logit_softcapping",
            "layer_sharing",
            "parallel_attn",
            "quantization_config",
            "rope_interleaved",
            "use_bidirectional_attention",
            "use_dynamic_ntk",
            "use_logn_attn",
            "use_mrope",
            "use_qk_norm",
            "attention_chunk_size",
            "attention_multiplier",
            "per_layer_config",
            "query_pre_attn_scalar",
            "scale_depth",
            "sliding_window",
        ),
        (False, {}),
    ),
    **dict.fromkeys(
        (
            "embedding_multiplier",
            "is_causal",
            "logit_scale",
            "logits_scaling",
            "partial_rotary_factor",
            "residual_multiplier",
            "rope_ratio",
            "rotary_pct",
            "scale_emb",
        ),
        (1,),
    ),
}


def identify(values: Mapping[str, Any]) -> tuple[Family, Architecture]:
    model_type = values.get("model_type")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise JaxconvError(
            f"config.json: `model_type` = {model_type!r} is not supported; "
            f"the supported ones are {', '.join(sorted(FAMILIES))}"
        )
    family = FAMILIES[model_type]
    config = Config(values, family.defaults)
    architecture = family.read(config)
    for key, value in config.unread().items():
        if key in _NEUTRAL and value is not None and value not in _NEUTRAL[key]:
            raise config.error(
                key, f"changes the arithmetic and is not implemented for {model_type}"
            )
    return family, architecture
