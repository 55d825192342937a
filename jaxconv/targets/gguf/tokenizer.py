"""A tokenizer as GGUF metadata. llama.cpp has a few built in, and the file names one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.sources.gguf.splitting import RULES
from jaxconv.sources.gguf.tokenizer import STOP_TEXTS
from jaxconv.sources.tokenizer.model import (
    SPACE_SYMBOL,
    Metaspace,
    PieceKind,
    Prepend,
    Replace,
    Tokenizer,
    UnicodeForm,
)
from jaxconv.sources.tokenizer.probes import probe_prompts

_ROLES = {"bos_token": "bos", "unk_token": "unknown", "pad_token": "padding"}
_STOP_ROLES = ("eos", "eot", "eom")
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
# llama.cpp drops the spaces after special tokens if the model's name has this. It then needs those.
_STRIPPING_NAME, _STRIPPING_NEEDS = r"(?i)(phi-?)3", {"</s>", "<unk>", "<s>", "<|endoftext|>"}


@dataclass(frozen=True)
class Vocabulary:
    metadata: dict[str, Any]
    notes: list[str]


def encode_tokenizer(tokenizer: Tokenizer, rows: int, name: str) -> Vocabulary:
    """`rows` is the embedding's row count, and `name` the model's."""
    notes, template = tokenizer.suffix_notes("llama.cpp"), tokenizer.chat_template
    tokens, kinds = _tokens(tokenizer, rows)
    own = _byte_level(tokenizer, notes) if tokenizer.byte_level else _pieces(tokenizer, rows, notes)
    prefix = tokenizer.prefix_ids
    if len(prefix) > 1:
        # Only a template can give several, by their text, which must then be no ordinary word.
        for index in prefix:
            tokens[index] = re.sub(r"^\w+$", r"<\g<0>>", tokens[index])
            kinds[index] = PieceKind.CONTROL
        spelled = "".join(tokens[index] for index in prefix)
        template = template and template.replace(tokenizer.prefix_text, spelled)
        notes.append(f"llama.cpp cannot put {spelled} before raw text; only the chat template can")
        prefix = ()
    elif not all(prompt.startswith(tokenizer.prefix_text) for prompt in _prompts(tokenizer)):
        notes.append(f"to keep chat prompts exact, raw text is encoded without {tokens[prefix[0]]}")
        prefix = ()

    ids = {
        role: tokenizer.find(tokenizer.named_tokens.get(key, "")) for key, role in _ROLES.items()
    }
    ids |= _stops(tokenizer, tokens, notes) | ({"bos": prefix[0]} if prefix else {})
    own |= {f"{role}_token_id": index for role, index in ids.items()}
    own |= {"add_bos_token": bool(prefix), "add_eos_token": False}
    own |= {"tokens": _distinct(tokens, kinds), "token_type": kinds}
    if any(token.rstrip for token in tokenizer.added) and _STRIPPING_NEEDS.issubset(tokens):
        name = name if re.search(_STRIPPING_NAME, name) else f"{name} (Phi-3 tokens)"
    else:
        name = re.sub(_STRIPPING_NAME, r"\1 3", name)
    metadata = {f"tokenizer.ggml.{key}": value for key, value in own.items()}
    return Vocabulary(
        {"general.name": name, **metadata, "tokenizer.chat_template": template}, notes
    )


def _tokens(tokenizer: Tokenizer, rows: int) -> tuple[list[str], NDArray[np.int32]]:
    tokens = [*tokenizer.tokens, *[""] * (rows - tokenizer.size)]
    kinds = np.full(rows, PieceKind.NORMAL, np.int32)
    kinds[: len(tokenizer.kinds)] = tokenizer.kinds
    if tokenizer.byte_fallback:
        kinds[[n for n, token in enumerate(tokens) if _BYTE.fullmatch(token)]] = PieceKind.BYTE
    for token in tokenizer.added:
        tokens[token.id] = token.text
        kinds[token.id] = PieceKind.CONTROL if token.special else PieceKind.USER_DEFINED
    if not tokenizer.byte_level:
        # llama.cpp looks for these before it turns spaces into symbols.
        for index in np.flatnonzero(kinds == PieceKind.USER_DEFINED):
            if not tokens[index].strip(SPACE_SYMBOL):
                tokens[index] = " " * len(tokens[index])
        if tokenizer.unknown_id is not None:
            kinds[tokenizer.unknown_id] = PieceKind.UNKNOWN
    return tokens, kinds


def _distinct(tokens: list[str], kinds: NDArray[np.int32]) -> list[str]:
    """llama.cpp aborts on a repeated text. The last holder keeps it, as an added token must."""
    holders = dict(zip(tokens, range(len(tokens)), strict=True))
    for index, token in enumerate(tokens) if len(holders) < len(tokens) or "" in holders else ():
        if not token or holders[token] != index:
            tokens[index], kinds[index] = f"[PAD{index}]", PieceKind.UNUSED
    return tokens


def _byte_level(tokenizer: Tokenizer, notes: list[str]) -> dict[str, Any]:
    rules = [name for name, rule in RULES.items() if rule.steps == tokenizer.pre_tokenizers]
    if not rules:
        raise _unsupported("its way of splitting text into words is none that jaxconv knows there")
    if set(tokenizer.normalizers) - {UnicodeForm("NFC")}:
        raise _unsupported("it rewrites text before splitting it")
    exact = [name for name in rules if RULES[name].ignore_merges == tokenizer.ignore_merges]
    if not exact:
        notes.append("llama.cpp may split a word that is a token which no merge leads to")
    tokens, pairs = tokenizer.tokens, tokenizer.merges[:, :2].T.tolist()
    return {
        "model": "gpt2",
        "pre": (exact or rules)[0],
        "merges": [f"{tokens[left]} {tokens[right]}" for left, right in zip(*pairs, strict=True)],
        "normalizer.nfc": bool(tokenizer.normalizers) or None,
    }


def _pieces(tokenizer: Tokenizer, rows: int, notes: list[str]) -> dict[str, Any]:
    if tokenizer.algorithm != "bpe" or not tokenizer.byte_fallback:
        raise _unsupported("it is neither byte-level BPE nor BPE that falls back on bytes")
    prefixed = first_only = False
    for step in (*tokenizer.normalizers, *tokenizer.pre_tokenizers):
        if isinstance(step, Prepend) and step.text == SPACE_SYMBOL:
            prefixed, first_only = True, step.first_only
        elif isinstance(step, Metaspace):
            prefixed, first_only = step.prepend != "never", step.prepend == "first"
        elif step != Replace(" ", SPACE_SYMBOL):
            raise _unsupported("it rewrites or splits text in a way of its own")
    # llama.cpp puts the space after every special token too, or else nowhere.
    starts = tuple(token.text for token in tokenizer.added)
    if first_only and (prompts := list(_prompts(tokenizer))):
        prefixed = not all(prompt.startswith(starts) for prompt in prompts)
    if first_only and prefixed:
        notes.append("llama.cpp puts a space after each special token, which the source does not")
    elif first_only:
        notes.append("to keep chat prompts exact, raw text is encoded without a leading space")
    if prefixed and (pieces := tokenizer.user_defined):
        notes.append(f"llama.cpp puts a space after pieces such as {pieces[0].text!r}")

    scores = np.full(rows, -1e9, np.float32)
    if tokenizer.scores:
        scores[: len(tokenizer.scores)] = tokenizer.scores
    else:
        np.maximum.at(scores, tokenizer.merges[:, 2], -tokenizer.merges[:, 3])
    return {"model": "llama", "pre": "default", "scores": scores, "add_space_prefix": prefixed}


def _stops(tokenizer: Tokenizer, tokens: list[str], notes: list[str]) -> dict[str, int | None]:
    """The first is also what a template means by `eos_token`."""
    stops = tokenizer.stops_within(len(tokens))
    first = tokenizer.find(tokenizer.eos or "")
    if first is None and not stops:
        raise _unsupported("it names no stop token, and llama.cpp would then stop at a word")
    rest = sorted((n for n in stops if n != first), key=lambda n: tokens[n] in STOP_TEXTS)
    chosen = (
        [first, *rest] if first is not None else [stops[0], *(n for n in rest if n != stops[0])]
    )
    if lost := [tokens[n] for n in chosen[len(_STOP_ROLES) :] if tokens[n] not in STOP_TEXTS]:
        notes.append(f"a GGUF file has no room for the further stop tokens {', '.join(lost)}")
    return dict(zip(_STOP_ROLES, chosen, strict=False))


def _prompts(tokenizer: Tokenizer) -> Iterator[str]:
    """None where no choice hangs on the template, so that compiling it can be spared."""
    if tokenizer.prefix_ids or not tokenizer.byte_level:
        yield from (prompt for _, prompt in probe_prompts(tokenizer))


def _unsupported(reason: str) -> JaxconvError:
    return JaxconvError(f"llama.cpp cannot be given this tokenizer: {reason}")
