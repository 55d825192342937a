"""GGUF files, written with the gguf package as llama.cpp's converter writes them."""

import json
import os
import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch

from jaxconv.targets.gguf.output import GgufOutput
from jaxconv.targets.output import Questions
from tests.support.models import TOKENS, read_tensors

TYPES = gguf.GGMLQuantizationType
_SIZES = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
}


def require_llama_cpp():
    """Without it the test is skipped, except in CI."""
    if not shutil.which("llama-server") and os.environ.get("CI") != "true":
        pytest.skip("llama.cpp is not on PATH")


def llama_cpp_error(path, expected):
    """Of the worst token that its server gives logits for, in prefill and in decoding."""
    require_llama_cpp()
    prompt, count = len(expected) - 6, len(expected)
    steps = [TOKENS[:prompt], *([token] for token in TOKENS[prompt:count])]
    logits = GgufOutput(path).ask(Questions(steps)).logits
    given = ~np.isnan(logits).all(1)
    assert given.sum() > 7
    expected = expected[given]
    return (np.nanstd(logits[given] - expected, axis=1) / expected.std(1)).max()


def llama_cpp(program, *arguments):
    require_llama_cpp()
    return subprocess.run([program, *map(str, arguments)], check=True, capture_output=True).stdout


def write_gguf(folder, path, architecture="llama", kind=TYPES.F32, metadata=(), extra=()):
    """A value of None in `metadata` removes its key. `extra` holds more tensors, with types."""
    tensors = {}
    for name, weights in _tensors(folder, _config(folder), architecture).items():
        stored = kind if weights.ndim > 1 else TYPES.F32
        tensors[name] = gguf.quantize(weights, stored), stored
    return save_gguf(folder, path, architecture, tensors | dict(extra), metadata)


def save_gguf(folder, path, architecture, tensors, metadata):
    """`folder` gives only the config and the tokenizer."""
    config, writer = _config(folder), gguf.GGUFWriter(path, architecture)
    values = {f"{architecture}.{key}": config.get(name) for key, name in _SIZES.items()}
    rope = config.get("rope_parameters", config)
    values[f"{architecture}.rope.freq_base"] = float(rope.get("full_attention", rope)["rope_theta"])
    for key, value in (values | _tokenizer_metadata(folder) | dict(metadata)).items():
        if value is not None:
            unsigned = type(value) is int
            code = gguf.GGUFValueType.UINT32 if unsigned else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, code)
    for name, (data, stored) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _config(folder):
    return json.loads((folder / "config.json").read_text())


def _tokenizer_metadata(folder):
    document = json.loads((folder / "tokenizer.json").read_text())
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    vocabulary = document["model"]["vocab"]
    added = {token["id"] for token in document["added_tokens"]}
    merges = document["model"]["merges"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": sorted(vocabulary, key=vocabulary.get),
        "tokenizer.ggml.token_type": [3 if i in added else 1 for i in range(len(vocabulary))],
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in merges],
        "tokenizer.ggml.eos_token_id": vocabulary[settings["eos_token"]],
        "tokenizer.chat_template": settings["chat_template"],
    }


def gguf_names(config, architecture):
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config["num_hidden_layers"])
    return lambda name: names.get_name(name, try_suffixes=(".weight", ".bias"))


def _pair_rows(name, weights, config):
    if ".q_proj." not in name and ".k_proj." not in name:
        return weights
    half = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"]) // 2
    return weights.reshape(-1, 2, half, *weights.shape[1:]).swapaxes(1, 2).reshape(weights.shape)


def _tensors(folder, config, architecture):
    rename, stored, result = gguf_names(config, architecture), read_tensors(folder), {}
    for name, tensor in stored.items():
        if ".experts." in name:
            if ".experts.0." not in name:
                continue
            count = range(config["num_local_experts"])
            tensor = torch.stack([stored[name.replace("experts.0", f"experts.{i}")] for i in count])
            name = name.replace("experts.0", "experts")
        weights = tensor.float().numpy()
        if architecture == "llama":
            weights = _pair_rows(name, weights, config)
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            weights = weights + 1
        result[rename(name)] = weights
    return result


def dequantized(path, folder):
    """A Llama file's quantized matrices as the gguf package reads them, under `folder`'s names."""
    config = _config(folder)
    rename, result = gguf_names(config, "llama"), {}
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name in read_tensors(folder):
        tensor = tensors[rename(name)]
        if len(tensor.shape) == 2:
            weights = gguf.dequantize(tensor.data, tensor.tensor_type)
            result[name] = weights[np.argsort(_pair_rows(name, np.arange(len(weights)), config))]
    return result
