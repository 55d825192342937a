"""Rotary position embeddings: from a config to the frequency of each pair of channels."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families.config import Config

_MAX_CHANNELS = 4096
_TRAINED_LENGTH = "original_max_position_embeddings"


@dataclass(frozen=True)
class Stretch:
    """Dynamic NTK scaling: past `length` tokens, the base grows with the sequence."""

    length: int
    factor: float


@dataclass(frozen=True)
class Doubling:
    """Qwen's dynamic NTK scaling: the base steps up past `length` tokens, and at each doubling."""

    length: int


@dataclass(frozen=True)
class LongFrequencies:
    """Frequencies that take over once the sequence has more than `length` tokens."""

    length: int
    frequencies: tuple[float, ...]


@dataclass(frozen=True)
class Rope:
    """Channel i turns with channel i + len(frequencies). Later channels do not turn."""

    base: float
    frequencies: tuple[float, ...]
    amplitude: float = 1.0
    long_context: Stretch | Doubling | LongFrequencies | None = None
    sections: tuple[int, ...] = ()
    """If there are several axes of position, how many of the frequencies each takes, in order."""
    stored_order: tuple[int, ...] | None = None
    """Where the checkpoint has each of a head's channels, if it pairs them in another way."""
    scaling: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """How the frequencies came from the base, in a config's words, for runtimes that redo it."""

    @property
    def channels(self) -> int:
        return 2 * len(self.frequencies)


def frequencies(base: float, channels: int) -> tuple[float, ...]:
    if channels % 2 or not 4 <= channels <= _MAX_CHANNELS:
        raise JaxconvError(f"config.json: `head_dim` gives RoPE {channels} channels to pair up")
    return tuple(base ** (-index / channels) for index in range(0, channels, 2))


def linear_rope(base: float, channels: int, factor: float = 1.0) -> Rope:
    scaled = tuple(value / factor for value in frequencies(base, channels))
    return Rope(base, scaled, scaling={"type": "linear", "factor": factor} if factor != 1 else {})


def read_rope(
    config: Config,
    head_dim: int,
    *,
    partial: bool = False,
    renamed: Mapping[str, str] | None = None,
) -> Rope:
    """The RoPE of a config in either of transformers' spellings.

    `partial` says whether the family can turn only some of each head's channels, and `renamed`
    gives the usual names of scalings that it calls something else.
    """
    old, new = config.table("rope_scaling"), config.table("rope_parameters")
    shared = {key: config.get(key) for key in ("rope_theta", "partial_rotary_factor")}
    scope = "rope_scaling" if old else "rope_parameters"
    # With both spellings, transformers reads the old one and silently loses the new one's base.
    if old and new.get("rope_theta") not in (None, (shared | old)["rope_theta"]):
        raise config.error("rope_scaling", "conflicts with `rope_parameters`; keep one of them")
    values = shared | (old or new)
    kind = str(values.get("rope_type", values.get("type")))
    if renamed and kind in renamed:
        values["rope_type"] = renamed[kind]
    return build_rope(config, values, scope, head_dim, partial=partial)


def build_rope(
    config: Config, values: Mapping[str, Any], scope: str, head_dim: int, *, partial: bool = False
) -> Rope:
    rope = Config(values, {"rope_type": values.get("type", "default")}, f"{scope}.")
    fraction = rope.number("partial_rotary_factor", 1.0)
    if fraction > 1 or (fraction < 1 and not partial):
        raise rope.error("partial_rotary_factor", "is not implemented for this family")
    channels = int(head_dim * fraction)
    if rope.number("rope_theta") <= 1:
        raise rope.error("rope_theta", "must be above 1")
    result = rope.choice("rope_type", _KINDS)(config, rope, channels)
    rope.refuse_unread("type", _TRAINED_LENGTH, "finetuned")
    return result


def _plain(rope: Config, channels: int) -> tuple[float, ...]:
    return frequencies(rope.number("rope_theta"), channels)


def _trained_length(config: Config, rope: Config) -> int:
    key = _TRAINED_LENGTH
    return config.size(key, rope.size(key, config.size("max_position_embeddings")))


def _factor(config: Config, rope: Config) -> float:
    implied = config.size("max_position_embeddings") / _trained_length(config, rope)
    return rope.number("factor", implied)


def _default(config: Config, rope: Config, channels: int) -> Rope:
    if rope.number("factor", 1.0) != 1:
        raise rope.error("factor", "needs a `rope_type` that scales")
    return linear_rope(rope.number("rope_theta"), channels)


def _linear(config: Config, rope: Config, channels: int) -> Rope:
    return linear_rope(rope.number("rope_theta"), channels, rope.number("factor"))


def _dynamic(config: Config, rope: Config, channels: int) -> Rope:
    stretch = Stretch(config.size("max_position_embeddings"), rope.number("factor"))
    return Rope(rope.number("rope_theta"), _plain(rope, channels), long_context=stretch)


def _slowed(frequency: float, factor: float, share: float) -> float:
    """Blend towards `frequency / factor` by `share`, which is held between 0 and 1."""
    share = min(max(share, 0.0), 1.0)
    return frequency * (1 - share) + frequency / factor * share


def _llama3(config: Config, rope: Config, channels: int) -> Rope:
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    length, factor = _trained_length(config, rope), rope.number("factor")
    if high < low:
        raise rope.error("high_freq_factor", "is below `low_freq_factor`")
    scaling = {"type": "llama3", "factor": factor, _TRAINED_LENGTH: length}
    return Rope(
        rope.number("rope_theta"),
        tuple(
            _slowed(value, factor, (high - length * value / math.tau) / (high - low or 1e-9))
            for value in _plain(rope, channels)
        ),
        scaling=scaling | {"low_freq_factor": low, "high_freq_factor": high},
    )


def _yarn(config: Config, rope: Config, channels: int) -> Rope:
    length, factor = _trained_length(config, rope), _factor(config, rope)

    def pair_that_turns(key: str, default: float) -> float:
        turns = rope.number(key) if rope.get(key) else default
        return channels / 2 * math.log(length / (turns * math.tau), rope.number("rope_theta"))

    def gain(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    first, last = pair_that_turns("beta_fast", 32), pair_that_turns("beta_slow", 1)
    tuning = (
        rope.get("beta_fast") or 32,
        rope.get("beta_slow") or 1,
        rope.get("truncate") is False,
    )
    kind = "yarn" if tuning == (32, 1, False) and factor >= 1 else "tuned yarn"
    if rope.get("truncate") is not False:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, channels - 1)
    amplitude = gain(1)
    if all([rope.get("mscale"), rope.get("mscale_all_dim")]):
        amplitude = gain(rope.number("mscale")) / gain(rope.number("mscale_all_dim"))
    return Rope(
        rope.number("rope_theta"),
        tuple(
            _slowed(value, factor, (pair - first) / (last - first or 0.001))
            for pair, value in enumerate(_plain(rope, channels))
        ),
        rope.number("attention_factor", amplitude),
        scaling={"type": kind, "factor": factor, _TRAINED_LENGTH: length},
    )


def _longrope(config: Config, rope: Config, channels: int) -> Rope:
    def divided(key: str) -> tuple[float, ...]:
        pairs = zip(_plain(rope, channels), rope.numbers(key, channels // 2), strict=True)
        return tuple(value / factor for value, factor in pairs)

    length = _trained_length(config, rope)
    amplitude = math.sqrt(1 + math.log(max(_factor(config, rope), 1), max(length, 2)))
    return Rope(
        rope.number("rope_theta"),
        divided("short_factor"),
        rope.number("attention_factor", amplitude),
        LongFrequencies(length, divided("long_factor")),
        scaling={"type": "longrope"},
    )


_KINDS: dict[str, Callable[[Config, Config, int], Rope]] = {
    "default": _default,
    "linear": _linear,
    "dynamic": _dynamic,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "su": _longrope,
}
