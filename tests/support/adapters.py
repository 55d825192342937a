"""Random adapters, trained in name only, that PEFT builds, saves and runs."""

import copy
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import peft
import torch
from safetensors.torch import load_file, save_file

from jaxconv.targets.mnn.runtime import EXACT, Runtime
from tests.support.models import PROMPT, TOKENS, cached_logits, relative_error

TOLERANCE = 2e-3
WEIGHTS = "adapter_model.safetensors"


@dataclass
class Tuned:
    folder: Path
    model: peft.PeftModel

    @classmethod
    def build(cls, base, folder, seed=1, save_embeddings="auto", **settings):
        """`base` is a model from transformers, which is left as it is."""
        settings = {"r": 6, "lora_alpha": 9, "target_modules": "all-linear"} | settings
        torch.manual_seed(seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(**settings)).eval()
            for parameter in model.parameters():
                if parameter.requires_grad:  # B starts at zero, which would hide everything
                    parameter.data += 0.05 * torch.randn(parameter.shape)
            model.save_pretrained(folder, save_embedding_layers=save_embeddings)
        return cls(folder, model)

    def logits(self, tokens=TOKENS):
        return cached_logits(self.model, tokens)

    def merged(self):
        return copy.deepcopy(self.model).merge_and_unload()

    def edit(self, changes):
        """Add or replace tensors; None removes one."""
        tensors = load_file(self.folder / WEIGHTS) | changes
        kept = {key: tensor.clone() for key, tensor in tensors.items() if tensor is not None}
        save_file(kept, self.folder / WEIGHTS)


def runtime_logits(runtime):
    """From one prefill, then from cached decoding."""
    runtime.reset()
    steps = [TOKENS[:PROMPT], *([token] for token in TOKENS[PROMPT:])]
    return np.concatenate([runtime.logits(step) for step in steps])


def split_logits(folder, name="lora", settings=EXACT):
    return runtime_logits(Runtime(folder, settings).with_adapter(name))


def assert_adapted(actual, expected, base):
    assert relative_error(actual, expected) < TOLERANCE
    assert relative_error(base, expected) > 10 * TOLERANCE, "the adapter is too weak to test"
