"""Placing added tokens in a vocabulary."""

from collections.abc import Iterable
from dataclasses import replace

from jaxconv.sources.tokenizer.byte_alphabet import ALPHABET, spell
from jaxconv.sources.tokenizer.model import AddedToken, Tokenizer


def with_added(tokenizer: Tokenizer, extra: Iterable[AddedToken]) -> Tokenizer:
    """Adds those of `extra` whose id and text are both new among the added tokens."""
    added = {token.id: token for token in tokenizer.added}
    texts = {token.text for token in tokenizer.added}
    tokens = list(tokenizer.tokens)
    for token in extra:
        if token.id in added or token.text in texts or not token.text:
            continue
        added[token.id] = token
        texts.add(token.text)
        tokens += [""] * (token.id + 1 - len(tokens))
        if not tokenizer.byte_level:
            tokens[token.id] = token.text
        elif tokens[token.id] != token.text or token.text.strip(ALPHABET):
            tokens[token.id] = spell(token.text.encode())
    return replace(tokenizer, tokens=tuple(tokens), added=tuple(added.values()))


def with_special(tokenizer: Tokenizer, texts: Iterable[str]) -> Tokenizer:
    """Makes these vocabulary entries match whole in text. Texts that it lacks are passed over."""
    found = {text: tokenizer.find(text) for text in texts}
    return with_added(
        tokenizer, [AddedToken(index, text) for text, index in found.items() if index is not None]
    )
