"""tokenizer.model, the file of the SentencePiece library."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.files import read_bytes
from jaxconv.sources.tokenizer.added_tokens import with_added
from jaxconv.sources.tokenizer.merges import merges_from_ranks
from jaxconv.sources.tokenizer.model import (
    SPACE_SYMBOL,
    Normalizer,
    PieceKind,
    Prepend,
    Replace,
    SqueezeSpaces,
    Tokenizer,
    UnicodeForm,
)
from jaxconv.sources.tokenizer.settings import Settings

_UNIGRAM, _BPE = 1, 2
# Classes that pass text to the library unchanged. Another class may hold code that does not.
_PLAIN_CLASSES = (
    "",
    "BaiChuanTokenizer",
    "BaichuanTokenizer",
    "GemmaTokenizer",
    "InternLM2Tokenizer",
    "InternLMTokenizer",
    "LLaMATokenizer",
    "LlamaTokenizer",
)


def read_sentencepiece(path: Path, settings: Settings) -> Tokenizer:
    if settings.tokenizer_class not in _PLAIN_CLASSES:
        raise JaxconvError(
            f"{path.parent} has no tokenizer.json, and what the tokenizer_class "
            f"{settings.tokenizer_class!r} adds to {path.name} is not known"
        )
    tokenizer = read_pieces(path, settings)
    # Python tokenizers cut out every added token before the library sees the text.
    tokenizer = with_added(tokenizer, [replace(t, normalized=False) for t in settings.added])
    named = {**tokenizer.named_tokens, **settings.named_tokens}

    def framing(role: str, default: bool) -> tuple[int, ...]:
        index = tokenizer.find(named.get(f"{role}_token", ""))
        wanted = settings.option(f"add_{role}_token", default)
        return (index,) if wanted and index is not None else ()

    return replace(tokenizer, prefix_ids=framing("bos", True), suffix_ids=framing("eos", False))


def read_proto(path: Path) -> Any:
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    try:
        proto = ModelProto.FromString(read_bytes(path))
    except DecodeError as error:
        raise JaxconvError(f"{path} is not a SentencePiece model: {error}") from None
    if not proto.pieces or not proto.HasField("trainer_spec"):
        raise JaxconvError(f"{path} is not a whole SentencePiece model")
    return proto


def read_pieces(path: Path, settings: Settings) -> Tokenizer:
    """What the model file itself says, with no token added."""
    proto = read_proto(path)
    trainer = proto.trainer_spec
    for name, supported in (
        ("model_type", trainer.model_type in (_UNIGRAM, _BPE)),
        ("treat_whitespace_as_suffix", not trainer.treat_whitespace_as_suffix),
        ("escape_whitespaces", proto.normalizer_spec.escape_whitespaces),
    ):
        if not supported:
            raise JaxconvError(f"{path}: this value of {name} is not supported")
    pieces = list(proto.pieces)
    tokens = tuple(piece.piece for piece in pieces)
    "".join(tokens)  # protobuf hands over bytes where a piece is not UTF-8
    scores = tuple(piece.score for piece in pieces)
    by_number = {kind.value: kind for kind in PieceKind}
    kinds = tuple(by_number[piece.type] for piece in pieces)
    roles = {"bos_token": trainer.bos_id, "eos_token": trainer.eos_id, "unk_token": trainer.unk_id}
    is_bpe = trainer.model_type == _BPE
    return Tokenizer(
        tokens=tokens,
        merges=scored_merges(tokens, scores, kinds) if is_bpe else np.empty((0, 4), np.int64),
        algorithm="bpe" if is_bpe else "unigram",
        byte_fallback=PieceKind.BYTE in kinds,
        unknown_id=trainer.unk_id,
        scores=scores,
        kinds=kinds,
        normalizers=tuple(_normalizers(path, proto, settings)),
        named_tokens={role: tokens[index] for role, index in roles.items() if index >= 0},
    )


def scored_merges(
    tokens: tuple[str, ...], scores: tuple[float, ...], kinds: tuple[PieceKind, ...]
) -> NDArray[np.int64]:
    normal = PieceKind.NORMAL
    vocabulary = {token: index for index, token in enumerate(tokens) if kinds[index] is normal}
    # Equal scores keep equal ranks: the library then merges the leftmost pair.
    _, ranks = np.unique(-np.array(scores), return_inverse=True)
    return merges_from_ranks(vocabulary, ranks)


def _normalizers(path: Path, proto: Any, settings: Settings) -> Iterator[Normalizer]:
    spec = proto.normalizer_spec
    if spec.precompiled_charsmap:
        from sentencepiece import SentencePieceNormalizer

        if spec.name not in ("nfkc", "nmt_nfkc"):
            raise JaxconvError(f"{path}: the normalization rule {spec.name!r} is not supported")
        try:
            rules = SentencePieceNormalizer(model_proto=proto.SerializeToString()).Decompile()
        except RuntimeError as error:
            raise ValueError(error) from None
        # The rules for longer strings, some 220,000, only spell out composition.
        yield from (Replace(old, new) for old, new in rules if len(old) == 1)
        yield UnicodeForm("NFC")
    if spec.remove_extra_whitespaces:
        yield SqueezeSpaces()
    if spec.add_dummy_prefix and settings.option("add_prefix_space", True):
        yield Prepend(SPACE_SYMBOL, first_only=not settings.option("legacy", True))
    yield Replace(" ", SPACE_SYMBOL)
