"""The runtime's two config files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxconv.families.architecture import Architecture
from jaxconv.files import read_settings
from jaxconv.targets.mnn.names import CONFIG_FILE, GRAPH_FILE, MODEL_CONFIG_FILE, WEIGHT_FILE
from jaxconv.targets.settings import sampling_settings

_SAMPLING = {
    "temperature": 0.8,
    "top_k": 40,
    "top_p": 0.9,
    "min_p": 0.05,
    "repetition_penalty": 1.0,
}
# Encoders have outliers that float16 cannot hold, so they get settings of their own.
ENCODER_SETTINGS = {
    "mllm": {"backend_type": "cpu", "thread_num": 4, "precision": "normal", "memory": "low"}
}
# With the runtime's one scale a token, an outlier can cost more than 4-bit weights do.
ACTIVATIONS_BY_BLOCK = {"dynamic_option": 2}


def read_configs(folder: Path) -> dict[str, Any]:
    """Both, merged as the runtime merges them."""
    return read_settings(folder / CONFIG_FILE) | read_settings(folder / MODEL_CONFIG_FILE)


def runtime_config(
    architecture: Architecture, generation: Mapping[str, Any], tokenizer_file: str
) -> dict[str, Any]:
    """The settings that a user may change. Sampling follows the model's maker."""
    sampling = _SAMPLING | sampling_settings(generation)
    samplers = ["topK", "topP", "min_p", "temperature"]
    return {
        "llm_model": GRAPH_FILE,
        "llm_weight": WEIGHT_FILE,
        "tokenizer_file": tokenizer_file,
        "backend_type": "cpu",
        "thread_num": 4,
        "precision": "high" if _needs_float32(architecture) else "low",
        "memory": "low",
        "sampler_type": "greedy" if generation.get("do_sample") is False else "mixed",
        "mixed_samplers": ["penalty"] * (sampling["repetition_penalty"] != 1) + samplers,
        **sampling,
        **ACTIVATIONS_BY_BLOCK,
    }


def model_config(architecture: Architecture) -> dict[str, Any]:
    """The facts that the graph depends on."""
    config = {
        "hidden_size": architecture.hidden,
        "layer_nums": len(architecture.layers),
        "attention_mask": "glm" if architecture.prefix else "float",
        "attention_type": "full",
    }
    if window := mask_window(architecture):
        # Even when every layer slides: under "sliding", the runtime never applies the window.
        config |= {"attention_type": "mix", "sliding_window": window}
    return config


def mask_window(architecture: Architecture) -> int | None:
    """The window to ask for. Soft caps ask for an endless one, only to be given a whole mask."""
    return architecture.window or (2**30 if _has_soft_cap(architecture) else None)


def runtime_notes(architecture: Architecture) -> list[str]:
    if _has_soft_cap(architecture):
        return ["attention with a soft cap runs on MNN's CPU back end only, and slows with length"]
    return []


def _has_soft_cap(architecture: Architecture) -> bool:
    return any(layer.attention.soft_cap for layer in architecture.layers)


def _needs_float32(architecture: Architecture) -> bool:
    """Under "low", phones compute in float16. ALiBi's scores grow with position."""
    alibi = any(layer.attention.rope is None for layer in architecture.layers)
    return architecture.overflows_fp16 or alibi or _has_soft_cap(architecture)
