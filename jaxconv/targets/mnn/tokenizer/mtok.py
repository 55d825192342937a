"""The body of tokenizer.mtok, which MNN reads from 3.5 on."""

import struct

from jaxconv.sources.tokenizer.model import AddedToken, Tokenizer
from jaxconv.targets.mnn.tokenizer import steps
from jaxconv.targets.mnn.tokenizer.pipeline import Pipeline
from jaxconv.targets.mnn.tokenizer.table import Table

_KIND = 4
_BYTE_LEVEL_DECODER, _BYTE_FALLBACK_DECODER = b"\x00", b"\x01"
_FIRST_BYTES = (*range(0x80), *range(0xC2, 0xF5))  # those that can start a UTF-8 character


def encode_mtok(
    tokenizer: Tokenizer, rows: int, drops_prefix_text: bool, notes: list[str]
) -> tuple[int, list[int], bytes]:
    """The header's format number, the header's special ids, and the body."""
    table = Table(tokenizer, rows)
    pipeline = Pipeline(tokenizer, table, drops_prefix_text)
    if tokenizer.algorithm == "unigram":
        notes.append("where two unigram segmentations score the same, MNN may choose the other")
    elif not (tokenizer.byte_level or tokenizer.byte_fallback or tokenizer.unknown_id is None):
        # The runtime always falls back on byte pieces, and drops a byte that has none.
        for byte in _FIRST_BYTES:
            table.alias(f"<0x{byte:02X}>", tokenizer.unknown_id)
        notes.append("MNN gives each unknown character its own unknown token, even in a run")
    body = [
        steps.normalizer(pipeline.normalizers),
        steps.pre_tokenizer(pipeline.pre_tokenizers),
        table.encode(),
        # Tokens are printed one at a time, and then only this choice has any effect.
        _BYTE_LEVEL_DECODER if tokenizer.byte_level else _BYTE_FALLBACK_DECODER,
        struct.pack("<I", len(pipeline.added)),
        *map(_added_token, pipeline.added),
        # The template is in llm_config.json; the runtime takes its BOS text only from here.
        struct.pack("<I", 0) + steps.string(tokenizer.eos or ""),
        b"\x00" + steps.string(tokenizer.bos or ""),
    ]
    return _KIND, _found_first(pipeline.added), b"".join(body)


def _added_token(token: AddedToken) -> bytes:
    flags = struct.pack("<I???", token.id, token.special, token.lstrip, token.rstrip)
    return flags + steps.string(token.text)


def _found_first(added: list[AddedToken]) -> list[int]:
    """The source looks for normalized tokens in a second pass; the header's ids are a first.

    The runtime tries them in order, by their printed text, and strips nothing around them.
    """
    if not any(token.normalized for token in added):
        return []
    first = [
        token
        for token in added
        if token.text.isascii() and not (token.normalized or token.lstrip or token.rstrip)
    ]
    return [token.id for token in sorted(first, key=lambda token: -len(token.text))]
