"""Random checkpoints with the shapes of published models."""

import json
import math
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def _llama(hidden: int, width: int, layers: int, heads: int, kv_heads: int) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "vocab_size": 49152,
        "hidden_size": hidden,
        "intermediate_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "tie_word_embeddings": True,
    }


_PYTHIA = {"model_type": "gpt_neox", "tie_word_embeddings": False, "rms_norm_eps": 1e-5}
_QWEN3 = {"model_type": "qwen3", "vocab_size": 151936, "head_dim": 128}
_QWEN3_MOE = _QWEN3 | {"model_type": "qwen3_moe", "num_experts": 128, "moe_intermediate_size": 768}
_QWEN3_MOE |= {"num_experts_per_tok": 8, "norm_topk_prob": True}
CONFIGS: dict[str, dict[str, Any]] = {
    "SmolLM2-1.7B": _llama(2048, 8192, 24, 32, 32),
    "17B": _llama(5120, 20480, 41, 40, 40),
    "Pythia-1B": _llama(2048, 8192, 16, 8, 8) | _PYTHIA,
    "Pythia-12B": _llama(5120, 20480, 36, 40, 40) | _PYTHIA,
    "Qwen2.5-0.5B": _llama(896, 4864, 24, 14, 2) | {"model_type": "qwen2", "vocab_size": 151936},
    "Qwen3-8B": _llama(4096, 12288, 36, 32, 8) | _QWEN3,
    "Qwen3-8B, 3 layers": _llama(4096, 12288, 3, 32, 8) | _QWEN3,
    "Qwen3-30B-A3B, 2 layers": _llama(2048, 6144, 2, 32, 4) | _QWEN3_MOE,
    "Qwen3-30B-A3B, 12 layers": _llama(2048, 6144, 12, 32, 4) | _QWEN3_MOE,
    "Qwen3-30B-A3B": _llama(2048, 6144, 48, 32, 4) | _QWEN3_MOE,
}
_CODES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}


def generate(name: str, parent: Path, dtype: str = "bfloat16") -> Path:
    """In a process of its own, to keep the one that measures small."""
    folder = parent / f"{name}-{dtype}"
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "bench.checkpoints", name, folder, dtype], check=True)
    return folder


def _shapes(config: dict[str, Any]) -> Iterator[tuple[str, tuple[int, ...]]]:
    from jaxconv.families.registry import identify
    from jaxconv.model.fused import placements

    family, architecture = identify(config)
    names, hidden = family.names, architecture.hidden
    table = (architecture.vocabulary, hidden), False
    modules = {names.embedding: table, names.norm: ((hidden,), architecture.norm.centred)}
    for index, layer in enumerate(architecture.layers):
        for place in placements(layer, hidden, names):
            shape = (place.total, *place.module.shape[1:])
            modules[f"{names.layers}.{index}.{place.source}"] = shape, place.module.bias
    if not config["tie_word_embeddings"]:
        modules[names.head] = table
    for name, (shape, bias) in modules.items():
        yield f"{name}.weight", shape
        if bias:
            yield f"{name}.bias", shape[:1]


def _for_peers(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """Defaults that other converters want spelled out."""
    name = config["model_type"].title().replace("_", "") + "ForCausalLM"
    usual = {"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768}
    return usual | {"architectures": [name], "dtype": dtype, "eos_token_id": 2}


def _write(config: dict[str, Any], folder: Path, dtype: str) -> None:
    import ml_dtypes  # noqa: F401
    import numpy as np

    from tests.support.tokenizers import write_byte_level

    noise = np.random.default_rng(0).normal(0, 0.02, 2**24 + 1).astype(dtype)
    header, end = {}, 0
    for name, shape in _shapes(config):
        start, end = end, end + noise.itemsize * math.prod(shape)
        header[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(_for_peers(config, dtype) | config))
    write_byte_level(folder)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for done in range(0, end, noise.nbytes):
            file.write(noise.view(np.uint8)[: end - done].data)


if __name__ == "__main__":
    _write(CONFIGS[sys.argv[1]], Path(sys.argv[2]), sys.argv[3])
