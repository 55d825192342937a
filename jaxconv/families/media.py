"""Families with images or sound: where their language model is, and what else they hold."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families import chat_formats, gemma, llama, qwen
from jaxconv.families.architecture import Architecture, Layer
from jaxconv.families.chat_formats import ChatFormat
from jaxconv.families.config import Config
from jaxconv.families.family import Family, Media

_PARTS = (
    "visual|vision_model|vision_tower|connector|multi_modal_projector|mm_projector|mlp1|aligner"
    "|audio_tower|talker|token2wav|cross_attention"
)
_IS_PART = re.compile(rf"({_PARTS})\.")
# Makers, and versions of transformers, differ in what they put before a name.
_RESPELLINGS = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"^thinker\.", ""),
        (r"^(model\.)?(language_model|text_model)\.(model\.)?", "model."),
        (rf"^(model|transformer)\.(?=({_PARTS}|lm_head)\.)", ""),
        (r"^vision_tower\.vision_model\.", "vision_tower."),
    )
]
_LAYER = re.compile(r"model\.layers\.(\d+)\.(.*)")
_SPEAKS = "enable_audio_output"
_ROPE_KEYS = ("rope_scaling", "rope_parameters")


@dataclass(frozen=True)
class Wrapper:
    encoders: str | None
    """The module of `jaxconv.model.encoders` that has them. None if no runtime can use them."""
    path: tuple[str, ...]
    """To the language model's config, which is at the top where the last key is absent."""
    language: Family | str
    """A name is the `model_type` to assume if that config gives none."""
    tied: bool = False
    chat: ChatFormat | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    sections: bool = False
    """Whether it has M-RoPE."""
    crosses: bool = False
    """Whether some layers attend to the image alone, and are skipped without one."""
    speaks: bool = False

    def unwrap(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], Media]:
        """The config of the language model alone, and the rest."""
        outer, inner = Config(values), dict(values)
        path: list[str] = []
        for key in self.path:
            outer = Config(inner)
            if outer.has(key):
                inner, path = outer.table(key), [*path, key]
        tied = outer.get("tie_word_embeddings")
        inner["tie_word_embeddings"] = (
            self.tied if tied is None else outer.flag("tie_word_embeddings")
        ) or Config(inner).flag("tie_word_embeddings")
        if not path:
            del inner["model_type"]
        media = Media(self.encoders, tuple(path), _plain_name, _is_part)
        if self.speaks and Config(values, {_SPEAKS: True}).flag(_SPEAKS):
            media = replace(media, speaks=True)
        if self.sections:
            media = replace(media, position_sections=_take_sections(inner))
        if self.crosses:
            media = replace(media, spell=_skip_cross_attention(inner), spare_rows=8)
        return inner, media


def _take_sections(values: dict[str, Any]) -> tuple[int, ...]:
    """Leaves a config with plain RoPE, which is what M-RoPE comes to for text."""
    config, sections = Config(dict(values)), [16, 24, 24]
    for key in filter(config.has, _ROPE_KEYS):
        table = config.table(key)
        if table.get("mrope_section"):
            given = Config(table, scope=f"{key}.").numbers("mrope_section", 3, zero=True)
            sections = list(map(int, given))
        table.pop("mrope_section", None)
        values[key] = {k: "default" if v == "mrope" else v for k, v in table.items()}
    return tuple(sections)


def talker_config(given: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[int, ...]]:
    """Qwen2.5-Omni's talker as a plain language model, and its sections of M-RoPE."""
    usual = _QWEN_OMNI_DEFAULTS | {"vocab_size": 8448, "head_dim": 128}
    values = usual | dict(given) | {"model_type": "qwen2", "tie_word_embeddings": False}
    return values, _take_sections(values)


def with_position_sections(architecture: Architecture, sections: tuple[int, ...]) -> Architecture:
    def turned(layer: Layer) -> Layer:
        rope = layer.attention.rope
        if not rope or min(sections) < 0 or sum(sections) != len(rope.frequencies):
            raise JaxconvError("config.json: `mrope_section` must add up to half of a head")
        rope = replace(rope, sections=sections)
        return replace(layer, attention=replace(layer.attention, rope=rope))

    layers = tuple(map(turned, architecture.layers)) if sections else architecture.layers
    return replace(architecture, layers=layers)


def _plain_name(name: str) -> str:
    for pattern, plain in _RESPELLINGS:
        name = pattern.sub(plain, name)
    return name


def _is_part(name: str) -> bool:
    return bool(_IS_PART.match(name))


def _skip_cross_attention(values: dict[str, Any]) -> Callable[[str], str]:
    """The layers that remain are numbered afresh."""
    config = Config(values, _MLLAMA_DEFAULTS | {"cross_attention_layers": [*range(3, 40, 5)]})
    crossing = config.sequence("cross_attention_layers")
    kept = [index for index in config.layers() if index not in crossing]
    places = {index: f"model.layers.{place}" for place, index in enumerate(kept)}
    places |= {i: f"cross_attention.{i}" for i in config.layers() if i in crossing}
    values["num_hidden_layers"] = len(kept)

    def spell(name: str) -> str:
        match = _LAYER.fullmatch(name := _plain_name(name))
        return f"{places[int(match[1])]}.{match[2]}" if match and int(match[1]) in places else name

    return spell


_QWEN2_VL_DEFAULTS = {
    "vocab_size": 152064,
    "hidden_size": 8192,
    "intermediate_size": 29568,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e6,
    "max_window_layers": 80,
}
_QWEN_OMNI_DEFAULTS = {
    "vocab_size": 152064,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "rope_theta": 1e6,
    "sliding_window": 32768,
}
_MLLAMA_DEFAULTS = {
    "vocab_size": 128256,
    "intermediate_size": 14336,
    "num_hidden_layers": 40,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
}
_TEXT = ("text_config",)
_IDEFICS = Wrapper("idefics", _TEXT, "llama")
_QWEN2_VL = Wrapper("qwen2_vl", _TEXT, qwen.QWEN2, defaults=_QWEN2_VL_DEFAULTS, sections=True)
_DEEPSEEK = Wrapper("deepseek_vl", ("language_config",), llama.LLAMA, chat=chat_formats.DEEPSEEK_VL)

WRAPPERS = {
    "deepseek-vl": _DEEPSEEK,
    "gemma3": Wrapper("gemma3", _TEXT, gemma.GEMMA3, tied=True),
    "idefics3": _IDEFICS,
    "internvl_chat": Wrapper("internvl", ("llm_config",), "llama"),
    "llava_qwen2": Wrapper("fastvlm", (), qwen.QWEN2, chat=chat_formats.QWEN),
    "mllama": Wrapper(None, _TEXT, llama.LLAMA, defaults=_MLLAMA_DEFAULTS, crosses=True),
    "multi_modality": _DEEPSEEK,
    "qwen2_5_omni": Wrapper(
        "qwen_omni",
        ("thinker_config", *_TEXT),
        qwen.QWEN2,
        defaults=_QWEN_OMNI_DEFAULTS,
        sections=True,
        speaks=True,
    ),
    "qwen2_5_vl": replace(_QWEN2_VL, encoders="qwen2_5_vl"),
    "qwen2_vl": _QWEN2_VL,
    "smolvlm": _IDEFICS,
}
QWEN_VL = Wrapper("qwen_vl", (), qwen.QWEN)
