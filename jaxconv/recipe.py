"""The user's choice of schemes: options, and per-tensor rules from a TOML file."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, fields, replace
from fnmatch import fnmatchcase
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError, unknown_key
from jaxconv.files import read_toml, user_path
from jaxconv.scheme import Scheme

DEFAULT_BITS = 4
DEFAULT_BLOCK = 64

_WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 16, 32)
_CHOICES = {
    "bits": _WIDTHS,
    "head_bits": _WIDTHS,
    "visual_bits": _WIDTHS,
    "embed_bits": (4, 8, 16),
    "scale_bits": (16, 32),
}
METHODS = ("rtn", "hqq", "search", "awq", "gptq")
GGUF_TYPES = (
    "f32",
    "f16",
    "bf16",
    "q8_0",
    "q6_k",
    "q5_k_m",
    "q5_1",
    "q5_0",
    "q4_k_m",
    "q4_1",
    "q4_0",
)
SWITCHES = ("sym", "separate_embed", "visual_sym", "text_only")
SCHEME_OPTIONS = (
    *("bits", "block", "sym", "scale_bits", "head_bits", "head_block"),
    *("embed_bits", "separate_embed", "method", "calib", "rule"),
)
ENCODER_OPTIONS = ("visual_bits", "visual_block", "visual_sym")


@dataclass(frozen=True)
class Settings:
    """A scheme in the user's words. None leaves the choice to whatever is more general."""

    bits: int | None = None
    block: int | None = None
    sym: bool | None = None
    scale_bits: int | None = None

    def over(self, general: "Settings") -> "Settings":
        return replace(general, **_given(asdict(self)))

    def scheme(self) -> Scheme:
        bits = self.bits or DEFAULT_BITS
        if bits > 8:
            return Scheme(bits)
        if bits == 1 and self.sym:
            raise JaxconvError("1-bit symmetric codes can hold no positive weight; drop `sym`")
        block = DEFAULT_BLOCK if self.block is None else self.block
        return Scheme(bits, block, bool(self.sym), self.scale_bits or 16)


@dataclass(frozen=True)
class Rule:
    match: str
    settings: Settings

    def matches(self, names: Collection[str]) -> bool:
        return any(fnmatchcase(name, self.match) for name in names)


@dataclass(frozen=True)
class Recipe:
    bits: int | None = None
    block: int | None = None
    sym: bool | None = None
    scale_bits: int | None = None
    head_bits: int | None = None
    head_block: int | None = None
    embed_bits: int | None = None
    separate_embed: bool | None = None
    runtime: str | None = None
    method: str | None = None
    calib: str | None = None
    target_bpw: float | None = None
    type: str | None = None
    sm: int | None = None
    tp: int | None = None
    visual_bits: int | None = None
    visual_block: int | None = None
    visual_sym: bool | None = None
    text_only: bool | None = None
    rules: tuple[Rule, ...] = ()

    @classmethod
    def load(
        cls, given: str | Path | Mapping[str, Any] | None, options: Mapping[str, Any]
    ) -> "Recipe":
        """A TOML file or its contents, if given, overridden by the options that are not None."""
        if isinstance(given, str | Path):
            recipe = cls.parse(read_toml(user_path(given)), str(given))
        else:
            recipe = cls.parse(given or {}, "recipe")
        recipe = replace(recipe, **check_options(_given(options), OPTIONS, "options"))
        if options.get("calib") and not recipe.needs_text:
            raise JaxconvError("`calib` is for the methods search, awq and gptq, or `target_bpw`")
        if recipe.type and recipe.bits:
            raise JaxconvError("`type` sets the widths; drop `bits`")
        if recipe.target_bpw and recipe.bits:
            raise JaxconvError("`target_bpw` chooses the widths; drop `bits`")
        return recipe

    @classmethod
    def parse(cls, document: Mapping[str, Any], where: str) -> "Recipe":
        options = dict(document)
        tables = options.pop("rule", [])
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise JaxconvError(f"{where}: write each rule under its own [[rule]] heading")
        rules = tuple(
            _parse_rule(table, f"{where}, rule {number}") for number, table in enumerate(tables, 1)
        )
        return cls(**check_options(options, (*OPTIONS, "rule"), where), rules=rules)

    def document(self) -> dict[str, Any]:
        """What `parse` reads back."""
        options = _given({name: getattr(self, name) for name in OPTIONS})
        rules = [{"match": rule.match, **_given(asdict(rule.settings))} for rule in self.rules]
        return options | ({"rule": rules} if rules else {})

    def toml(self) -> str:
        def lines(table: Mapping[str, Any]) -> str:
            return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in table.items())

        options = self.document()
        rules = [f"\n[[rule]]\n{lines(rule)}" for rule in options.pop("rule", [])]
        return lines(options) + "".join(rules)

    @property
    def calibrated(self) -> bool:
        return self.method in ("search", "awq", "gptq")

    @property
    def needs_text(self) -> bool:
        return self.calibrated or self.target_bpw is not None

    @property
    def notes(self) -> list[str]:
        unused = f"the recipe's `calib` is not used: {self.method or 'rtn'} needs no text"
        idle = [rule.match for rule in self.rules if rule.settings == Settings()]
        notes = [f'the rule with match = "{match}" sets nothing' for match in idle]
        return notes + [unused] * bool(self.calib and not self.needs_text)

    @property
    def legacy(self) -> bool:
        return self.runtime == "3.4"

    @property
    def general(self) -> Settings:
        return Settings(self.bits, self.block, self.sym, self.scale_bits)

    def specific(self, names: Collection[str], start: Settings) -> Settings:
        """`start` under every rule that matches one of a tensor's names; later rules win."""
        for rule in self.rules:
            if rule.matches(names):
                start = rule.settings.over(start)
        return start


OPTIONS = tuple(field.name for field in fields(Recipe) if field.name != "rules")


def check_options(options: Mapping[str, Any], known: Collection[str], where: str) -> dict[str, Any]:
    """The options under their Python names, once every name and value is known to be valid."""
    checked = {}
    for spelling, value in options.items():
        name = spelling.replace("-", "_")
        if name not in known:
            raise JaxconvError(f"{where}: {unknown_key(spelling, known)}")
        if isinstance(value, Real) and not isinstance(value, bool):  # NumPy's, from a sweep
            value = int(value) if isinstance(value, Integral) else float(value)
        if name in SWITCHES:
            valid, wanted = isinstance(value, bool), "true or false"
        elif name == "runtime":
            value = str(value)  # TOML takes an unquoted 3.4 for a number
            valid, wanted = value in ("3.6", "3.4"), "3.6 or 3.4"
        elif name == "method":
            valid, wanted = value in METHODS, "one of " + ", ".join(METHODS)
        elif name == "type":
            value = value.lower() if isinstance(value, str) else value
            valid, wanted = value in GGUF_TYPES, "one of " + ", ".join(GGUF_TYPES)
        elif name in ("sm", "tp"):
            valid, wanted = type(value) is int and value > 0, "a positive whole number"
        elif name == "calib":
            value = str(value) if isinstance(value, Path) else value
            valid, wanted = isinstance(value, str) and value != "", "the name of a file"
        elif name == "target_bpw":
            valid, wanted = type(value) in (int, float) and 1 < value <= 32, "over 1, up to 32"
        elif name in _CHOICES:
            valid = type(value) is int and value in _CHOICES[name]
            wanted = "one of " + ", ".join(map(str, _CHOICES[name]))
        else:
            valid, wanted = type(value) is int and value >= 0, "a whole number, or 0 for a row"
        if not valid:
            raise JaxconvError(f"{where}: `{spelling}` must be {wanted}, not {value!r}")
        checked[name] = value
    return checked


def _parse_rule(table: Mapping[str, Any], where: str) -> Rule:
    options = dict(table)
    match = options.pop("match", None)
    settings = check_options(options, ("match", *asdict(Settings())), where)
    if not isinstance(match, str):
        raise JaxconvError(f'{where}: needs a pattern, such as match = "layers.*.mlp.down_proj"')
    return Rule(match, Settings(**settings))


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
