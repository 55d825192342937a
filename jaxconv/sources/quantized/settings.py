"""A quantizer's settings, wherever the folder keeps them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families.config import MAX_SIZE
from jaxconv.files import read_settings

CONFIG_KEY = "quantization_config"
QUANTIZATION_FILES = ("quantize_config.json", "quant_config.json")
_SYNONYMS = {
    "w_bit": "bits",
    "wbits": "bits",
    "q_group_size": "group_size",
    "checkpoint_format": "format",
    "method": "quant_method",
}
_MUST_AGREE = ("quant_method", "bits", "group_size", "sym", "format", "version", "dynamic")


@dataclass(frozen=True)
class Settings:
    origin: str
    values: Mapping[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def choice(self, key: str, choices: Collection[Any], default: Any = None) -> Any:
        value = _plain(self.get(key, default))
        if not any(type(value) is type(choice) and value == choice for choice in choices):
            problem = "is missing" if value is None else "is not supported"
            raise self.error(key, f"{problem}; it must be {' or '.join(map(str, choices))}")
        return value

    def group_size(self) -> int | None:
        """None for a whole row."""
        size = self.get("group_size", -1)
        if size != -1 and not _is_size(size):
            raise self.error("group_size", "must be a positive whole number or -1")
        return None if size == -1 else size

    def tile(self, key: str) -> tuple[int, int] | None:
        match self.get(key):
            case None:
                return None
            case [rows, columns] if _is_size(rows) and _is_size(columns):
                return rows, columns
        raise self.error(key, "must be two positive whole numbers")

    def table(self, key: str) -> "Settings":
        if not isinstance(values := self.get(key, {}), dict):
            raise self.error(key, "must be an object")
        return replace(self, values=values)

    def refuse(self, *keys: str) -> None:
        for key in keys:
            if self.get(key):
                raise self.error(key, "is not supported")

    def matches(self, pattern: str, module: str) -> bool:
        try:
            return re.match(pattern, module) is not None
        except (re.error, RecursionError, OverflowError) as error:
            raise JaxconvError(f"{self.origin}: {pattern!r} is no regex: {error}") from None

    def error(self, key: str, problem: str) -> JaxconvError:
        shown = "" if self.get(key) is None else f" = {self.get(key)!r:.80}"
        return JaxconvError(f"{self.origin}: `{key}`{shown} {problem}")


def find_settings(folder: Path, config: Mapping[str, Any]) -> Settings | None:
    """All places together, since each may hold keys that the others omit."""
    places = {n: read_settings(folder / n) for n in QUANTIZATION_FILES if (folder / n).exists()}
    beside = bool(places)
    if config.get(CONFIG_KEY):
        inside = Settings("config.json", config).table(CONFIG_KEY)
        places[f"config.json, {CONFIG_KEY}"] = dict(inside.values)
    if not places:
        return None
    merged: dict[str, Any] = {}
    settings = Settings(" and ".join(places), merged)
    for values in places.values():
        for spelling, value in values.items():
            key = _SYNONYMS.get(spelling, spelling)
            if value is None:
                continue
            if key in _MUST_AGREE and _plain(merged.get(key, value)) != _plain(value):
                raise settings.error(key, f"is also given as {value!r:.80}")
            merged[key] = value
    if beside:  # these files are older than the key
        merged.setdefault("quant_method", "awq" if "zero_point" in merged else "gptq")
    return settings


def _plain(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 < value <= MAX_SIZE
