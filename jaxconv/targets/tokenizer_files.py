"""A tokenizer in transformers' files, for the runtimes that read those."""

from collections.abc import Callable
from functools import partial

from jaxconv.files import json_bytes, read_json, read_text
from jaxconv.sources.opened import CheckpointSource
from jaxconv.sources.tokenizer import Tokenizer

TOKENIZER_FILE, SETTINGS_FILE = "tokenizer.json", "tokenizer_config.json"


def tokenizer_documents(source: CheckpointSource) -> dict[str, Callable[[], bytes]]:
    return {
        TOKENIZER_FILE: partial(_vocabulary, source),
        SETTINGS_FILE: partial(_settings, source.tokenizer),
    }


def _vocabulary(source: CheckpointSource) -> bytes:
    """The source's own file, if it holds every added token. Others are named beside it."""
    if source.tokenizer_folder and (path := source.tokenizer_folder / TOKENIZER_FILE).exists():
        listed = {token["id"] for token in read_json(path).get("added_tokens") or ()}
        if listed.issuperset(token.id for token in source.tokenizer.added):
            return read_text(path).encode()
    from jaxconv.sources.tokenizer.encoding import as_json

    return as_json(source.tokenizer).encode()


def _settings(tokenizer: Tokenizer) -> bytes:
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **tokenizer.named_tokens,
        "chat_template": tokenizer.chat_template,
        "clean_up_tokenization_spaces": False,
    }
    return json_bytes({key: value for key, value in settings.items() if value is not None})
