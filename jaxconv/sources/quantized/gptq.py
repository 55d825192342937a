"""GPTQ, as AutoGPTQ, GPTQModel and transformers store it."""

from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.model.tensor import Tensor
from jaxconv.sources.quantized.groups import read_groups
from jaxconv.sources.quantized.integers import (
    Codes,
    Zeros,
    fits_float16,
    holds_only,
    integer_tensor,
    packed_zeros,
)
from jaxconv.sources.quantized.parts import FLOATS, WORDS, Parts, Reader, count_groups, count_words
from jaxconv.sources.quantized.settings import Settings

_WIDTHS = (2, 3, 4, 8)


def gptq_reader(settings: Settings) -> Reader:
    _check(settings)
    return Reader(("qweight",), partial(_read, settings))


def _check(settings: Settings) -> None:
    settings.choice("format", ("gptq", "gptq_v2"), "gptq")
    settings.choice("pack_dtype", ("int32",), "int32")
    settings.choice("bits", _WIDTHS)
    settings.refuse("is_marlin_format", "rotation", "adapter")


def _read(general: Settings, parts: Parts) -> Tensor:
    settings = _for_module(general, parts)
    bits, size = settings.get("bits"), settings.group_size()
    lines, rows = parts.matrix_shape("qweight")
    columns = parts.peek("g_idx").size if parts.has("g_idx") else lines * 32 // bits
    words = parts.claim("qweight", WORDS, count_words(columns, bits), rows)
    count = count_groups(columns, size)
    scales = parts.claim("scales", FLOATS, count, rows)
    if settings.get("desc_act") and count > 1 and not settings.get("static_groups"):
        parts.peek("g_idx")
    return integer_tensor(
        parts.name(),
        (rows, columns),
        Codes("stream", bits, words.transposed("uint8")),
        read_groups(parts, "g_idx", columns, size),
        scales.transposed(),
        _zeros(settings, parts, count, rows),
        fits_float16(scales),
    )


def _for_module(settings: Settings, parts: Parts) -> Settings:
    rules = settings.table("dynamic")
    for rule in rules.values:
        if rule.startswith("-:") and rules.matches(rule[2:], parts.module):
            raise parts.error("qweight", f"belongs to a module that `dynamic` excludes: {rule}")
    for rule in rules.values:
        if not rule.startswith("-:") and rules.matches(rule.removeprefix("+:"), parts.module):
            settings = Settings(settings.origin, {**settings.values, **rules.table(rule).values})
            _check(settings)
            break
    return settings


def _zeros(settings: Settings, parts: Parts, groups: int, rows: int) -> Zeros | None:
    bits = settings.get("bits")
    stored = parts.claim("qzeros", WORDS, groups, count_words(rows, bits)).viewed_as("uint32")
    less_one = settings.choice("format", ("gptq", "gptq_v2"), "gptq") == "gptq"
    words, middle = stored.values(), 2 ** (bits - 1)
    # A symmetric model's zero points are known, so they show its format better than its label.
    symmetric = settings.choice("sym", (True, False), True)
    midpoints = (middle - 1, middle) if symmetric else (middle - less_one,)
    if any(holds_only(words, field, rows, bits) for field in midpoints):
        return None
    quantizer = str(settings.table("meta").get("quantizer"))
    if less_one and "gptqmodel" not in quantizer and _overwritten(words, bits):
        raise parts.error(
            "qzeros", "has lost zero points, as AutoGPTQ's packing does after one that is 0"
        )
    return packed_zeros(stored.transposed(), rows, bits, "less_one" if less_one else "packed")


def _overwritten(words: NDArray[Any], bits: int) -> bool:
    """Whether fields of all ones occur, and always fill the rest of their word."""
    # Where each field that lies whole in a word starts. At 3 bits the pattern takes three words.
    period = [sum(1 << at for at in range(-32 * n % bits, 33 - bits, bits)) for n in range(bits)]
    starts = np.resize(np.array(period, np.uint32), words.shape[-1])
    full = reduce(np.bitwise_and, (words >> shift for shift in range(bits))) & starts
    below = (full & -full) - np.uint32(1)
    return bool((full << bits & starts).any() and not (~(words | below)).any())
