"""The parts that both of MNN's tokenizer formats share: header, stop tokens and template."""

from dataclasses import dataclass
from typing import Any

from jaxconv.sources.tokenizer.model import Tokenizer
from jaxconv.targets.mnn.tokenizer.mtok import encode_mtok
from jaxconv.targets.mnn.tokenizer.pipeline import marks_text_start
from jaxconv.targets.mnn.tokenizer.text_format import encode_text_format

_MAGIC = 430


@dataclass(frozen=True)
class TokenizerFile:
    name: str
    data: bytes
    llm_config: dict[str, Any]  # entries for llm_config.json
    notes: tuple[str, ...]


def encode_tokenizer(
    tokenizer: Tokenizer, rows: int, *, legacy: bool = False, in_pieces: bool = False
) -> TokenizerFile:
    """`rows` is the embedding's row count. `legacy` writes the format of MNN before 3.5.

    The runtime encodes a prompt `in_pieces` if it has pictures, and gives each piece the prefix.
    """
    notes: list[str] = []
    prefix_ids = tokenizer.prefix_ids
    llm_config: dict[str, Any] = {}
    drops_prefix_text = False
    if tokenizer.chat_template is not None:
        from jaxconv.targets.mnn.tokenizer.template import RuntimeTemplate

        template = RuntimeTemplate(tokenizer.chat_template, tokenizer.named_tokens)
        # The runtime puts the prefix ids before every text, a rendered prompt too. So either the
        # prompt loses its own copy, or, if it has none to spare, there can be no prefix.
        prefix = tokenizer.prefix_text
        if (
            tokenizer.prefix_binds_text
            or (in_pieces and prefix)
            or not template.starts_with(prefix)
        ):
            notes.append(f"to keep chat prompts exact, raw text is encoded without {prefix}")
            prefix_ids, prefix = (), ""
        elif prefix and not legacy and marks_text_start(tokenizer):
            # Removing it from the prompt would make what follows it the start of the text.
            drops_prefix_text, prefix = True, ""
        llm_config["jinja"] = {
            "chat_template": template.translate(prefix, legacy, notes),
            "bos": tokenizer.bos or "",
            "eos": tokenizer.eos or "",
        }
    if in_pieces and prefix_ids:
        notes.append(f"MNN repeats {tokenizer.prefix_text} after each picture")
    notes += tokenizer.suffix_notes("MNN")
    stop_ids = tokenizer.stops_within(rows)
    if not stop_ids:
        notes.append("the model names no stop token, so generation runs to max_new_tokens")

    if legacy:
        name = "tokenizer.txt"
        kind, special_ids, body = encode_text_format(tokenizer, rows, notes)
    else:
        name = "tokenizer.mtok"
        kind, special_ids, body = encode_mtok(tokenizer, rows, drops_prefix_text, notes)
    groups = (special_ids, stop_ids, prefix_ids)
    lines = ((_MAGIC, kind), map(len, groups), (index for ids in groups for index in ids))
    header = "".join(" ".join(map(str, line)) + "\n" for line in lines)
    return TokenizerFile(name, header.encode() + body, llm_config, tuple(notes))
