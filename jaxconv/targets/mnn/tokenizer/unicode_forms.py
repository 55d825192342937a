"""NFC and NFKC as a list of replacements.

The runtime's own Unicode normalizer cannot compose, and turns joiners into spaces.
"""

import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import chain, groupby
from typing import Literal

from jaxconv.targets.mnn.tokenizer import steps

# Unified ideographs, Hangul syllables, private use and unassigned planes need no scan.
_DECOMPOSABLE = (
    range(0xA0, 0x3400),
    range(0xA640, 0xAC00),
    range(0xF900, 0x12000),
    range(0x1D000, 0x1FC00),
    range(0x2F800, 0x2FA20),
)
_HANGUL = range(0xAC00, 0xD7A4)
_FINALS = 28  # Hangul syllables that differ only in their final consonant, or in having none
_BEFORE_FINALS = 0x11A7
# Hebrew to Tibetan, where marks are commonly typed in another order than the canonical one.
_POINTED_SCRIPTS = range(0x580, 0x1000)


@cache
def normalization_steps(form: Literal["NFC", "NFKC"]) -> tuple[bytes, ...]:
    characters = list(filter(unicodedata.decomposition, map(chr, chain(*_DECOMPOSABLE))))
    forms = {character: unicodedata.normalize(form, character) for character in characters}
    singles = [(old, new) for old, new in forms.items() if old != new]
    composed = [old for old, new in forms.items() if old == new]
    rules = chain(singles, _mark_swaps(), _compositions(composed), _hangul())
    return tuple(steps.replace(old, new) for old, new in rules)


def _mark_swaps() -> Iterator[tuple[str, str]]:
    rank = unicodedata.combining
    for _, block in groupby(filter(rank, map(chr, _POINTED_SCRIPTS)), lambda mark: ord(mark) >> 7):
        marks = list(block)
        yield from ((a + b, b + a) for a in marks for b in marks if rank(a) > rank(b))


def _compositions(characters: list[str]) -> Iterator[tuple[str, str]]:
    """Shortest first, so that a letter with two marks is built from the letter with one."""
    parts = {character: unicodedata.normalize("NFD", character) for character in characters}
    for character in sorted(characters, key=lambda character: len(parts[character])):
        whole = parts[character]
        for last in range(1, len(whole)):
            pair = unicodedata.normalize("NFC", whole[:last] + whole[last + 1 :]) + whole[last]
            if unicodedata.normalize("NFC", pair) == character:
                yield pair, character


def _hangul() -> Iterator[tuple[str, str]]:
    for code in _HANGUL[::_FINALS]:
        syllable = chr(code)
        yield unicodedata.normalize("NFD", syllable), syllable
        for final in range(1, _FINALS):
            yield syllable + chr(_BEFORE_FINALS + final), chr(code + final)
