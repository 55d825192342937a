"""Typed reads of config.json that remember which keys were honoured."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jaxconv.errors import JaxconvError

Choice = TypeVar("Choice")

MAX_SIZE = 2**24
MAX_LAYERS = 1024


class Config:
    """A key that is absent takes its default. A key that is null stays null, as in transformers."""

    def __init__(
        self,
        values: Mapping[str, Any],
        defaults: Mapping[str, Any] | None = None,
        scope: str = "",
        aliases: Mapping[str, str] | None = None,
        file: str = "config.json",
    ) -> None:
        """`aliases` gives the key that `values` has for one that is asked for."""
        self._values = values
        self._defaults = defaults or {}
        self._scope, self._file = scope, file
        self._aliases = aliases or {}
        self._read: set[str] = set()

    def get(self, key: str) -> Any:
        own = self._aliases.get(key, key)
        self._read |= {key, own}
        return self._values.get(own, self._defaults.get(key))

    def has(self, key: str) -> bool:
        return self.get(key) is not None

    def flag(self, key: str) -> bool:
        return bool(self._checked(key, False, "true or false", lambda v: v in (True, False)))

    def size(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        def valid(value: Any) -> bool:
            return _is_number(value) and value == int(value) and least <= value <= MAX_SIZE

        return int(self._checked(key, default, f"a whole number, {least} to {MAX_SIZE}", valid))

    def optional_size(self, key: str) -> int | None:
        return self.size(key) if self.has(key) else None

    def number(self, key: str, default: float | None = None) -> float:
        return float(self._checked(key, default, "a positive number", _is_positive))

    def optional_number(self, key: str) -> float | None:
        return self.number(key) if self.has(key) else None

    def numbers(self, key: str, count: int, *, zero: bool = False) -> list[float]:
        def valid(value: Any) -> bool:
            each = _is_number if zero else _is_positive
            return isinstance(value, list) and len(value) == count and all(map(each, value))

        wanted = f"a list of {count} {'positive ' * (not zero)}numbers"
        return list(self._checked(key, None, wanted, valid))

    def sequence(self, key: str) -> list[Any]:
        return list(self._checked(key, [], "a list", lambda value: isinstance(value, list)))

    def table(self, key: str) -> dict[str, Any]:
        return dict(self._checked(key, {}, "an object", lambda value: isinstance(value, dict)))

    def choice(self, key: str, choices: Mapping[str, Choice]) -> Choice:
        wanted = "one of " + ", ".join(choices)
        return choices[self._checked(key, None, wanted, lambda value: str(value) in choices)]

    def layers(self) -> range:
        key = "num_hidden_layers"
        if self.size(key) > MAX_LAYERS:
            raise self.error(key, f"is over the limit of {MAX_LAYERS} layers")
        return range(self.size(key))

    def unread(self) -> dict[str, Any]:
        return {key: value for key, value in self._values.items() if key not in self._read}

    def refuse_misspelt(self) -> None:
        """A key that is one slip from one that took its default. The model's maker meant that."""
        absent = sorted(self._read - self._values.keys() - self._aliases.keys())
        for key, value in self.unread().items():
            for meant in absent:
                if value not in (None, self._defaults.get(meant)) and _is_slip(key, meant):
                    raise self.error(key, f"is not known; did you mean `{meant}`?")

    def refuse_unread(self, *harmless: str) -> None:
        for key, value in self.unread().items():
            if key not in harmless and value is not None:
                raise self.error(key, "is not implemented")

    def error(self, key: str, problem: str) -> JaxconvError:
        value, key = self.get(key), self._aliases.get(key, key)
        shown = "" if value is None else f" = {value!r:.80}"
        return JaxconvError(f"{self._file}: `{self._scope}{key}`{shown} {problem}")

    def _checked(self, key: str, default: Any, wanted: str, valid: Callable[[Any], bool]) -> Any:
        value = self.get(key)
        if value is None:
            if default is None:
                raise self.error(key, "is missing")
            return default
        if not valid(value):
            raise self.error(key, f"must be {wanted}")
        return value


def _is_slip(typed: str, meant: str) -> bool:
    """Whether they are the same once at most one letter is dropped from each."""

    def shortened(word: str) -> set[str]:
        return {word[:place] + word[place + 1 :] for place in range(len(word) + 1)}

    typed = typed.strip().lower().replace("-", "_")
    return abs(len(typed) - len(meant)) < 2 and bool(shortened(typed) & shortened(meant))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e38 and not math.isnan(value)


def _is_positive(value: Any) -> bool:
    return _is_number(value) and value > 0
