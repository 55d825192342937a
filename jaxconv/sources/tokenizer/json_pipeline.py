"""The normalizer, pre-tokenizer and post-processor sections of tokenizer.json."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.sources.tokenizer.malformed import expect, token_id
from jaxconv.sources.tokenizer.model import (
    SPACE_SYMBOL,
    ByteLevel,
    Metaspace,
    Normalizer,
    Prepend,
    PreTokenizer,
    Replace,
    Split,
    UnicodeForm,
)

_Section = Mapping[str, Any]


def unsupported(setting: str, value: object) -> JaxconvError:
    return JaxconvError(f"tokenizer.json: the {setting} {value!r} is not supported")


def parse_normalizers(section: _Section | None) -> Iterator[Normalizer]:
    for step in _flatten(section, "normalizers"):
        match step:
            case {"type": "NFC" | "NFKC"}:
                yield UnicodeForm(step["type"])
            case {"type": "Prepend"}:
                yield Prepend(expect(step["prepend"], str, "prepend"))
            case {"type": "Replace", "pattern": {"String": old}}:
                yield Replace(expect(old, str, "pattern"), expect(step["content"], str, "content"))
            case {"type": "Replace"}:
                raise unsupported("Replace normalizer's pattern", step["pattern"])
            case _:
                raise unsupported("normalizer", step["type"])


def parse_pre_tokenizers(
    section: _Section | None, normalizers: Sequence[Normalizer]
) -> Iterator[PreTokenizer]:
    for step in _flatten(section, "pretokenizers"):
        match step:
            case {"type": "ByteLevel"}:
                yield ByteLevel(bool(step.get("use_regex", True)), bool(step["add_prefix_space"]))
            case {"type": "Digits"}:
                yield Split(r"\p{N}" if step["individual_digits"] else r"\p{N}+")
            case {"type": "Metaspace"}:
                yield from _metaspace(step)
            case {"type": "Split", "pattern": {"String": " "}} if normalizers and (
                normalizers[-1] == Replace(" ", SPACE_SYMBOL)
            ):
                pass  # Gemma splits on spaces when none are left
            case {"type": "Split"}:
                yield _split(step)
            case _:
                raise unsupported("pre-tokenizer", step["type"])


def parse_frame(section: _Section | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The ids that the post-processor puts before and after a text."""
    prefix: list[int] = []
    suffix: list[int] = []
    for step in _flatten(section, "processors"):
        if step["type"] == "TemplateProcessing":
            before: list[int] = []
            side = before
            for item in step["single"]:
                if "Sequence" in item:
                    side = suffix
                else:
                    side += map(token_id, step["special_tokens"][item["SpecialToken"]["id"]]["ids"])
            prefix = before + prefix
        elif step["type"] != "ByteLevel":
            raise unsupported("post-processor", step["type"])
    return tuple(prefix), tuple(suffix)


def _flatten(section: _Section | None, key: str) -> Iterator[_Section]:
    if section is None:
        return
    if section["type"] != "Sequence":
        yield section
        return
    for child in section[key]:
        yield from _flatten(child, key)


def _metaspace(step: _Section) -> Iterator[PreTokenizer]:
    if step["replacement"] != SPACE_SYMBOL:
        raise unsupported("Metaspace replacement", step["replacement"])
    scheme: Any = step.get("prepend_scheme", "always")
    if scheme not in ("always", "first", "never"):
        raise unsupported("prepend_scheme", scheme)
    yield Metaspace(scheme if step.get("add_prefix_space", True) else "never")
    if step.get("split", True):
        yield Split(f"{SPACE_SYMBOL}[^{SPACE_SYMBOL}]*")


def _split(step: _Section) -> Split:
    literal = step["pattern"].get("String")
    pattern = expect(re.escape(literal) if literal else step["pattern"]["Regex"], str, "pattern")
    behavior, invert = step["behavior"], step.get("invert")
    if behavior == "Isolated":
        return Split(pattern)
    if behavior == "Removed":
        return Split(pattern, "matches" if invert else "rest")
    if literal and len(literal) == 1 and not invert:
        if behavior == "MergedWithPrevious":
            return Split(f"[^{pattern}]+{pattern}?|{pattern}")
        if behavior == "MergedWithNext":
            return Split(f"{pattern}[^{pattern}]*")
    raise unsupported("Split behavior", behavior)
