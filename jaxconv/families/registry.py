"""From a config to its family and architecture."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families import chatglm, gemma, gpt_neox, llama, llama_relatives, openelm, phi, qwen
from jaxconv.families.architecture import Architecture
from jaxconv.families.config import Config
from jaxconv.families.family import Family
from jaxconv.families.media import QWEN_VL, WRAPPERS, Wrapper

# Where one type covers several layouts, a function picks the family.
FAMILIES: dict[str, Family | Callable[[Config], Family]] = {
    "baichuan": llama_relatives.baichuan,
    "chatglm": chatglm.chatglm,
    "gemma2": gemma.GEMMA2,
    "gemma3_text": gemma.GEMMA3,
    "gpt_neox": gpt_neox.GPT_NEOX,
    "internlm": llama_relatives.INTERNLM,
    "llama": llama.LLAMA,
    "mistral": llama.MISTRAL,
    "mobilellm": llama_relatives.MOBILELLM,
    "openelm": openelm.OPENELM,
    "phi": phi.phi,
    "phi-msft": phi.PHI_MSFT,
    "phi3": phi.PHI3,
    "qwen": qwen.QWEN,
    "qwen2": qwen.QWEN2,
    "qwen3": qwen.QWEN3,
    "qwen3_moe": qwen.QWEN3_MOE,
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
            "pre_seq_len",
            "quantization_bit",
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
    """For a model with images or sound, those of its language model."""
    model_type, scope = values.get("model_type"), ""
    if model_type == "qwen" and values.get("visual"):
        family, values, scope = _unwrap(QWEN_VL, values)
    elif str(model_type) in WRAPPERS:
        family, values, scope = _unwrap(WRAPPERS[str(model_type)], values)
    else:
        family = _find_family(values, scope, [*FAMILIES, *WRAPPERS])
    config = Config(values, family.defaults, scope, family.aliases)
    architecture = family.read(config)
    for key, value in config.unread().items():
        if key in _NEUTRAL and value is not None and value not in _NEUTRAL[key]:
            raise config.error(
                key, f"changes the arithmetic and is not implemented for {model_type}"
            )
    config.refuse_misspelt()
    return family, architecture


def _find_family(values: Mapping[str, Any], scope: str, supported: Iterable[str]) -> Family:
    model_type = values.get("model_type")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise JaxconvError(
            f"config.json: `{scope}model_type` = {model_type!r} is not supported; "
            f"the supported ones are {', '.join(sorted(supported))}"
        )
    entry = FAMILIES[model_type]
    return entry if isinstance(entry, Family) else entry(Config(values))


def _unwrap(wrapper: Wrapper, values: Mapping[str, Any]) -> tuple[Family, dict[str, Any], str]:
    inner, media = wrapper.unwrap(values)
    family, scope = wrapper.language, "".join(f"{key}." for key in media.config_path)
    if isinstance(family, str):
        family = _find_family({"model_type": family} | inner, scope, FAMILIES)
    defaults, chat = {**family.defaults, **wrapper.defaults}, wrapper.chat or family.chat
    return replace(family, defaults=defaults, chat=chat, media=media), inner, scope


def with_vocabulary(values: Mapping[str, Any], size: int) -> dict[str, Any]:
    family = identify(values)[0]
    inner = resized = deepcopy(dict(values))
    for key in family.media.config_path if family.media else ():
        inner = inner[key]
    spare = family.media.spare_rows if family.media else 0
    inner[family.aliases.get("vocab_size", "vocab_size")] = size - spare
    return resized
