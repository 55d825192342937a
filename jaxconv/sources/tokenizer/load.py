"""Choosing a folder's vocabulary file and completing it from the files beside it."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families.chat_formats import ChatFormat
from jaxconv.sources.tokenizer.added_tokens import with_special
from jaxconv.sources.tokenizer.chatglm import read_chatglm, read_chatglm2
from jaxconv.sources.tokenizer.json_file import read_tokenizer_json
from jaxconv.sources.tokenizer.malformed import reading
from jaxconv.sources.tokenizer.model import Tokenizer
from jaxconv.sources.tokenizer.sentencepiece_file import read_sentencepiece
from jaxconv.sources.tokenizer.settings import SETTINGS_FILES, Settings, read_tokenizer_settings
from jaxconv.sources.tokenizer.stop_tokens import GENERATION_FILE, find_stop_ids
from jaxconv.sources.tokenizer.tiktoken_file import read_qwen_tiktoken
from jaxconv.sources.tokenizer.vocab_merges import read_vocab_merges


def _read_model_file(path: Path, settings: Settings) -> Tokenizer:
    is_chatglm = settings.tokenizer_class == "ChatGLMTokenizer"
    return (read_chatglm2 if is_chatglm else read_sentencepiece)(path, settings)


# In order of preference.
_READERS: dict[str, Callable[[Path, Settings], Tokenizer]] = {
    "tokenizer.json": read_tokenizer_json,
    "tokenizer.model": _read_model_file,
    "ice_text.model": read_chatglm,
    "qwen.tiktoken": read_qwen_tiktoken,
    "vocab.json": read_vocab_merges,
}

FILE_PATTERNS = (*_READERS, "merges.txt", *SETTINGS_FILES, GENERATION_FILE)


def find_vocabulary(folder: Path) -> Path:
    for name in _READERS:
        if (folder / name).exists():
            return folder / name
    raise JaxconvError(f"{folder} has no tokenizer: none of {', '.join(_READERS)}")


def load_tokenizer(
    folder: Path,
    config: Mapping[str, Any],
    *,
    chat: ChatFormat | None = None,
    generation: Mapping[str, Any] | None = None,
) -> Tokenizer:
    """`config` is the parsed config.json. `chat` applies only if the files have no template.

    `generation` is the model's generation config, for a tokenizer from another folder.
    """
    path = find_vocabulary(folder)
    settings = read_tokenizer_settings(folder, config)
    if settings.chat_template is not None:
        chat = None
    elif chat is not None:
        settings = replace(settings, chat_template=chat.template)
    with _collector_paused(), reading(path):
        tokenizer = _READERS[path.name](path, settings)
    named = {**tokenizer.named_tokens, **settings.named_tokens}
    tokenizer = replace(tokenizer, named_tokens=named, chat_template=settings.chat_template)
    tokenizer = with_special(tokenizer, [*named.values(), *settings.special_texts])
    if chat is not None:
        tokenizer = with_chat_tokens(tokenizer, chat)
    stop_ids = find_stop_ids(
        folder, config, tokenizer, chat.stop_tokens if chat else (), generation
    )
    return replace(tokenizer, stop_ids=stop_ids)


def with_chat_tokens(tokenizer: Tokenizer, chat: ChatFormat) -> Tokenizer:
    for text in chat.markers + chat.stop_tokens:
        if tokenizer.find(text) is None:
            note = f"no chat template: the family's format needs {text}, which the vocabulary lacks"
            return replace(tokenizer, chat_template=None, notes=(*tokenizer.notes, note))
    return with_special(tokenizer, chat.markers)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsing makes a list for each merge and no cycles; collecting would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
