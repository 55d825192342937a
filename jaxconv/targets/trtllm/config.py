"""TensorRT-LLM's models that jaxconv writes, and the config.json of a checkpoint."""

import math
from typing import Any

from jaxconv.families.architecture import Architecture, Mlp
from jaxconv.model.model import Model
from jaxconv.scheme import Scheme
from jaxconv.targets import features as has
from jaxconv.targets.features import Kind, choose_kind, exact_length, features_of

RUNTIME = "TensorRT-LLM"
_USUAL = {has.UNTIED, has.GROUPED}
_PAIRED = "RoPE on neighbouring channels of half of each head"

QWEN2 = Kind("Qwen2ForCausalLM", {has.GATED_SILU, has.QKV_BIAS}, _USUAL | {has.LLAMA3_ROPE})
LLAMA = Kind(
    "LlamaForCausalLM", {has.GATED_SILU}, _USUAL | {has.LLAMA3_ROPE, has.ODD_HEADS, has.MLP_BIAS}
)
BIASED_LLAMA = Kind(LLAMA.name, LLAMA.needs | {has.QKV_BIAS, has.OUTPUT_BIAS}, LLAMA.allows)
CHATGLM = Kind(
    "ChatGLMModel",
    {has.PREFIX, has.LAYER_NORM, has.NORMED_RESIDUAL, has.PLAIN_GELU_TANH},
    {has.UNTIED, has.QKV_BIAS, has.OUTPUT_BIAS, has.MLP_BIAS},
)
CHATGLM2 = Kind(
    CHATGLM.name,
    {has.GATED_SILU, has.PARTIAL_ROPE, _PAIRED},
    _USUAL | {has.QKV_BIAS, has.OUTPUT_BIAS, has.MLP_BIAS, has.LAYER_NORM, has.NORMED_RESIDUAL},
)


def choose_model(model: Model) -> Kind:
    features, rope = (
        features_of(model.architecture, model.tied),
        model.architecture.layers[0].attention.rope,
    )
    if rope and rope.stored_order and not rope.sections:
        features.add(_PAIRED)
    return choose_kind((LLAMA, BIASED_LLAMA, QWEN2, CHATGLM, CHATGLM2), features, RUNTIME)


def checkpoint_config(
    architecture: Architecture, kind: Kind, scheme: Scheme, ranks: int
) -> tuple[dict[str, Any], list[str]]:
    """And notes. `scheme` is that of the linear layers."""
    layer, (context, notes) = architecture.layers[0], exact_length(architecture, RUNTIME)
    attention, mlp, rope = layer.attention, layer.mlp, layer.attention.rope
    assert isinstance(mlp, Mlp) and rope and math.isclose(rope.amplitude, 1)
    config: dict[str, Any] = {
        "architecture": kind.name,
        "dtype": scheme.float_type,
        "logits_dtype": "float32",
        "vocab_size": architecture.vocabulary,
        "max_position_embeddings": context,
        "hidden_size": architecture.hidden,
        "intermediate_size": mlp.width,
        "num_hidden_layers": len(architecture.layers),
        "num_attention_heads": attention.heads,
        "num_key_value_heads": attention.kv_heads,
        "head_size": attention.head_dim,
        "norm_epsilon": layer.norm.epsilon,
        "rotary_base": rope.base,
        "rotary_scaling": dict(rope.scaling) or None,
        "use_parallel_embedding": False,
        "mapping": {"world_size": ranks, "tp_size": ranks, "pp_size": 1},
        "quantization": {
            "quant_algo": None if scheme.is_float else f"W{scheme.bits}A16",
            "kv_cache_quant_algo": None,
        },
    }
    if kind.name != CHATGLM.name:
        config |= {"hidden_act": "silu", "position_embedding_type": "rope_gpt_neox"}
        config |= {"attn_bias": attention.qkv_bias, "mlp_bias": mlp.bias}
        qwen = {"qwen_type": "qwen2", "seq_length": context, "use_logn_attn": False}
        return config | (qwen if kind is QWEN2 else {}), notes
    is_first = kind is CHATGLM
    return config | {
        # The second and third generations differ only in the two RoPE settings above.
        "chatglm_version": "chatglm" if is_first else "chatglm2" if rope.scaling else "chatglm3",
        "hidden_act": "gelu" if is_first else "swiglu",
        "position_embedding_type": "chatglm" if is_first else "rope_gptj",
        "rotary_pct": 0.5,
        "rmsnorm": not layer.norm.centred,
        "add_qkv_bias": attention.qkv_bias,
        "add_bias_linear": attention.output_bias,
        "apply_query_key_layer_scaling": False,
        "apply_residual_connection_post_layernorm": not is_first and bool(layer.normed_residual),
    }, notes
