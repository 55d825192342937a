"""Tiny random checkpoints, built by transformers, and ways to tamper with them."""

import copy
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support.tokenizers import write_byte_level

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

SIZES = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}

# A prompt longer than any window in the tests, then tokens to feed one by one.
PROMPT = 90
TOKENS = np.random.default_rng(0).integers(0, 512, PROMPT + 6).tolist()


@dataclass
class Tiny:
    folder: Path
    model: torch.nn.Module
    """In float32, with exactly the saved values."""

    @classmethod
    def build(
        cls, model_type, folder, dtype=torch.bfloat16, shard_size="1GB", stacked=False, **settings
    ):
        config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
        model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation="eager", dtype=torch.float32
        ).eval()
        randomize(model, dtype)
        copy.deepcopy(model).to(dtype).save_pretrained(
            folder, max_shard_size=shard_size, save_original_format=not stacked
        )
        write_byte_level(folder)
        return cls(folder, model)

    def copy(self, folder):
        return shutil.copytree(self.folder, folder)

    def logits(self, weights=None, tokens=TOKENS):
        """The oracle's logits, perhaps with some weights replaced."""
        model = copy.deepcopy(self.model)
        for name, values in (weights or {}).items():
            module = model.get_submodule(name.removesuffix(".weight"))
            module.weight = torch.nn.Parameter(torch.from_numpy(values))
        return cached_logits(model, tokens, max(len(tokens) - 6, PROMPT))


def with_weights(model, weights):
    model = copy.deepcopy(model)
    for name, values in weights.items():
        model.get_parameter(name).data = torch.from_numpy(values)
    return model


def randomize(model, dtype):
    """Norms and biases too, since ones and zeros hide faults."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        values = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim > 1:
            values *= parameter.shape[-1] ** -0.5
        else:
            values = 0.3 * values + name.endswith("weight")
        parameter.data = values.to(dtype).float()


@torch.no_grad()
def cached_logits(model, tokens=TOKENS, prompt=PROMPT):
    """Step by step like a runtime, because some RoPE scalings depend on the length so far."""
    rows, cache = [], None
    for step in [tokens[:prompt], *([token] for token in tokens[prompt:])]:
        result = model(torch.tensor([step]), cache=cache, use_cache=True)
        rows.append(result.logits[0].numpy())
        cache = result.cache
    return np.concatenate(rows)


def load_oracle(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def relative_error(actual, expected):
    """Of the worst token."""
    assert actual.shape == expected.shape
    return (np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


def edit_json(path, drop=(), **changes):
    document = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: document[key] for key in document if key not in drop}))


def read_tensors(folder):
    return {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}


def edit_tensors(folder, changes):
    """Add or replace tensors; None removes one."""
    tensors = {n: t for n, t in (read_tensors(folder) | changes).items() if t is not None}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
