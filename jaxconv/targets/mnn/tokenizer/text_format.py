"""The body of tokenizer.txt, for MNN before 3.5. Its pipelines are fixed in the runtime."""

from base64 import b64encode

from jaxconv.errors import JaxconvError
from jaxconv.sources.tokenizer.byte_alphabet import ALPHABET
from jaxconv.sources.tokenizer.model import SPACE_SYMBOL, PieceKind, Prepend, Replace, Tokenizer
from jaxconv.targets.mnn.tokenizer.table import padded_tokens

_SENTENCEPIECE, _BYTE_LEVEL = 0, 3
_NEVER_IN_UTF8 = (0xC0, 0xC1, *range(0xF5, 0x100))


def encode_text_format(
    tokenizer: Tokenizer, rows: int, notes: list[str]
) -> tuple[int, list[int], bytes]:
    """The header's format number, the header's special ids, and the body."""
    if tokenizer.algorithm != "bpe" or tokenizer.printed:
        raise JaxconvError("tokenizer.txt cannot express this tokenizer; it needs MNN 3.5 or later")
    tokens = padded_tokens(tokenizer, rows)
    whole = {token.id: token.text for token in (*tokenizer.added, *tokenizer.user_defined)}
    if any(token.lstrip or token.rstrip for token in tokenizer.added):
        notes.append("tokenizer.txt keeps the whitespace that some added tokens should absorb")
    if tokenizer.byte_level:
        format_number, lines = _BYTE_LEVEL, _byte_level(tokenizer, tokens, notes)
    else:
        # The runtime finds these by their printed text, which differs if it has a space symbol.
        whole = {index: text for index, text in whole.items() if SPACE_SYMBOL not in text}
        format_number, lines = _SENTENCEPIECE, _sentencepiece(tokenizer, tokens, notes)
    special_ids = sorted(whole, key=lambda index: -len(whole[index]))
    return format_number, special_ids, "".join(f"{line}\n" for line in lines).encode()


def _byte_level(tokenizer: Tokenizer, tokens: list[str], notes: list[str]) -> list[str]:
    notes.append(
        "tokenizer.txt does not normalize, and splits words by one fixed ASCII rule: non-ASCII "
        "text, numbers and words after punctuation can get other ids than the source gives"
    )
    known = set(tokens)
    missing = [b for b in range(1, 256) if ALPHABET[b] not in known and b not in _NEVER_IN_UTF8]
    if missing:
        listed = " ".join(f"{byte:02x}" for byte in missing)
        notes.append(f"the vocabulary lacks the bytes {listed}; MNN aborts on text that has one")
    merges = [f"{tokens[a]} {tokens[b]}" for a, b in tokenizer.merges[:, :2].tolist()]
    if any("\n" in token for token in tokens):
        raise JaxconvError("tokenizer.txt cannot hold a byte-level token with a line break in it")
    return [f"{len(tokens)} {len(merges)}", *tokens, *merges]


def _sentencepiece(tokenizer: Tokenizer, tokens: list[str], notes: list[str]) -> list[str]:
    notes.append(
        f"with tokenizer.txt, MNN prints a token of several spaces as one space and {SPACE_SYMBOL}"
    )
    fixed = (Prepend(SPACE_SYMBOL), Replace(" ", SPACE_SYMBOL))
    if tokenizer.normalizers != fixed or tokenizer.pre_tokenizers:
        notes.append(
            "tokenizer.txt does not normalize, and puts a space before the text and after every "
            "added token, where the source does not"
        )
    # The runtime merges into whichever normal piece scores highest; a piece without a merge is
    # made a control piece, which is still found as a single character or byte.
    ranks: dict[str, int] = {}
    for merged, rank in tokenizer.merges[:, 2:].tolist():
        ranks.setdefault(tokens[merged], rank)
    lines = [str(len(tokens))]
    for index, token in enumerate(tokens):
        kind = PieceKind.NORMAL if token in ranks else PieceKind.CONTROL
        kind = PieceKind.UNKNOWN if index == tokenizer.unknown_id else kind
        lines.append(f"{b64encode(token.encode()).decode()} {-ranks.get(token, 0)} {kind.value}")
    return lines
