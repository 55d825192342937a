"""Every token at which generation must stop."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.files import read_optional
from jaxconv.sources.tokenizer.model import Tokenizer

GENERATION_FILE = "generation_config.json"
_SUB_CONFIGS = ("text_config", "llm_config", "language_config", "thinker_config")
_ANSWER = "The last word"


def find_stop_ids(
    folder: Path,
    config: Mapping[str, Any],
    tokenizer: Tokenizer,
    stop_texts: Iterable[str],
    generation: Mapping[str, Any] | None = None,
) -> tuple[int, ...]:
    found = [
        *_eos_ids(folder / "config.json", config),
        *_eos_ids(folder / GENERATION_FILE, generation or read_optional(folder / GENERATION_FILE)),
        *map(tokenizer.find, (tokenizer.eos or "", *stop_texts)),
        _end_of_turn(tokenizer),
    ]
    return tuple(sorted({index for index in found if index is not None and index >= 0}))


def _eos_ids(path: Path, config: Mapping[str, Any]) -> Iterator[int]:
    value = config.get("eos_token_id")
    for index in value if isinstance(value, list) else [value]:
        if type(index) is int:
            yield index
        elif index is not None:
            raise JaxconvError(f"{path}: eos_token_id must be an id or a list of ids: {value!r}")
    for key in _SUB_CONFIGS:
        if isinstance(config.get(key), dict):
            yield from _eos_ids(path, config[key])


def _end_of_turn(tokenizer: Tokenizer) -> int | None:
    """The added token that the template writes directly after an assistant's text."""
    if tokenizer.chat_template is None:
        return None
    from jaxconv.sources.tokenizer.chat_template import TemplateFailure, render

    question = {"role": "user", "content": "Hello"}
    exchange = [question, {"role": "assistant", "content": _ANSWER}]
    # Some formats close no turn: the next role's token ends it.
    for messages in (exchange, [*exchange, question]):
        try:
            prompt = render(tokenizer.chat_template, messages, tokenizer.named_tokens, reply=False)
        except TemplateFailure:
            continue
        if after := prompt.partition(_ANSWER)[2].lstrip():
            matches = [token for token in tokenizer.added if after.startswith(token.text)]
            return max(matches, key=lambda token: len(token.text)).id if matches else None
    return None
