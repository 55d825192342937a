"""The runtime's two config files."""

from collections.abc import Mapping
from typing import Any

from jaxconv.model.model import Model
from jaxconv.targets.mnn.layout import WEIGHT_FILE

CONFIG_FILE, MODEL_CONFIG_FILE, GRAPH_FILE = "config.json", "llm_config.json", "llm.mnn"

_SAMPLING = {
    "temperature": 0.8,
    "top_k": 40,
    "top_p": 0.9,
    "min_p": 0.05,
    "repetition_penalty": 1.0,
}


def runtime_config(generation: Mapping[str, Any], tokenizer_file: str) -> dict[str, Any]:
    """The settings that a user may change. Sampling follows the model's maker."""
    sampling = _SAMPLING | {
        key: value
        for key in _SAMPLING
        if type(value := generation.get(key, 0)) in (int, float) and 0 < value < 2**31
    }
    samplers = ["topK", "topP", "min_p", "temperature"]
    return {
        "llm_model": GRAPH_FILE,
        "llm_weight": WEIGHT_FILE,
        "tokenizer_file": tokenizer_file,
        "backend_type": "cpu",
        "thread_num": 4,
        "precision": "low",
        "memory": "low",
        "sampler_type": "greedy" if generation.get("do_sample") is False else "mixed",
        "mixed_samplers": ["penalty"] * (sampling["repetition_penalty"] != 1) + samplers,
        **sampling,
    }


def model_config(model: Model) -> dict[str, Any]:
    """The facts that the graph depends on."""
    architecture = model.architecture
    config = {
        "hidden_size": architecture.hidden,
        "layer_nums": len(architecture.layers),
        "attention_mask": "float",
        "attention_type": "full",
    }
    if architecture.window:
        # Even when every layer slides: under "sliding", the runtime never applies the window.
        config |= {"attention_type": "mix", "sliding_window": architecture.window}
    return config
