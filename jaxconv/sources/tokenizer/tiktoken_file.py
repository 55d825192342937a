"""qwen.tiktoken: ranked byte strings. The pattern and special tokens are in Qwen's code."""

from binascii import a2b_base64
from pathlib import Path

from jaxconv.files import read_bytes
from jaxconv.sources.tokenizer.added_tokens import with_added
from jaxconv.sources.tokenizer.byte_alphabet import spell
from jaxconv.sources.tokenizer.merges import merges_from_ranks
from jaxconv.sources.tokenizer.model import AddedToken, ByteLevel, Split, Tokenizer, UnicodeForm
from jaxconv.sources.tokenizer.settings import Settings

QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPECIAL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", *(f"<|extra_{n}|>" for n in range(205)))
_VISUAL = ("<ref>", "</ref>", "<box>", "</box>", "<quad>", "</quad>", "<img>", "</img>", "<imgpad>")


def read_ranked_bytes(path: Path) -> list[bytes]:
    fields = read_bytes(path).split()
    if not fields or list(map(int, fields[1::2])) != list(range(len(fields[::2]))):
        raise ValueError("each line must hold a token in base64 and its rank, counting from 0")
    return [a2b_base64(field, strict_mode=True) for field in fields[::2]]


def read_qwen_tiktoken(path: Path, settings: Settings) -> Tokenizer:
    tokens = tuple(map(spell, read_ranked_bytes(path)))
    ids = range(len(tokens))
    tokenizer = Tokenizer(
        tokens=tokens,
        merges=merges_from_ranks(dict(zip(tokens, ids, strict=True)), ids),
        ignore_merges=True,
        normalizers=(UnicodeForm("NFC"),),
        pre_tokenizers=(Split(QWEN_PATTERN), ByteLevel(use_regex=False)),
        named_tokens={"eos_token": "<|endoftext|>"},
    )
    special = _SPECIAL + (_VISUAL if "visual" in settings.model_config else ())
    return with_added(tokenizer, [AddedToken(*entry) for entry in enumerate(special, len(tokens))])
