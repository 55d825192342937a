"""The small files beside a vocabulary: special tokens, options and the chat template."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.files import read_optional, read_text
from jaxconv.sources.tokenizer.malformed import expect, reading, token_id
from jaxconv.sources.tokenizer.model import AddedToken

CONFIG_FILE = "tokenizer_config.json"
SETTINGS_FILES = (
    CONFIG_FILE,
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
_TOKEN_NAMES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))


@dataclass(frozen=True)
class Settings:
    model_config: Mapping[str, Any]
    options: Mapping[str, Any]  # tokenizer_config.json
    tokenizer_class: str  # "" when the files name none
    named_tokens: Mapping[str, str]
    special_texts: tuple[str, ...]  # named or listed as special, without an id
    added: tuple[AddedToken, ...]
    chat_template: str | None

    def option(self, name: str, default: bool) -> bool:
        value = self.options.get(name)
        return default if value is None else bool(value)


def read_tokenizer_settings(folder: Path, model_config: Mapping[str, Any]) -> Settings:
    options = read_optional(folder / CONFIG_FILE)
    named: dict[str, str] = {}
    listed: list[str] = []
    sources = {CONFIG_FILE: options}
    # transformers reads the two older files only when this key has not replaced them.
    older = "added_tokens_decoder" not in options
    if older:
        sources["special_tokens_map.json"] = read_optional(folder / "special_tokens_map.json")
    for name, source in sources.items():
        with reading(folder / name):
            named |= {key: _text(source[key]) for key in _TOKEN_NAMES if source.get(key)}
            for key in ("additional_special_tokens", "extra_special_tokens"):
                entries = source.get(key) or []
                if isinstance(entries, dict):
                    named |= {role: _text(entry) for role, entry in entries.items()}
                else:
                    listed += map(_text, entries)
    special_texts = (*named.values(), *listed)
    with reading(folder / CONFIG_FILE):
        class_name = options.get("tokenizer_class") or model_config.get("tokenizer_class") or ""
        class_name = expect(class_name, str, "tokenizer_class").removesuffix("Fast")
        added = [
            parse_added_token(int(index), entry)
            for index, entry in options.get("added_tokens_decoder", {}).items()
        ]
    if older:
        with reading(folder / "added_tokens.json"):
            added = [
                AddedToken(token_id(index), expect(text, str, "a token"), text in special_texts)
                for text, index in read_optional(folder / "added_tokens.json").items()
            ]
    template = _chat_template(folder, options)
    return Settings(model_config, options, class_name, named, special_texts, tuple(added), template)


def parse_added_token(index: Any, entry: Mapping[str, Any]) -> AddedToken:
    text = _text(entry)
    special = bool(entry.get("special"))
    if entry.get("single_word") and not special:
        raise JaxconvError(f"the added token {text!r} sets single_word, which is not supported")
    lstrip, rstrip = bool(entry.get("lstrip")), bool(entry.get("rstrip"))
    return AddedToken(token_id(index), text, special, lstrip, rstrip, bool(entry.get("normalized")))


def _text(entry: Any) -> str:
    return expect(entry["content"] if isinstance(entry, dict) else entry, str, "a token")


def _chat_template(folder: Path, options: Mapping[str, Any]) -> str | None:
    if (folder / "chat_template.jinja").exists():
        return read_text(folder / "chat_template.jinja") or None
    path, template = folder / CONFIG_FILE, options.get("chat_template")
    if not template:
        path = folder / "chat_template.json"
        template = read_optional(path).get("chat_template")
    if not template:
        return None
    with reading(path):
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}
        if isinstance(template, dict):
            if "default" not in template:
                raise JaxconvError(f"{path} has several chat templates, but none named 'default'")
            template = template["default"]
        return expect(template, str, "chat_template")
