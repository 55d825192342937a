"""Encoding text with any source's tokenizer, by handing it to the `tokenizers` library."""

from collections.abc import Iterator, Sequence
from typing import Any

import tokenizers
from tokenizers import Regex, models, normalizers, pre_tokenizers

from jaxconv.sources.tokenizer import model as steps
from jaxconv.sources.tokenizer.model import AddedToken, Tokenizer


class Encoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._library = library = tokenizers.Tokenizer(_model(tokenizer))
        library.normalizer = normalizers.Sequence(list(_normalizers(tokenizer)))
        library.pre_tokenizer = pre_tokenizers.Sequence(list(_pre_tokenizers(tokenizer)))
        self._ids = add_tokens(library, tokenizer.added)

    def encode(self, text: str) -> list[int]:
        """With the tokenizer's prefix once, whether or not a template has spelled it out."""
        ids = self._library.encode(text.removeprefix(self._tokenizer.prefix_text)).ids
        return [*self._tokenizer.prefix_ids, *(self._ids.get(n, n) for n in ids)]


def add_tokens(library: Any, added: Sequence[AddedToken]) -> dict[int, int]:
    """Gives the true id for each of the library's, as it closes any gap in the numbering."""
    library.add_tokens(
        [
            tokenizers.AddedToken(t.text, lstrip=t.lstrip, rstrip=t.rstrip, normalized=t.normalized)
            for t in added
        ]
    )
    return {library.token_to_id(token.text): token.id for token in added}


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


def _normalizers(tokenizer: Tokenizer) -> Iterator[Any]:
    for step in tokenizer.normalizers:
        match step:
            case steps.Replace(old, new):
                yield normalizers.Replace(old, new)
            case steps.Prepend(text):
                yield normalizers.Prepend(text)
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
