"""What a family declares: how to read its config, and what it calls its tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxconv.families.architecture import ATTENTION_NORM, MLP_NORM, Architecture
from jaxconv.families.config import Config


@dataclass(frozen=True)
class Names:
    """A checkpoint's module names. The defaults are Llama's."""

    base: str = "model."
    """Prefix of all but the head. A checkpoint saved without a head may omit it."""
    embedding: str = "embed_tokens"
    layers: str = "layers"
    norm: str = "norm"
    head: str = "lm_head"
    renamed: Mapping[str, str] = field(default_factory=dict)
    """From our name to the checkpoint's, for modules inside a layer."""

    def in_layer(self, module: str) -> str:
        return self.renamed.get(module) or _LLAMA_NORMS.get(module, module)


_LLAMA_NORMS = {ATTENTION_NORM: "input_layernorm", MLP_NORM: "post_attention_layernorm"}


@dataclass(frozen=True)
class Family:
    read: Callable[[Config], Architecture]
    defaults: Mapping[str, Any]
    """Values of the keys that a config may omit."""
    names: Names = field(default_factory=Names)
