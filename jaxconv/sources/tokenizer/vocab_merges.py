"""vocab.json with merges.txt. They hold no pipeline: the tokenizer's class implies it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.files import read_json, read_text
from jaxconv.sources.tokenizer.json_file import parse_document
from jaxconv.sources.tokenizer.model import Tokenizer
from jaxconv.sources.tokenizer.settings import Settings
from jaxconv.sources.tokenizer.tiktoken_file import QWEN_PATTERN

_GPT2_CLASSES = ("", "GPT2Tokenizer", "CodeGenTokenizer")
_NFC_CLASSES = ("GPTNeoXTokenizer", "Qwen2Tokenizer")


def read_vocab_merges(path: Path, settings: Settings) -> Tokenizer:
    tokenizer = parse_document(as_document(path, settings), settings)
    named = dict.fromkeys(("eos_token", "unk_token"), "<|endoftext|>")
    if settings.tokenizer_class != "Qwen2Tokenizer":
        named["bos_token"] = "<|endoftext|>"
    named |= settings.named_tokens
    bos = tokenizer.find(named.get("bos_token", ""))
    guess = "only vocab.json and merges.txt, and no tokenizer_class: words are split as in GPT-2"
    return replace(
        tokenizer,
        named_tokens=named,
        prefix_ids=(bos,) if bos is not None and settings.option("add_bos_token", False) else (),
        notes=() if settings.tokenizer_class else (guess,),
    )


def as_document(path: Path, settings: Settings) -> dict[str, Any]:
    """The tokenizer.json that these files amount to, without added tokens."""
    name = settings.tokenizer_class
    if name not in _GPT2_CLASSES + _NFC_CLASSES:
        raise JaxconvError(
            f"{path.parent} has no tokenizer.json, and how the tokenizer_class {name!r} "
            "splits text is not known"
        )
    lines = read_text(path.with_name("merges.txt")).split("\n")
    merges = [line for line in lines if line and not line.startswith("#version")]
    splitter: dict[str, Any] = {
        "type": "ByteLevel",
        "add_prefix_space": settings.option("add_prefix_space", False),
        "trim_offsets": True,
        "use_regex": name != "Qwen2Tokenizer",
    }
    if name == "Qwen2Tokenizer":
        split = {"pattern": {"Regex": QWEN_PATTERN}, "behavior": "Isolated", "invert": False}
        splitter = {"type": "Sequence", "pretokenizers": [{"type": "Split", **split}, splitter]}
    return {
        "normalizer": {"type": "NFC"} if name in _NFC_CLASSES else None,
        "pre_tokenizer": splitter,
        "model": {"type": "BPE", "vocab": read_json(path), "merges": merges},
    }
