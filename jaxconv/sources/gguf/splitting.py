"""The rules that `tokenizer.ggml.pre` names. A GGUF file does not hold them."""

from dataclasses import dataclass

from jaxconv.sources.tokenizer.model import ByteLevel, Normalizer, PreTokenizer, Split, UnicodeForm
from jaxconv.sources.tokenizer.tiktoken_file import QWEN_PATTERN


@dataclass(frozen=True)
class Rule:
    steps: tuple[PreTokenizer, ...]
    normalizers: tuple[Normalizer, ...] = ()
    ignore_merges: bool = False
    adds_bos: bool = False
    """For a file that does not say."""


def _then_bytes(pattern: str) -> tuple[PreTokenizer, ...]:
    return Split(pattern), ByteLevel(use_regex=False)


def _by_case(contraction: str, digits: str) -> tuple[PreTokenizer, ...]:
    """Words end where lower case turns to upper."""
    lead = r"[^\r\n\p{L}\p{N}]?"
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = f"{lead}{upper}*{lower}+{contraction}|{lead}{upper}+{lower}*{contraction}"
    return _then_bytes(
        words + f"|{digits}" + r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


_THREE_DIGITS = _then_bytes(QWEN_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|"))
_GROUPS = {
    ("gpt-2", "phi-2"): Rule((ByteLevel(use_regex=True),)),
    ("smollm", "starcoder", "refact"): Rule((Split(r"\p{N}"), ByteLevel(use_regex=True))),
    # Qwen's own tokenizer normalizes, though llama.cpp does not.
    ("qwen2", "deepseek-r1-qwen"): Rule(_then_bytes(QWEN_PATTERN), (UnicodeForm("NFC"),)),
    ("llama-bpe", "llama3", "llama-v3"): Rule(_THREE_DIGITS, ignore_merges=True, adds_bos=True),
    ("dbrx", "smaug-bpe"): Rule(_THREE_DIGITS),
    ("tekken",): Rule(_by_case("", r"\p{N}"), ignore_merges=True, adds_bos=True),
    ("gpt-4o",): Rule(_by_case("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")),
}
RULES = {name: rule for names, rule in _GROUPS.items() for name in names}
