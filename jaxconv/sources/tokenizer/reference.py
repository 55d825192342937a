"""The source's own library as a tokenizer, for checking a converted one against it.

Vocabulary, normalization, splitting and merging are all the library's. What no library knows,
because makers keep it in their Python code, comes from `load_tokenizer`: which tokens are added,
the ids before a text, and the template.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxconv.families.chat_formats import ChatFormat
from jaxconv.files import read_text
from jaxconv.sources.tokenizer.chat_template import Messages, TemplateFailure, render
from jaxconv.sources.tokenizer.chatglm import WHITESPACE_PIECES, image_token_count
from jaxconv.sources.tokenizer.load import find_vocabulary, load_tokenizer
from jaxconv.sources.tokenizer.malformed import reading
from jaxconv.sources.tokenizer.model import Tokenizer
from jaxconv.sources.tokenizer.probes import probe_prompts
from jaxconv.sources.tokenizer.sentencepiece_file import read_proto
from jaxconv.sources.tokenizer.settings import Settings, read_tokenizer_settings
from jaxconv.sources.tokenizer.tiktoken_file import QWEN_PATTERN, read_ranked_bytes
from jaxconv.sources.tokenizer.vocab_merges import as_document

_Encoder = Callable[[str], list[int]]


class Reference:
    def __init__(
        self,
        folder: Path,
        config: Mapping[str, Any],
        chat: ChatFormat | None = None,
        *,
        in_pieces: bool = False,
    ) -> None:
        """A runtime that encodes prompts `in_pieces` must leave any prefix to the template."""
        self._tokenizer = tokenizer = load_tokenizer(folder, config, chat=chat)
        path = find_vocabulary(folder)
        library = {".json": _tokenizers, ".model": _sentencepiece, ".tiktoken": _tiktoken}
        settings = read_tokenizer_settings(folder, config)
        with reading(path):
            self._encode = library[path.suffix](path, settings, tokenizer)
        # A runtime has one encoder for text and prompts, so the template decides about BOS.
        prefixed = all(
            prompt.startswith(tokenizer.prefix_text)
            and not (tokenizer.prefix_binds_text or in_pieces)
            for _, prompt in probe_prompts(tokenizer)
        )
        self.prefix_ids = list(tokenizer.prefix_ids) if prefixed else []
        self.prefix_text = tokenizer.prefix_text if prefixed else ""

    def encode(self, text: str) -> list[int]:
        """The ids of a text to be continued: with `prefix_ids`, and with nothing appended."""
        return self.prefix_ids + self._encode(text)

    def chat_prompt(self, messages: Messages) -> str | None:
        """None if there is no template, or if it rejects these messages.

        A runtime that adds `prefix_ids` itself may leave `prefix_text` out of its prompt.
        """
        if self._tokenizer.chat_template is None:
            return None
        try:
            return render(self._tokenizer.chat_template, messages, self._tokenizer.named_tokens)
        except TemplateFailure:
            return None

    def chat_ids(self, messages: Messages) -> list[int] | None:
        prompt = self.chat_prompt(messages)
        if prompt is None:
            return None
        if self._encode(self.prefix_text) == self.prefix_ids:
            return self._encode(prompt)
        return self.encode(prompt.removeprefix(self.prefix_text))  # no text encodes to the prefix


def _tokenizers(path: Path, settings: Settings, tokenizer: Tokenizer) -> _Encoder:
    import tokenizers

    from jaxconv.sources.tokenizer.encoding import add_tokens

    whole = path.name == "tokenizer.json"
    document = read_text(path) if whole else json.dumps(as_document(path, settings))
    try:
        library = tokenizers.Tokenizer.from_str(document)
    except Exception as error:  # the library raises nothing more specific
        raise ValueError(error) from None
    library.no_padding()
    library.no_truncation()
    known = library.get_added_tokens_decoder()
    ids = add_tokens(library, [token for token in tokenizer.added if token.id not in known])
    return lambda text: [ids.get(n, n) for n in library.encode(text, add_special_tokens=False).ids]


def _tiktoken(path: Path, settings: Settings, tokenizer: Tokenizer) -> _Encoder:
    import tiktoken

    library = tiktoken.Encoding(
        path.name,
        pat_str=QWEN_PATTERN,
        mergeable_ranks={token: rank for rank, token in enumerate(read_ranked_bytes(path))},
        special_tokens={token.text: token.id for token in tokenizer.added},
    )
    return lambda text: library.encode(unicodedata.normalize("NFC", text), allowed_special="all")


def _sentencepiece(path: Path, settings: Settings, tokenizer: Tokenizer) -> _Encoder:
    from sentencepiece import SentencePieceProcessor

    proto = read_proto(path)
    proto.normalizer_spec.add_dummy_prefix &= settings.option("add_prefix_space", True)
    at_start = SentencePieceProcessor(model_proto=proto.SerializeToString())
    proto.normalizer_spec.add_dummy_prefix &= settings.option("legacy", True)
    after_token = SentencePieceProcessor(model_proto=proto.SerializeToString())
    is_chatglm = path.name == "ice_text.model"
    offset = image_token_count(settings) if is_chatglm else 0
    added = sorted(tokenizer.added, key=lambda token: -len(token.text))
    ids = {token.text: token.id for token in added}
    choices = (r"\s*" * t.lstrip + re.escape(t.text) + r"\s*" * t.rstrip for t in added)
    cutter = re.compile(f"({'|'.join(choices) or '(?!)'})")

    def encode(text: str) -> list[int]:
        result = []
        for position, part in enumerate(cutter.split(text)):
            if position % 2:
                result.append(ids[part if part in ids else part.strip()])
                continue
            for whitespace, piece in WHITESPACE_PIECES.items() if is_chatglm else ():
                part = part.replace(whitespace, piece)
            result += [offset + n for n in (after_token if position else at_start).encode(part)]
        return result

    return encode
