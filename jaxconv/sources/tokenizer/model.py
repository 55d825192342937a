"""What a tokenizer is, whichever files it came from and whichever format it goes to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError

_IMAGE_TOKENS = {"<|image|>", "<image_soft_token>"}
SPACE_SYMBOL = "▁"


@dataclass(frozen=True)
class Replace:
    old: str
    new: str


@dataclass(frozen=True)
class Prepend:
    """Goes before each stretch of text between added tokens, or only at the very start."""

    text: str
    first_only: bool = False


@dataclass(frozen=True)
class UnicodeForm:
    form: Literal["NFC", "NFKC"]


@dataclass(frozen=True)
class SqueezeSpaces:
    """Drops spaces at both ends and shortens each run of them to one."""


@dataclass(frozen=True)
class Split:
    """Cuts around each match of a regex. What lies between the matches is kept too."""

    pattern: str
    keep: Literal["all", "matches", "rest"] = "all"


@dataclass(frozen=True)
class ByteLevel:
    """Spells each word in the byte alphabet, after GPT-2's split if `use_regex`."""

    use_regex: bool
    add_prefix_space: bool = False


@dataclass(frozen=True)
class Metaspace:
    """Turns spaces into `▁`, and puts one before text that does not start with it."""

    prepend: Literal["always", "first", "never"]


Normalizer = Replace | Prepend | UnicodeForm | SqueezeSpaces
PreTokenizer = Split | ByteLevel | Metaspace


@dataclass(frozen=True)
class AddedToken:
    """Text that is cut out as one id before the rest is split into words."""

    id: int
    text: str
    special: bool = True
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False  # looked for after normalization, and normalized itself


class PieceKind(IntEnum):
    """SentencePiece's numbering, which GGUF shares."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4  # cut out whole, after normalization
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True, eq=False)
class Tokenizer:
    # By id, added tokens included; "" where an id is unassigned. A byte-level vocabulary is
    # spelled in the byte alphabet throughout.
    tokens: tuple[str, ...]
    # Rows of (left id, right id, merged id, rank), by rank. The lowest rank merges first, and
    # of equal ranks the leftmost pair.
    merges: NDArray[np.int64]
    algorithm: Literal["bpe", "unigram"] = "bpe"
    ignore_merges: bool = False  # a word that is a token is never split
    byte_fallback: bool = False
    unknown_id: int | None = None
    scores: tuple[float, ...] = ()  # of a SentencePiece model's own pieces, by id
    kinds: tuple[PieceKind, ...] = ()  # likewise
    printed: Mapping[int, str] = field(default_factory=dict)  # tokens that stand for other text
    added: tuple[AddedToken, ...] = ()
    normalizers: tuple[Normalizer, ...] = ()
    pre_tokenizers: tuple[PreTokenizer, ...] = ()
    prefix_ids: tuple[int, ...] = ()
    suffix_ids: tuple[int, ...] = ()
    stop_ids: tuple[int, ...] = ()
    chat_template: str | None = None
    named_tokens: Mapping[str, str] = field(default_factory=dict)  # "bos_token": "<s>", ...
    notes: tuple[str, ...] = ()  # safe choices made in reading

    @property
    def size(self) -> int:
        return len(self.tokens)

    @property
    def byte_level(self) -> bool:
        return any(isinstance(step, ByteLevel) for step in self.pre_tokenizers)

    @property
    def bos(self) -> str | None:
        return self.named_tokens.get("bos_token")

    @property
    def eos(self) -> str | None:
        return self.named_tokens.get("eos_token")

    @property
    def prefix_text(self) -> str:
        """How a chat template spells `prefix_ids`."""
        texts = {token.id: token.text for token in self.added}
        return "".join(texts.get(index, self.tokens[index]) for index in self.prefix_ids)

    @property
    def prefix_binds_text(self) -> bool:
        """Whether `prefix_text`, when spelled out, changes how the text after it is encoded."""
        prepends = any(isinstance(step, Prepend) for step in self.normalizers)
        tokens = (token for token in self.added if token.id in self.prefix_ids)
        return any(token.rstrip or (token.normalized and prepends) for token in tokens)

    @property
    def user_defined(self) -> list[AddedToken]:
        """SentencePiece's own pieces that are cut out whole, from the normalized text."""
        added = {token.id for token in self.added}
        return [
            AddedToken(index, self.tokens[index])
            for index, kind in enumerate(self.kinds)
            if kind is PieceKind.USER_DEFINED and index not in added
        ]

    def stops_within(self, rows: int) -> list[int]:
        """Configs name ids that the model can never give."""
        return [index for index in self.stop_ids if index < rows]

    def suffix_notes(self, runtime: str) -> list[str]:
        suffix = "".join(self.tokens[index] for index in self.suffix_ids)
        note = f"{runtime} does not append {suffix} to raw text; only a chat template can"
        return [note] if suffix else []

    def without_image_tokens(self, rows: int) -> "Tokenizer":
        """Llama 3.2 and Gemma 3 number these past the last row that a text model has."""
        if not self.tokens[rows:] or not set(self.tokens[rows:]) <= _IMAGE_TOKENS:
            return self
        added = tuple(token for token in self.added if token.id < rows)
        return replace(self, tokens=self.tokens[:rows], added=added)

    def check_fits(self, rows: int) -> None:
        if self.size > rows:
            raise JaxconvError(
                f"the tokenizer has ids up to {self.size - 1}, but the embedding has only "
                f"{rows} rows; resize the embedding or use the model's own tokenizer"
            )

    def find(self, text: str) -> int | None:
        """The id of the added token, or else of the vocabulary entry, with this text."""
        for token in self.added:
            if token.text == text:
                return token.id
        return self.tokens.index(text) if text and text in self.tokens else None
