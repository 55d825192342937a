"""A scheme in one word: `4,gptq`, `bits=3,block=32,sym`, `q4_k_m` or `recipe.toml`."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError, unknown_key
from jaxconv.recipe import GGUF_TYPES, METHODS, OPTIONS, SWITCHES, Recipe
from jaxconv.targets.target import Target, find_target

Spec = str | int | Mapping[str, Any]

DEFAULT_SPECS = ("3", "4", "4,block=32", "5", "6", "8", "4,search", "4,gptq")


@dataclass(frozen=True)
class Candidate:
    label: str
    options: Mapping[str, Any]
    """For `convert`."""
    target: Target
    recipe: Recipe

    def for_text(self) -> "Candidate":
        options = {**self.options, "text_only": True}
        return replace(self, options=options, recipe=_load(options))

    def command(self, source: str | Path) -> str:
        place = f"./{source}" if str(source).startswith("-") else str(source)
        words = ["jaxconv", "convert", place, "-o", "OUT"]
        for name, value in self.options.items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                words += [f"--{flag}"] if value else [f"--no-{flag}"]
            else:
                words += [f"--{flag}", str(value)]
        return shlex.join(words)


def parse_spec(spec: Spec, calib: str | Path | None) -> Candidate:
    """`calib` is for a scheme that needs text and names none."""
    if isinstance(spec, Mapping):
        pairs, label = list(spec.items()), ",".join(f"{key}={value}" for key, value in spec.items())
    else:
        pairs, label = list(map(_option, str(spec).split(","))), str(spec)
    options = {key.replace("-", "_"): value for key, value in pairs if value is not None}
    try:
        if len({key.replace("-", "_") for key, _ in pairs}) < len(pairs):
            raise JaxconvError("it gives an option twice; repeat --scheme for several schemes")
        for word in (key for key, value in pairs if value is True):
            if word.replace("-", "_") not in OPTIONS:
                raise JaxconvError(unknown_key(word, (*METHODS, *GGUF_TYPES, *SWITCHES)))
        recipe = _load(options)
        if calib is not None and recipe.needs_text and not recipe.calib:
            options["calib"] = str(calib)
        if recipe.type:
            options = {"to": "gguf"} | options
        target = find_target(options.get("to", "mnn"))
        target.refuse_other_options(recipe)
        if target.lacks_sm(recipe):
            options["sm"] = 80  # a layout changes neither size nor loss
        return Candidate(label, options, target, _load(options))
    except JaxconvError as error:
        raise JaxconvError(f"scheme {label!r}: {str(error).removeprefix('options: ')}") from None


def _load(options: Mapping[str, Any]) -> Recipe:
    own = {key: value for key, value in options.items() if key != "to"}
    file = own.pop("recipe", None)
    if not isinstance(file, str | Path | None):
        raise JaxconvError("`recipe` must be the name of a file")
    return Recipe.load(file, own)


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if equals:
        with suppress(ValueError):
            return key, json.loads(value) if key not in ("calib", "recipe") else value
        return key, value
    if key.isdecimal():
        return "bits", int(key)
    if key.endswith(".toml"):
        return "recipe", key
    if key.lower() in GGUF_TYPES:
        return "type", key
    return ("method", key) if key in METHODS else (key, True)
