"""The tokenizer in a GGUF file's metadata."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxconv.families.chat_formats import ChatFormat
from jaxconv.sources.gguf.header import Header, read_header
from jaxconv.sources.gguf.metadata import Section
from jaxconv.sources.gguf.splitting import RULES
from jaxconv.sources.tokenizer.added_tokens import with_added, with_special
from jaxconv.sources.tokenizer.json_file import listed_merges
from jaxconv.sources.tokenizer.load import with_chat_tokens
from jaxconv.sources.tokenizer.malformed import expect, reading
from jaxconv.sources.tokenizer.model import (
    SPACE_SYMBOL,
    AddedToken,
    Normalizer,
    PieceKind,
    Prepend,
    Replace,
    SqueezeSpaces,
    Tokenizer,
    UnicodeForm,
)
from jaxconv.sources.tokenizer.sentencepiece_file import scored_merges
from jaxconv.sources.tokenizer.stop_tokens import find_stop_ids

_ROLES = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
# A file has room for few stop ids, so llama.cpp also knows these by their text.
STOP_TEXTS = (
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
)
_NOT_IMPLEMENTED = ("precompiled_charsmap", "normalizer.lowercase", "normalizer.strip_accents")
_CUT_OUT = (PieceKind.CONTROL, PieceKind.UNKNOWN, PieceKind.USER_DEFINED)

_Tokens = tuple[str, ...]
_Kinds = tuple[PieceKind, ...]


def read_gguf_tokenizer(path: Path, chat: ChatFormat | None = None) -> Tokenizer:
    """`chat` applies only if the file has no template."""
    header = read_header(path)
    section = Section(header, "tokenizer.ggml")
    with reading(path):
        tokenizer = _read_vocabulary(header, section)
        if template := header.metadata.get("tokenizer.chat_template"):
            template, chat = expect(template, str, "tokenizer.chat_template"), None
            tokenizer = replace(tokenizer, chat_template=template)
    if chat is not None:
        tokenizer = with_chat_tokens(replace(tokenizer, chat_template=chat.template), chat)
    ids = [_token_id(section, role) for role in ("eos", "eot", "eom")]
    texts = [token.text for token in tokenizer.added if token.text in STOP_TEXTS]
    texts += chat.stop_tokens if chat else ()
    return replace(tokenizer, stop_ids=find_stop_ids(path, {"eos_token_id": ids}, tokenizer, texts))


def _read_vocabulary(header: Header, section: Section) -> Tokenizer:
    read = section.choice("model", _MODELS)
    for key in _NOT_IMPLEMENTED:
        if section.get(key):
            raise section.error(key, "is not implemented")
    tokens = _array(section, "tokens")
    expect("".join(tokens), str, "tokenizer.ggml.tokens")
    kinds = (PieceKind.NORMAL,) * len(tokens)
    if section.has("token_type"):
        by_number = {kind.value: kind for kind in PieceKind}
        numbers = _array(section, "token_type", len(tokens))
        kinds = tuple([by_number.get(number) or PieceKind(number) for number in numbers])
    tokenizer, adds_bos = read(section, tokens, kinds)
    if section.flag("normalizer.nfc") and UnicodeForm("NFC") not in tokenizer.normalizers:
        tokenizer = replace(tokenizer, normalizers=(UnicodeForm("NFC"), *tokenizer.normalizers))
    tokenizer = with_added(tokenizer, _added_tokens(header, tokens, kinds, tokenizer.byte_level))
    ids = {role: index for role in _ROLES if (index := _token_id(section, role)) is not None}
    named = {_ROLES[role]: tokens[index] for role, index in ids.items()}

    def framing(role: str, default: bool) -> tuple[int, ...]:
        return (ids[role],) if _flag(section, f"add_{role}_token", default) and role in ids else ()

    return replace(
        with_special(tokenizer, named.values()),
        named_tokens=named,
        prefix_ids=framing("bos", adds_bos),
        suffix_ids=framing("eos", False),
    )


def _byte_level(section: Section, tokens: _Tokens, kinds: _Kinds) -> tuple[Tokenizer, bool]:
    rule = section.choice("pre", RULES)
    if PieceKind.UNUSED in kinds:  # names made up for the embedding's spare rows
        pairs = zip(tokens, kinds, strict=True)
        tokens = tuple("" if kind is PieceKind.UNUSED else token for token, kind in pairs)
    vocabulary = dict(zip(tokens, range(len(tokens)), strict=True))
    tokenizer = Tokenizer(
        tokens=tokens,
        merges=listed_merges(list(_array(section, "merges")), vocabulary, tokens),
        ignore_merges=rule.ignore_merges,
        normalizers=rule.normalizers,
        pre_tokenizers=rule.steps,
    )
    return tokenizer, rule.adds_bos


def _sentencepiece(section: Section, tokens: _Tokens, kinds: _Kinds) -> tuple[Tokenizer, bool]:
    scores = tuple(map(float, _array(section, "scores", len(tokens))))
    normalizers: list[Normalizer] = []
    if section.flag("remove_extra_whitespaces"):
        normalizers.append(SqueezeSpaces())
    if _flag(section, "add_space_prefix", True):
        normalizers.append(Prepend(SPACE_SYMBOL))
    tokenizer = Tokenizer(
        tokens=tokens,
        merges=scored_merges(tokens, scores, kinds),
        byte_fallback=PieceKind.BYTE in kinds,
        unknown_id=kinds.index(PieceKind.UNKNOWN) if PieceKind.UNKNOWN in kinds else None,
        scores=scores,
        kinds=kinds,
        normalizers=(*normalizers, Replace(" ", SPACE_SYMBOL)),
    )
    return tokenizer, True


def _added_tokens(
    header: Header, tokens: _Tokens, kinds: _Kinds, byte_level: bool
) -> Iterator[AddedToken]:
    # Phi-3's markers swallow the space after them. Only the model's name tells llama.cpp so.
    name = str(header.metadata.get("general.name")).lower()
    strips = not byte_level and ("phi-3" in name or "phi3" in name)
    for index, kind in enumerate(kinds):
        text = tokens[index]
        # A piece that spells spaces as symbols is found later, in the normalized text.
        is_piece = kind is PieceKind.USER_DEFINED and not byte_level and SPACE_SYMBOL in text
        if kind in _CUT_OUT and not is_piece:
            rstrip = strips and text not in ("<unk>", "<s>", "<|endoftext|>")
            yield AddedToken(index, text, kind is not PieceKind.USER_DEFINED, rstrip=rstrip)


def _array(section: Section, key: str, length: int | None = None) -> tuple[Any, ...]:
    values = section.get(key)
    if not isinstance(values, tuple) or length not in (None, len(values)):
        raise section.error(key, "must be a list" + " with an entry for each token" * bool(length))
    return values


def _token_id(section: Section, role: str) -> int | None:
    index = section.get(key := f"{role}_token_id")
    if index in (None, -1, 2**32 - 1):
        return None
    if type(index) is not int or not 0 <= index < len(section.get("tokens")):
        raise section.error(key, "is outside the vocabulary")
    return index


def _flag(section: Section, key: str, default: bool) -> bool:
    return section.flag(key) if section.has(key) else default


_MODELS: dict[str, Callable[[Section, _Tokens, _Kinds], tuple[Tokenizer, bool]]] = {
    "gpt2": _byte_level,
    "llama": _sentencepiece,
}
