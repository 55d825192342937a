"""The source's added tokens, normalizers and pre-tokenizers, built from those the runtime has.

The runtime cuts out added tokens first and then treats each stretch of text alike. That fails for
a prefix at the very start only, and for tokens that are looked for after normalization. Such
tokens stay in the text instead: the normalizer replaces each with NUL and a private character, a
pair that is split off as a word and is a second name of the token.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from jaxconv.errors import JaxconvError
from jaxconv.sources.tokenizer.model import (
    SPACE_SYMBOL,
    AddedToken,
    ByteLevel,
    Metaspace,
    Prepend,
    Replace,
    Split,
    SqueezeSpaces,
    Tokenizer,
    UnicodeForm,
)
from jaxconv.targets.mnn.tokenizer import steps
from jaxconv.targets.mnn.tokenizer.patterns import translate_pattern
from jaxconv.targets.mnn.tokenizer.table import NUL, PRIVATE, Table
from jaxconv.targets.mnn.tokenizer.unicode_forms import normalization_steps
from jaxconv.targets.mnn.tokenizer.whole_words import keep_whole_words

# Noncharacters, which Unicode sets aside for a program's internal use.
_START, _EDGE, _STRIP_LEFT, _STRIP_RIGHT = "\ufdd0\ufdd1\ufdd2\ufdd3"
_REPLACEMENT = "\ufffd"
_HALVINGS = 20  # enough to shorten a run of a million spaces to one


def marks_text_start(tokenizer: Tokenizer) -> bool:
    """Whether the start of the text is treated differently from text after an added token."""
    return Metaspace("first") in tokenizer.pre_tokenizers or any(
        isinstance(step, Prepend) and step.first_only for step in tokenizer.normalizers
    )


class Pipeline:
    """`drops_prefix_text` removes a leading copy of the ids that the runtime prepends anyway."""

    def __init__(self, tokenizer: Tokenizer, table: Table, drops_prefix_text: bool) -> None:
        self._tokenizer = tokenizer
        self._table = table
        self._marks: dict[int, str] = {}
        self._marks_start = marks_text_start(tokenizer)
        # Normalization that leaves a token's text alone makes no difference to finding it.
        rewrites = any(not isinstance(step, UnicodeForm) for step in tokenizer.normalizers)
        early = [token for token in tokenizer.added if not (token.normalized and rewrites)]
        late = [self._normalized(t) for t in tokenizer.added if t.normalized and rewrites]
        late += tokenizer.user_defined
        self._refuse_unbuildable(bool(late))

        self.added = [] if self._marks_start else early  # for the runtime to cut out
        self.normalizers: list[bytes] = []
        if self._marks_start or late:
            self.normalizers.append(steps.replace(NUL, _REPLACEMENT))
        if self._marks_start:
            self.normalizers.append(steps.prepend(_START))
            if drops_prefix_text:
                self.normalizers.append(steps.replace(_START + tokenizer.prefix_text, ""))
            self.normalizers += self._mark(early)
            self.normalizers.append(steps.replace(_START + NUL, NUL))
        self.normalizers += self._normalize()
        self.normalizers += self._mark(late)
        if Metaspace("first") in tokenizer.pre_tokenizers:
            self.normalizers += [
                steps.replace(_START + following, following)
                for following in (" ", SPACE_SYMBOL, NUL)
            ]
            self.normalizers.append(steps.replace(_START, " "))
        if Metaspace("always") in tokenizer.pre_tokenizers:
            # The runtime's Metaspace would put a second symbol before a leading one.
            self.normalizers.append(steps.replace(SPACE_SYMBOL, " "))
        self.pre_tokenizers = [*self._split_off_marks(), *self._pre_tokenize()]

    def _refuse_unbuildable(self, has_late_tokens: bool) -> None:
        tokenizer = self._tokenizer
        if not (self._marks_start or has_late_tokens):
            return
        # Marked tokens pass through the whole pipeline, which must leave them in one piece.
        harmless = (Metaspace("first"), Metaspace("never"), Split("▁[^▁]*"))
        blocking: list[object] = [s for s in tokenizer.pre_tokenizers if s not in harmless]
        if self._marks_start:
            per_stretch = (Prepend(SPACE_SYMBOL), SqueezeSpaces())
            blocking += [step for step in tokenizer.normalizers if step in per_stretch]
        if blocking:
            need = "prepend_scheme 'first'" if self._marks_start else "normalized added tokens"
            raise JaxconvError(f"MNN cannot combine the tokenizer's {need} with {blocking[0]}")

    def _normalized(self, token: AddedToken) -> AddedToken:
        text = token.text
        for step in self._tokenizer.normalizers:
            if isinstance(step, Prepend):
                text = step.text + text
            elif isinstance(step, Replace):
                text = text.replace(step.old, step.new)
        return replace(token, text=text)

    def _mark(self, tokens: Sequence[AddedToken]) -> Iterable[bytes]:
        if len(self._marks) + len(tokens) > len(PRIVATE):
            raise JaxconvError(f"MNN cannot hold this tokenizer's {len(tokens)} added tokens")
        for token in sorted(tokens, key=lambda token: (token.normalized, -len(token.text))):
            name = chr(PRIVATE[len(self._marks)])
            self._table.alias(NUL + name, token.id)
            self._table.merge_last(self._table.helper(NUL), self._table.helper(name))
            mark = _STRIP_LEFT * token.lstrip + NUL + name + _STRIP_RIGHT * token.rstrip
            self._marks[token.id] = mark
            # Half a mark in the text itself would reach the model as an id that has no row.
            yield steps.replace(name, _REPLACEMENT)
            yield steps.replace(token.text, mark)

    def _normalize(self) -> Iterator[bytes]:
        for step in self._tokenizer.normalizers:
            match step:
                case Replace(old, new):
                    yield steps.replace(old, new)
                case Prepend(text, first_only):
                    yield steps.replace(_START, text) if first_only else steps.prepend(text)
                case UnicodeForm(form):
                    yield from normalization_steps(form)
                case SqueezeSpaces():
                    # The runtime's Strip never strips on the right; `_split_off_marks` does.
                    yield from [steps.replace("  ", " ")] * _HALVINGS
                    yield steps.prepend(_EDGE)
                    yield steps.replace(_EDGE + " ", "")
                    yield steps.replace(_EDGE, "")

    def _split_off_marks(self) -> Iterator[bytes]:
        if SqueezeSpaces() in self._tokenizer.normalizers:
            yield steps.split(f"{SPACE_SYMBOL}+$", keep="rest")
        if any(len(mark) > 2 for mark in self._marks.values()):
            respelled = Replace(" ", SPACE_SYMBOL) in self._tokenizer.normalizers
            blank = rf"[\s{SPACE_SYMBOL * respelled}]*"
            yield steps.split(f"{blank}{_STRIP_LEFT}|{_STRIP_RIGHT}{blank}", keep="rest")
        if self._marks:
            yield steps.split(r"\x00[^\x00]")

    def _pre_tokenize(self) -> Iterator[bytes]:
        for step in self._tokenizer.pre_tokenizers:
            match step:
                case Split(pattern, keep):
                    yield steps.split(translate_pattern(pattern), keep)
                case Metaspace(prepend):
                    yield steps.metaspace(SPACE_SYMBOL, add_prefix=prepend == "always")
                case ByteLevel(use_regex, add_prefix_space):
                    if add_prefix_space:
                        yield steps.metaspace(" ", add_prefix=True)
                    yield steps.byte_level(use_regex)
        if self._tokenizer.ignore_merges:
            yield from keep_whole_words(self._tokenizer, self._table)
