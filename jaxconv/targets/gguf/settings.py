"""An architecture's metadata, and the tensors that belong to its RoPE."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.families.architecture import Architecture, Experts, Mlp
from jaxconv.families.rope import LongFrequencies, Rope, frequencies
from jaxconv.sources.gguf.conventions import (
    LONG_DIVISORS,
    ROPE_DIVISORS,
    SHORT_DIVISORS,
    TRAINED_LENGTH,
)
from jaxconv.targets.features import LONG_ROPE, PARALLEL, YARN, exact_length, rope_feature
from jaxconv.targets.gguf.graphs import RUNTIME, Graph, window_period


@dataclass
class Settings:
    values: dict[str, Any] = field(default_factory=dict)
    """Their keys go under the architecture's name. None leaves one out."""
    tensors: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def graph_settings(architecture: Architecture, graph: Graph) -> Settings:
    layers, layer = architecture.layers, architecture.layers[0]
    attention = layer.attention
    context, notes = exact_length(architecture, RUNTIME, windows=graph.windows > 0)
    mlps = [each.mlp if isinstance(each.mlp, Mlp) else each.mlp.mlp for each in layers]
    epsilon = "layer_norm_epsilon" if layer.norm.centred else "layer_norm_rms_epsilon"
    values: dict[str, Any] = {
        "vocab_size": architecture.vocabulary,
        "context_length": context,
        "embedding_length": architecture.hidden,
        "block_count": len(layers),
        "feed_forward_length": _by_layer([mlp.width for mlp in mlps]),
        "attention.head_count": _by_layer([each.attention.heads for each in layers]),
        "attention.head_count_kv": _by_layer([each.attention.kv_heads for each in layers]),
        "attention.key_length": attention.head_dim,
        "attention.value_length": attention.head_dim,
        f"attention.{epsilon}": layer.norm.epsilon,
        "attn_logit_softcapping": attention.soft_cap,
        "final_logit_softcapping": architecture.logit_cap,
    }
    if PARALLEL in graph.allows:
        values["use_parallel_residual"] = layer.mlp_input == "layer's input"
    if isinstance(layer.mlp, Experts):
        values["expert_count"], values["expert_used_count"] = layer.mlp.count, layer.mlp.chosen
        values["expert_feed_forward_length"] = layer.mlp.mlp.width
    if graph.windows:
        values["attention.sliding_window"] = architecture.window
        if (period := window_period(architecture)) != graph.windows:
            values["attention.sliding_window_pattern"] = period
        if attention.window and attention.head_norm and attention.rope:
            values["rope.freq_base_swa"] = attention.rope.base
    if mlps[0].activation == "gelu":
        notes.append(f"{RUNTIME} approximates this model's GELU by tanh")
    settings = Settings(values, {}, notes)
    far = next((each.attention for each in layers if not each.attention.window), attention)
    if far.rope:
        _add_rope(far.rope, settings)
    return settings


def _by_layer(values: Sequence[int]) -> int | NDArray[np.int32]:
    return values[0] if len(set(values)) == 1 else np.array(values, np.int32)


def _add_rope(rope: Rope, settings: Settings) -> None:
    values, amplitude, kind = settings.values, rope.amplitude, rope_feature(rope)
    values["rope.dimension_count"], values["rope.freq_base"] = rope.channels, rope.base

    def divisors(scaled: Sequence[float]) -> NDArray[np.float32]:
        return np.asarray(np.divide(frequencies(rope.base, rope.channels), scaled), np.float32)

    if kind == LONG_ROPE:
        assert isinstance(rope.long_context, LongFrequencies)
        values["rope.scaling.type"], values[TRAINED_LENGTH] = "longrope", rope.long_context.length
        settings.tensors[LONG_DIVISORS] = divisors(rope.long_context.frequencies)
        settings.tensors[SHORT_DIVISORS] = divisors(rope.frequencies)
    elif kind not in (None, YARN):
        settings.tensors[ROPE_DIVISORS] = divisors(rope.frequencies)
    elif rope.scaling:
        factor = float(rope.scaling["factor"])
        values["rope.scaling.type"], values["rope.scaling.factor"] = rope.scaling["type"], factor
        if kind == YARN:
            values[TRAINED_LENGTH] = rope.scaling["original_max_position_embeddings"]
            amplitude /= 1 + 0.1 * math.log(factor)  # which llama.cpp applies by itself
    if not math.isclose(amplitude, 1):
        values["rope.scaling.attn_factor"] = amplitude
