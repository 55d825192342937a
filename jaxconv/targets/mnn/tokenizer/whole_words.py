"""`ignore_merges`, which the runtime lacks: a word that is a token is never split.

It matters only for the few tokens that merging does not arrive at. The pre-tokenizer puts NUL
before exactly those words, and merges of the last rank then join the word's pieces onto the NUL,
one by one. No other word holds a NUL, so no other word changes.
"""

from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.sources.tokenizer.byte_alphabet import ALPHABET
from jaxconv.sources.tokenizer.model import Tokenizer
from jaxconv.targets.mnn.tokenizer import steps
from jaxconv.targets.mnn.tokenizer.patterns import escape, wide
from jaxconv.targets.mnn.tokenizer.table import NUL, Table

_NO_MERGE = np.iinfo(np.int32).max


def keep_whole_words(tokenizer: Tokenizer, table: Table) -> list[bytes]:
    """Extends `table`, and returns the steps that must end the pre-tokenizer."""
    if not tokenizer.byte_level:
        raise JaxconvError("MNN cannot honour ignore_merges in a tokenizer that is not byte-level")
    tokens = tokenizer.tokens
    ids = dict(zip(reversed(tokens), reversed(range(len(tokens))), strict=True))
    stranded = _stranded_tokens(tokenizer, ids)
    for pieces in stranded.values():
        text, state = NUL, table.helper(NUL)
        for count, piece in enumerate(pieces):
            table.merge_last(state, piece)
            text += tokens[piece]
            word = text.removeprefix(NUL)
            if count and word in ids:
                if text != word:
                    table.alias(text, ids[word])
                text, state = word, ids[word]
            else:
                state = table.helper(text)
    if not stranded:
        return []
    unlisted = wide(f"{escape(NUL)}(?!{_any_of(sorted(tokens[index] for index in stranded))})")
    if len(unlisted.encode()) > steps.MAX_STRING_BYTES:
        raise JaxconvError(
            f"MNN cannot honour ignore_merges for {len(stranded)} tokens that no merge produces"
        )
    return [steps.metaspace(NUL, add_prefix=True), steps.split(unlisted, keep="rest")]


def _any_of(words: list[str]) -> str:
    """A regex for these whole words, grouped by their start because the runtime tries each."""
    groups: dict[str, list[str]] = {}
    for word in words:
        groups.setdefault(word[:2], []).append(escape(word[2:]))
    return "|".join(f"{escape(start)}(?:{'|'.join(ends)})$" for start, ends in groups.items())


def _stranded_tokens(tokenizer: Tokenizer, ids: dict[str, int]) -> dict[int, list[int]]:
    """The tokens whose own text merges into several pieces, with those pieces.

    All tokens are merged at once. Words of equal length form a matrix; one merge in each row
    moves it to the matrix that is one column narrower.
    """
    tokens = tokenizer.tokens
    rules = _Rules(tokenizer)
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    starts = np.cumsum(lengths) - lengths
    codes = np.frombuffer("".join(tokens).encode("utf-32-le"), "<u4")
    letter_ids = np.full(max(codes.max(), ord(max(ALPHABET))) + 1, -1, np.int32)
    letter_ids[list(map(ord, ALPHABET))] = list(map(ids.get, ALPHABET, repeat(-1)))
    letters = letter_ids[codes]
    lengths[[token.id for token in tokenizer.added]] = 0  # cut out before words are formed

    stranded: dict[int, list[int]] = {}
    longest = int(lengths.max())
    owners = np.empty(0, np.int64)
    words, found = np.empty((0, longest), np.int32), np.empty((0, max(longest - 1, 0)), np.int32)
    for width in range(longest, 1, -1):
        joining = np.flatnonzero(lengths == width)
        fresh = letters[starts[joining, None] + np.arange(width)]
        spellable = (fresh >= 0).all(axis=1)
        fresh = fresh[spellable]
        owners = np.concatenate([owners, joining[spellable]])
        words = np.concatenate([words, fresh])
        found = np.concatenate([found, rules.find(fresh[:, :-1], fresh[:, 1:])])

        at = rules.ranks[found].argmin(axis=1)
        best = found[np.arange(len(at)), at]
        stuck = best < 0
        if stuck.any():
            stranded.update(zip(owners[stuck].tolist(), words[stuck].tolist(), strict=True))
            owners, words, found, at, best = (a[~stuck] for a in (owners, words, found, at, best))
        before = np.arange(width - 1) < at[:, None]
        words = np.where(before, words[:, :-1], words[:, 1:])
        words[np.arange(len(at)), at] = rules.results[best]
        found = np.where(before[:, :-1], found[:, :-1], found[:, 1:])
        for column in (at - 1, at):  # only the pairs beside the merged one have changed
            rows = np.flatnonzero((column >= 0) & (column < width - 2))
            left = column[rows]
            found[rows, left] = rules.find(words[rows, left], words[rows, left + 1])
    return dict(sorted(stranded.items()))


class _Rules:
    """Merges by pair. Rule -1 is the absence of one."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        merges = tokenizer.merges[::-1]  # of a pair listed twice, the later counts
        keys, first = np.unique(merges[:, 0] << 32 | merges[:, 1], return_index=True)
        self._keys = np.append(keys, np.iinfo(np.int64).max)
        self.results = merges[first, 2].astype(np.int32)
        self.ranks = np.append(merges[first, 3], _NO_MERGE).astype(np.int32)

    def find(self, left: NDArray[np.int32], right: NDArray[np.int32]) -> NDArray[np.int32]:
        keys = left.astype(np.int64) << 32 | right
        at = np.searchsorted(self._keys, keys)
        return np.where(self._keys[at] == keys, at, -1).astype(np.int32)
