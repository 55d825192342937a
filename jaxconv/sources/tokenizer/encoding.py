"""Any source's tokenizer in the `tokenizers` library, to encode text or to be saved."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

from jaxconv.sources.tokenizer import model as steps
from jaxconv.sources.tokenizer.model import SPACE_SYMBOL, AddedToken, Tokenizer


class TextEncoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._library, self._ids = _library(tokenizer)

    def encode(self, text: str) -> list[int]:
        """With the tokenizer's prefix once, whether or not a template has spelled it out."""
        ids = self._library.encode(text.removeprefix(self._tokenizer.prefix_text)).ids
        return [*self._tokenizer.prefix_ids, *(self._ids.get(n, n) for n in ids)]


def add_tokens(library: Any, added: Sequence[AddedToken]) -> dict[int, int]:
    """Gives the true id for each of the library's, as it closes any gap in the numbering."""
    library.add_tokens(
        [
            tokenizers.AddedToken(
                t.text, lstrip=t.lstrip, rstrip=t.rstrip, normalized=t.normalized, special=t.special
            )
            for t in added
        ]
    )
    return {library.token_to_id(token.text): token.id for token in added}


def as_json(tokenizer: Tokenizer) -> str:
    """A tokenizer.json."""
    texts = {token.id: token.text for token in tokenizer.added}
    tokens = tuple(texts.get(index, token) for index, token in enumerate(tokenizer.tokens))
    merges = tokenizer.merges
    if respelled := [index for index in texts if tokens[index] != tokenizer.tokens[index]]:
        merges = merges[~np.isin(merges[:, :3], respelled).any(1)]
    tokenizer = replace(tokenizer, tokens=tokens, merges=merges)
    library, _ = _library(tokenizer)
    library.decoder = decoders.ByteLevel() if tokenizer.byte_level else _piece_decoder(tokenizer)
    before, after = (
        [tokens[n] for n in ids] for ids in (tokenizer.prefix_ids, tokenizer.suffix_ids)
    )
    if framing := [(tokens[n], n) for n in (*tokenizer.prefix_ids, *tokenizer.suffix_ids)]:
        library.post_processor = processors.TemplateProcessing(
            [*before, "$A", *after], None, framing
        )
    return str(library.to_str())


def _piece_decoder(tokenizer: Tokenizer) -> Any:
    printed = [(tokenizer.tokens[index], text) for index, text in tokenizer.printed.items()]
    prepends = any(
        isinstance(step, steps.Prepend) or getattr(step, "prepend", "never") != "never"
        for step in (*tokenizer.normalizers, *tokenizer.pre_tokenizers)
    )
    replacements = (decoders.Replace(*pair) for pair in (*printed, (SPACE_SYMBOL, " ")))
    joined = [*replacements, decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence(joined + [decoders.Strip(" ", 1, 0)] * prepends)


def _in_its_steps(tokenizer: Tokenizer) -> Tokenizer:
    """Restates what SentencePiece does and the library has no step for."""
    if (first := steps.Prepend(SPACE_SYMBOL, first_only=True)) in tokenizer.normalizers:
        others = tuple(step for step in tokenizer.normalizers if step != first)
        tokenizer = replace(
            tokenizer, normalizers=others, pre_tokenizers=(steps.Metaspace("first"),)
        )
    if tokenizer.algorithm == "bpe":  # no merge leads to these
        pieces = (replace(t, special=False, normalized=True) for t in tokenizer.user_defined)
        tokenizer = replace(tokenizer, added=(*tokenizer.added, *pieces))
    return tokenizer


def _library(tokenizer: Tokenizer) -> tuple[Any, dict[int, int]]:
    """With what `add_tokens` gives."""
    pieces, tokenizer = tokenizer.user_defined, _in_its_steps(tokenizer)
    library = tokenizers.Tokenizer(_model(tokenizer))
    if own := list(_normalizers(tokenizer, pieces if tokenizer.algorithm == "bpe" else ())):
        library.normalizer = normalizers.Sequence(own)
    if own := list(_pre_tokenizers(tokenizer)):
        library.pre_tokenizer = pre_tokenizers.Sequence(own)
    return library, add_tokens(library, tokenizer.added)


def _model(tokenizer: Tokenizer) -> Any:
    tokens, unknown = tokenizer.tokens, tokenizer.unknown_id
    if tokenizer.algorithm == "unigram":
        pieces = list(zip(tokens, tokenizer.scores, strict=False))
        return models.Unigram(pieces, unknown, tokenizer.byte_fallback)
    # An unassigned id needs a name too, or the library gives its number to an added token.
    return models.BPE(
        {token or f"\0{index}": index for index, token in enumerate(tokens)},
        [(tokens[left], tokens[right]) for left, right in tokenizer.merges[:, :2].tolist()],
        unk_token=None if unknown is None else tokens[unknown],
        byte_fallback=tokenizer.byte_fallback,
        ignore_merges=tokenizer.ignore_merges,
    )


def _normalizers(tokenizer: Tokenizer, pieces: Sequence[AddedToken]) -> Iterator[Any]:
    for step in tokenizer.normalizers:
        match step:
            case steps.Replace(old, new):
                yield normalizers.Replace(old, new)
            case steps.Prepend(text):
                yield normalizers.Prepend(text)
                if pieces:  # it normalizes what it looks for too, and they must stay as they are
                    choices = "|".join(re.escape(piece.text) for piece in pieces)
                    yield normalizers.Replace(Regex(rf"\A{text}(?=(?:{choices})\z)"), "")
            case steps.UnicodeForm(form):
                yield getattr(normalizers, form)()
            case steps.SqueezeSpaces():
                yield normalizers.Replace(Regex(r"\A +| +\z| +(?= )"), "")


def _pre_tokenizers(tokenizer: Tokenizer) -> Iterator[Any]:
    for step in tokenizer.pre_tokenizers:
        match step:
            case steps.Split(pattern, keep):
                behavior = "isolated" if keep == "all" else "removed"
                yield pre_tokenizers.Split(Regex(pattern), behavior, invert=keep == "matches")
            case steps.ByteLevel(use_regex, add_prefix_space):
                yield pre_tokenizers.ByteLevel(add_prefix_space, use_regex=use_regex)
            case steps.Metaspace(prepend):
                yield pre_tokenizers.Metaspace(prepend_scheme=prepend, split=False)
