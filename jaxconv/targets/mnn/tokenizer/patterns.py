"""A pre-tokenizer's regex, for whichever of the runtime's two engines matches it exactly.

The fast engine takes ASCII patterns. It knows only the major Unicode categories, never backtracks
into a group, and skips what it cannot parse. A pattern with a non-ASCII character goes to C++'s
std::wregex, which is complete but knows no category, so there they are spelled out as ranges.
"""

import re
import sys
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import chain, groupby

from jaxconv.errors import JaxconvError

_ESCAPE = r"\\p\{[LNMPS]\}|\\[sSrnt]|\\[^0-9A-Za-z]"
_CLASS = rf"\[\^?+(?:(?:{_ESCAPE})(?!-)|[^\\\[\]&])++\]"
_ITEM = rf"(?:{_ESCAPE}|{_CLASS}|[^\\\[\](){{}}|^$.*+?])(?:[+*?]|\{{\d+(?:,\d*)?\}})?"
_LAST_GROUP = rf"\(\?(?:i?:|!)(?:{_ITEM})++(?:\|(?:{_ITEM})++)*+\)"
_BRANCH = rf"(?:{_ITEM})*+(?:{_LAST_GROUP})?"
_FAST = rf"{_BRANCH}(?:\|{_BRANCH})*+"

_IN_CLASS = r"\\[pP]\{\w+\}|\\x[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\.|&&|."
_OUTSIDE = r"\(\?(?:i:|.)|\[\^?\]?|[*+?}]\+|\{,|" + _IN_CLASS
_SHORTHANDS = {"d": ("Nd",), "s": ("Z",), "w": ("L", "M", "Nd", "Pc")}
_CONTROL_SPACES = [(0x09, 0x0D), (0x85, 0x85)]
# Outside these there are only unassigned and private code points.
_ASSIGNED = (range(0x33480), range(0xE0000, 0xE01F0))
_SELECTS_WREGEX = "\uffff{0}"

_Ranges = list[tuple[int, int]]


def wide(pattern: str) -> str:
    """Makes the runtime give a pattern that is already ECMAScript to std::wregex."""
    return pattern + _SELECTS_WREGEX if pattern.isascii() else pattern


def escape(text: str) -> str:
    return "".join(c if c.isalnum() or not c.isascii() else f"\\x{ord(c):02x}" for c in text)


def translate_pattern(pattern: str) -> str:
    if pattern.isascii() and re.fullmatch(_FAST, pattern):
        return pattern
    try:
        translated = wide(_to_ecmascript(pattern))
        re.compile(translated)  # a syntax error would abort the runtime
    except (ValueError, re.error) as error:
        raise JaxconvError(
            f"MNN cannot run the pre-tokenizer's Split pattern {pattern!r}: {error}"
        ) from None
    return translated


def _to_ecmascript(pattern: str) -> str:
    lexers = {False: re.compile(_OUTSIDE, re.DOTALL), True: re.compile(_IN_CLASS, re.DOTALL)}
    parts: list[str] = []
    ignore_case = [False]  # one entry for each open group
    in_class = False
    position = 0
    while match := lexers[in_class].match(pattern, position):
        token, position = match.group(), match.end()
        if token[0] == "\\":
            token = _translate_escape(token, in_class)
        elif in_class:
            if token in ("[", "&&") or (ignore_case[-1] and token.isalpha()):
                raise ValueError(f"{token} inside this character class is not supported")
            in_class = token != "]"
        elif token in ("[", "[^"):
            in_class = True
        elif token in ("(", "(?:", "(?i:", "(?!", "(?="):
            ignore_case.append(ignore_case[-1] or token == "(?i:")
            token = "(?:" if token in ("(", "(?i:") else token
        elif token == ")" and len(ignore_case) > 1:
            ignore_case.pop()
        elif len(token) > 1 or token == "^":
            raise ValueError(f"{token} is not supported")
        elif token in ".$":
            token = r"[^\n]" if token == "." else r"(?![^\n])"
        elif ignore_case[-1] and token.lower() != token.upper():
            token = f"[{token.lower()}{token.upper()}]"
        parts.append(token)
    return "".join(parts)


def _translate_escape(token: str, in_class: bool) -> str:
    letter = token[1:2]
    if letter in ("p", "P") and len(token) > 2:
        ranges = _category_ranges((token[3:-1],))
    elif letter.lower() in _SHORTHANDS:
        ranges = _category_ranges(_SHORTHANDS[letter.lower()])
        ranges += _CONTROL_SPACES if letter.lower() == "s" else []
    elif letter in ("x", "u") and len(token) > 2:
        return escape(chr(int(token[2:], 16)))
    elif letter in ("r", "n", "t", "f", "v"):
        return token
    elif letter and not letter.isalnum():
        return escape(letter)
    else:
        raise ValueError(f"{token} is not supported")
    members = _spell(_complement(ranges) if letter.isupper() else ranges)
    return members if in_class else f"[{members}]"


def _category_ranges(names: tuple[str, ...]) -> _Ranges:
    ranges: _Ranges = []
    for category, first, last in _category_runs():
        if category.startswith(names) and category[0] != "C":
            joins = ranges and ranges[-1][1] + 1 == first
            ranges.append((ranges.pop()[0] if joins else first, last))
    if not ranges:
        raise ValueError(f"\\p{{{names[0]}}} is not supported")
    return ranges


@cache
def _category_runs() -> list[tuple[str, int, int]]:
    runs = groupby(map(chr, chain(*_ASSIGNED)), unicodedata.category)
    members = ((category, list(run)) for category, run in runs)
    return [(category, ord(run[0]), ord(run[-1])) for category, run in members]


def _complement(ranges: _Ranges) -> _Ranges:
    ranges = sorted(ranges)
    firsts = [0, *(last + 1 for _, last in ranges)]
    lasts = [*(first - 1 for first, _ in ranges), sys.maxunicode]
    return [(first, last) for first, last in zip(firsts, lasts, strict=True) if first <= last]


def _spell(ranges: Iterable[tuple[int, int]]) -> str:
    return "".join(
        escape(chr(first)) + (f"-{escape(chr(last))}" if last > first else "")
        for first, last in ranges
    )
