"""A Hugging Face config from an architecture's metadata."""

from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families.config import MAX_LAYERS
from jaxconv.model.tensor import Tensor
from jaxconv.sources.gguf.architectures import Dialect, Values
from jaxconv.sources.gguf.conventions import (
    LONG_DIVISORS,
    ROPE_DIVISORS,
    SHORT_DIVISORS,
    TRAINED_LENGTH,
)
from jaxconv.sources.gguf.metadata import Section

# The values at which a key that is not implemented changes nothing. Any other key must be 0.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "attention.causal": (True,),
    "rope.scaling.attn_factor": (1,),
    "rope.scaling.finetuned": (False, True),
    "tensor_data_layout": ("reference",),
}
_YARN = {"yarn_beta_fast": "beta_fast", "yarn_beta_slow": "beta_slow"}
_BY_LENGTH = (SHORT_DIVISORS, LONG_DIVISORS)


def read_config(section: Section, dialect: Dialect, tensors: dict[str, Tensor]) -> Values:
    """The tensors that hold RoPE's factors are taken out of `tensors`."""
    hidden, heads = section.size("embedding_length"), section.size("attention.head_count")
    head_dim = section.size("attention.key_length", hidden // heads)
    if (layers := section.size("block_count")) > MAX_LAYERS:
        raise section.error("block_count", f"is over the limit of {MAX_LAYERS} layers")
    if "token_embd.weight" not in tensors:
        raise JaxconvError(f"{section.path} lacks tensor token_embd.weight")
    config: Values = {
        "model_type": dialect.model_type,
        "vocab_size": tensors["token_embd.weight"].rows,
        "hidden_size": hidden,
        "intermediate_size": section.size("feed_forward_length"),
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": section.size("attention.head_count_kv", heads),
        "head_dim": head_dim,
        "max_position_embeddings": section.size("context_length"),
        "rms_norm_eps": section.number("attention.layer_norm_rms_epsilon"),
        "tie_word_embeddings": "output.weight" not in tensors,
        "rope_theta": section.number("rope.freq_base", 10000.0),
        "rope_scaling": _rope_scaling(section, tensors),
    }
    if (turned := section.size("rope.dimension_count", head_dim)) != head_dim:
        # Half a channel more, so that rounding the product down gives the count back.
        config["partial_rotary_factor"] = (turned + 0.5) / head_dim
    config |= dialect.settings(section, config, tensors)

    section.get("vocab_size")  # the embedding's shape decides
    neutral = _NEUTRAL | {"attention.value_length": (head_dim,)}
    for key, value in section.unread().items():
        if value not in neutral.get(key, (0,)):
            raise section.error(key, "changes the arithmetic and is not implemented")
    return config


def _rope_scaling(section: Section, tensors: dict[str, Tensor]) -> Values | None:
    kind = "linear"
    if section.has("rope.scaling.type"):
        kinds = ("none", "linear", "yarn", "longrope")
        kind = section.choice("rope.scaling.type", dict(zip(kinds, kinds, strict=True)))
    keys = [key for key in ("rope.scaling.factor", "rope.scale_linear") if section.get(key)]
    factor = section.number(keys[0]) if keys and kind != "none" else 1.0
    trained = section.size(TRAINED_LENGTH, section.size("context_length"))
    if kind == "yarn":  # factors in tensors are then left over, and refused
        given = {ours: section.optional_number(f"rope.scaling.{k}") for k, ours in _YARN.items()}
        return given | {
            "rope_type": "yarn",
            "factor": factor,
            "original_max_position_embeddings": trained,
            "attention_factor": section.optional_number("rope.scaling.yarn_attn_factor"),
            "truncate": section.get("rope.scaling.yarn_truncate"),
        }

    names = _BY_LENGTH if all(name in tensors for name in _BY_LENGTH) else (ROPE_DIVISORS,)
    if names[0] not in tensors:
        if kind == "longrope":
            raise section.error("rope.scaling.type", f"needs the tensor {_BY_LENGTH[0]}")
        return None if factor == 1 else {"rope_type": "linear", "factor": factor}
    divisors = [[factor * value for value in _numbers(tensors.pop(name))] for name in names]
    return {
        "rope_type": "longrope",
        "short_factor": divisors[0],
        "long_factor": divisors[-1],
        "original_max_position_embeddings": trained,
        "attention_factor": section.number("rope.scaling.attn_factor", 1.0),
    }


def _numbers(tensor: Tensor) -> list[float]:
    if len(tensor.shape) != 1:
        raise JaxconvError(f"tensor {tensor.name} must be a vector")
    return list(map(float, tensor.read(0, tensor.rows)[0].reshape(-1)))
