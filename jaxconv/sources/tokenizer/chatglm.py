"""What ChatGLM's tokenizer code adds to its SentencePiece models."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.sources.tokenizer.added_tokens import with_added
from jaxconv.sources.tokenizer.malformed import token_id
from jaxconv.sources.tokenizer.model import AddedToken, PieceKind, Replace, Tokenizer
from jaxconv.sources.tokenizer.sentencepiece_file import read_pieces
from jaxconv.sources.tokenizer.settings import Settings

_COMMANDS = ("[MASK]", "[gMASK]", "[sMASK]", "sop", "eop")
_ROLES = ("<|system|>", "<|user|>", "<|assistant|>", "<|observation|>")

# ChatGLM-6B rewrites whitespace as these pieces, in this order, before encoding.
WHITESPACE_PIECES = {
    "\n": "<n>",
    "\t": "<|tab|>",
    **{" " * length: f"<|blank_{length}|>" for length in range(80, 1, -1)},
}


def read_chatglm2(path: Path, settings: Settings) -> Tokenizer:
    """ChatGLM2 and 3: commands follow the last piece, and in ChatGLM3 so do the roles."""
    pieces = read_pieces(path, settings)
    roles = _ROLES if "<|assistant|>" in (settings.chat_template or "") else ()
    appended = _COMMANDS + roles
    ids = {text: index for index, text in enumerate(appended, pieces.size)}
    tokenizer = replace(
        pieces,
        tokens=pieces.tokens + appended,
        scores=pieces.scores + (0.0,) * len(appended),
        kinds=pieces.kinds + (PieceKind.CONTROL,) * len(appended),
        prefix_ids=(ids["[gMASK]"], ids["sop"]),
    )
    # Some revisions list the commands as added tokens, which cuts "sop" out of "philosophy".
    listed = [token for token in settings.added if token.text not in _COMMANDS]
    return with_added(tokenizer, [*(AddedToken(ids[role], role) for role in roles), *listed])


def image_token_count(settings: Settings) -> int:
    return token_id(settings.options.get("num_image_tokens", 20000))


def read_chatglm(path: Path, settings: Settings) -> Tokenizer:
    """ChatGLM-6B: text ids follow the image ids, and a prompt ends with [gMASK] and <sop>."""
    for name in ("do_lower_case", "remove_space"):
        if settings.option(name, False):
            raise JaxconvError(f"{path.parent}: the tokenizer option {name} is not supported")
    pieces = read_pieces(path, settings)
    offset = image_token_count(settings)
    ids = {token: index for index, token in enumerate(pieces.tokens, offset)}
    rewrites = tuple(Replace(text, piece) for text, piece in WHITESPACE_PIECES.items())
    return replace(
        pieces,
        tokens=tuple(f"<image_{index}>" for index in range(offset)) + pieces.tokens,
        merges=pieces.merges + np.array([offset, offset, offset, 0]),
        unknown_id=ids[pieces.named_tokens["unk_token"]],
        scores=(0.0,) * offset + pieces.scores,
        kinds=(PieceKind.CONTROL,) * offset + pieces.kinds,
        printed={ids[piece]: text for text, piece in WHITESPACE_PIECES.items()},
        normalizers=rewrites + pieces.normalizers,
        suffix_ids=(ids["[gMASK]"], ids["<sop>"]),
        named_tokens={"bos_token": "<sop>", "eos_token": "<eop>", "mask_token": "[MASK]"},
    )
