"""The runtime's vocabulary and merges, which can hold more than the source's.

The runtime merges two ids by looking up their joined text, and prints an id as the last text in
sorted order that has it. So a text that starts with NUL can be a second name for a token without
changing how it prints, and ids past the embedding can serve as steps on the way to it.
"""

import struct
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from jaxconv.sources.tokenizer.model import PieceKind, Tokenizer
from jaxconv.targets.mnn.tokenizer import steps

NUL = "\x00"
PRIVATE = range(0x100000, 0x10FFFE)  # code points that can name a token
_NEVER = -1e9  # the unigram score of a piece that text must not produce
_UNKNOWN_PENALTY = 10  # SentencePiece scores an unknown character this far below its worst piece


def padded_tokens(tokenizer: Tokenizer, rows: int) -> list[str]:
    return [*tokenizer.tokens, *[""] * (rows - tokenizer.size)]


class Table:
    def __init__(self, tokenizer: Tokenizer, rows: int) -> None:
        self._tokenizer = tokenizer
        self._texts = padded_tokens(tokenizer, rows)
        for index, text in tokenizer.printed.items():
            self._texts[index] = text
        self._helpers: dict[str, int] = {}
        self._aliases: dict[str, int] = {}
        self._merges: set[tuple[int, int]] = set()

    @cached_property
    def _rare_tokens(self) -> dict[str, int]:
        """Real tokens that a helper's text might equal, and that the runtime would find first."""
        first_private = chr(PRIVATE[0])
        return {
            text: n for n, text in enumerate(self._texts) if text == NUL or text >= first_private
        }

    def helper(self, text: str) -> int:
        """An id for text that is always merged further, and so never reaches the model."""
        if text in self._rare_tokens:
            return self._rare_tokens[text]
        return self._helpers.setdefault(text, len(self._texts) + len(self._helpers))

    def alias(self, text: str, index: int) -> None:
        self._aliases[text] = index

    def merge_last(self, left: int, right: int) -> None:
        self._merges.add((left, right))

    def encode(self) -> bytes:
        tokenizer = self._tokenizer
        texts = [*self._texts, *self._helpers, *self._aliases]
        ids = np.arange(len(texts), dtype="<u4")
        ids[len(texts) - len(self._aliases) :] = list(self._aliases.values())
        # Of equal texts the runtime finds the first, which must not be an added token's copy.
        is_added = np.zeros(len(texts), bool)
        is_added[[token.id for token in tokenizer.added]] = True
        order = np.argsort(is_added, kind="stable").tolist()
        order.sort(key=texts.__getitem__)  # code point order is UTF-8 byte order
        texts, ids = (
            list(map(texts.__getitem__, order)),
            ids[np.fromiter(order, np.intp, len(order))],
        )
        fields = ids.view(np.uint8).reshape(-1, 4)
        if tokenizer.algorithm == "unigram":
            scores = self._unigram_scores(len(texts))[ids].view(np.uint8).reshape(-1, 8)
            head = struct.pack(
                "<BII?", 2, len(texts), tokenizer.unknown_id, tokenizer.byte_fallback
            )
            return head + _records(texts, np.hstack([fields, scores]))
        merges = self._sorted_merges()
        # Bytes are spelled by the pre-tokenizer, so the model's own flag for that stays off.
        head = struct.pack("<BI??I", 0, len(texts), tokenizer.byte_fallback, False, len(merges))
        return head + _records(texts, fields) + merges.tobytes()

    def _sorted_merges(self) -> NDArray[np.uint32]:
        merges = self._tokenizer.merges[:, [0, 1, 3]]
        last = merges[:, 2].max(initial=0) + 1
        extra = np.array([(*pair, last) for pair in sorted(self._merges)], np.int64)
        # Reversed, because a pair listed twice has its later rank and the runtime finds the first.
        merges = np.concatenate([merges, extra.reshape(-1, 3)])[::-1]
        return merges[np.argsort(merges[:, 0] << 32 | merges[:, 1], kind="stable")].astype("<u4")

    def _unigram_scores(self, count: int) -> NDArray[np.float64]:
        tokenizer = self._tokenizer
        kinds, given = np.array(tokenizer.kinds), np.array(tokenizer.scores)
        normal = np.flatnonzero(kinds == PieceKind.NORMAL)
        unknown = given[normal].min(initial=0) - _UNKNOWN_PENALTY
        scores = np.full(count, _NEVER, "<f8")
        scores[normal] = given[normal]
        scores[list(self._aliases.values())] = 0
        scores[tokenizer.unknown_id or 0] = unknown
        for index in np.flatnonzero(kinds == PieceKind.BYTE):
            # The runtime scores each byte; a character must cost the same whatever its length.
            continues = tokenizer.tokens[index][3] in "89AB"
            scores[index] = 0 if continues else unknown
        return scores


def _records(texts: list[str], fields: NDArray[np.uint8]) -> bytes:
    """For each text: its length in 16 bits, its bytes and its row of `fields`."""
    # One join and one encoding, with gaps of 0xFF, which UTF-8 never holds, to fill in afterwards.
    gap = fields.shape[1] + 2
    joined = ("\udcff" * gap).join(["", *texts, ""]).encode(errors="surrogateescape")
    data = np.frombuffer(joined, np.uint8).copy()
    gaps = np.flatnonzero(data == 0xFF).reshape(-1, gap)
    lengths = np.diff(gaps[:, 0]) - gap
    if lengths.max() > steps.MAX_STRING_BYTES:
        raise steps.too_long(texts[lengths.argmax()])
    data[gaps[:-1, -2:]] = lengths.astype("<u2").view(np.uint8).reshape(-1, 2)
    data[gaps[1:, :-2]] = fields
    return data[gap - 2 : -2].tobytes()
