"""What a family declares: how to read its config, and what it calls its tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxconv.families.architecture import ATTENTION_NORM, MLP_NORM, Architecture
from jaxconv.families.chat_formats import ChatFormat
from jaxconv.families.config import Config

_LLAMA_NORMS = {ATTENTION_NORM: "input_layernorm", MLP_NORM: "post_attention_layernorm"}


@dataclass(frozen=True)
class Names:
    """A checkpoint's module names. The defaults are Llama's.

    A checkpoint that was saved without its head may omit the first part of each name.
    """

    embedding: str = "model.embed_tokens"
    layers: str = "model.layers"
    norm: str = "model.norm"
    head: str = "lm_head"
    renamed: Mapping[str, str] = field(default_factory=dict)
    """From our name to the checkpoint's, inside a layer. Modules given one name are fused: they
    are its rows, in the decoder's order (query, key, value; gate, up)."""
    by_head: bool = False
    """Fused attention rows go query, key, value for one head, then for the next."""

    def in_layer(self, module: str) -> str:
        return self.renamed.get(module) or _LLAMA_NORMS.get(module, module)


@dataclass(frozen=True)
class Media:
    """What a checkpoint with images or sound has around its language model."""

    encoders: str | None
    config_path: tuple[str, ...]
    spell: Callable[[str], str]
    """From a tensor's name to its plain one, as a language model or an encoder alone has it."""
    is_part: Callable[[str], bool]
    """Whether a plain name is from outside the language model."""
    position_sections: tuple[int, ...] = ()
    spare_rows: int = 0
    """That the embedding has beyond the vocabulary, for the tokens that stand for images."""
    speaks: bool = False


@dataclass(frozen=True)
class Family:
    read: Callable[[Config], Architecture]
    defaults: Mapping[str, Any]
    """Values of the keys that a config may omit."""
    names: Names = field(default_factory=Names)
    chat: ChatFormat | None = None
    """For checkpoints without a template."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """From the Llama key that the shared readers ask for to the family's own."""
    media: Media | None = None

    def spell(self, tensor: str) -> str:
        return self.media.spell(tensor) if self.media else tensor


def fused(name: str, *modules: str) -> dict[str, str]:
    return dict.fromkeys(modules, name)
