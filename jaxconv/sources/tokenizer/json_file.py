"""tokenizer.json, the file of the `tokenizers` library."""

import operator
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.files import read_json
from jaxconv.sources.tokenizer.added_tokens import with_added
from jaxconv.sources.tokenizer.json_pipeline import (
    parse_frame,
    parse_normalizers,
    parse_pre_tokenizers,
    unsupported,
)
from jaxconv.sources.tokenizer.malformed import expect, token_id
from jaxconv.sources.tokenizer.model import Tokenizer
from jaxconv.sources.tokenizer.settings import Settings, parse_added_token


def read_tokenizer_json(path: Path, settings: Settings) -> Tokenizer:
    return parse_document(read_json(path), settings)


def parse_document(document: Mapping[str, Any], settings: Settings) -> Tokenizer:
    model = document["model"]
    if model.get("type", "BPE") != "BPE":
        raise unsupported("model type", model["type"])
    for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(key):
            raise unsupported(key, model[key])
    vocabulary = expect(model["vocab"], dict, "vocab")
    normalizers = tuple(parse_normalizers(document.get("normalizer")))
    prefix_ids, suffix_ids = parse_frame(document.get("post_processor"))
    tokens = _by_id(vocabulary)
    tokenizer = Tokenizer(
        tokens=tokens,
        merges=listed_merges(expect(model["merges"], list, "merges"), vocabulary, tokens),
        ignore_merges=bool(model.get("ignore_merges")),
        byte_fallback=bool(model.get("byte_fallback")),
        unknown_id=vocabulary.get(model.get("unk_token")),
        normalizers=normalizers,
        pre_tokenizers=tuple(parse_pre_tokenizers(document.get("pre_tokenizer"), normalizers)),
        prefix_ids=prefix_ids,
        suffix_ids=suffix_ids,
    )
    added = [parse_added_token(entry["id"], entry) for entry in document.get("added_tokens", ())]
    tokenizer = with_added(tokenizer, [*added, *settings.added])
    if max(prefix_ids + suffix_ids, default=0) >= tokenizer.size:
        raise ValueError("the post-processor adds an id that is outside the vocabulary")
    return tokenizer


def _by_id(vocabulary: dict[str, int]) -> tuple[str, ...]:
    expect("".join(vocabulary), str, "vocab")
    if list(vocabulary.values()) == list(range(len(vocabulary))):
        return tuple(vocabulary)
    tokens = [""] * (max(map(token_id, vocabulary.values())) + 1)
    for token, index in vocabulary.items():
        if tokens[index]:
            raise ValueError(f"{tokens[index]!r} and {token!r} share the id {index}")
        tokens[index] = token
    return tuple(tokens)


def listed_merges(
    entries: list[Any], vocabulary: dict[str, int], tokens: tuple[str, ...]
) -> NDArray[np.int64]:
    # Whole-list operations: a Python loop over the merges would double the time of a load.
    if entries and isinstance(entries[0], str):
        parts = " ".join(entries).split(" ")
    else:
        parts = list(chain.from_iterable(entries))
    if len(parts) != 2 * len(entries):
        raise ValueError("each merge must have two parts")
    pairs = _look_up(parts, vocabulary).reshape(-1, 2)
    ranks = np.arange(len(entries))
    wholes = tuple(map(operator.add, parts[::2], parts[1::2]))
    # Usually each merge makes the next token, and comparing is much faster than looking up.
    first = vocabulary.get(wholes[0], 0) if wholes else 0
    in_order = wholes == tokens[first : first + len(wholes)]
    merged = first + ranks if in_order else _look_up(wholes, vocabulary)
    return np.column_stack([pairs, merged, ranks])


def _look_up(tokens: Iterable[str], vocabulary: dict[str, int]) -> NDArray[np.int64]:
    try:
        return np.fromiter(map(vocabulary.__getitem__, tokens), np.int64)
    except KeyError as error:
        raise ValueError(f"a merge needs {error}, which is not in the vocabulary") from None
