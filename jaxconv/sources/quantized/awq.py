"""AWQ in its GEMM layout, which packs neighbouring rows into each word."""

from functools import partial

from jaxconv.model.tensor import ChosenRows, Tensor
from jaxconv.sources.quantized.groups import even_groups
from jaxconv.sources.quantized.integers import (
    Codes,
    fits_float16,
    holds_only,
    integer_tensor,
    packed_zeros,
)
from jaxconv.sources.quantized.parts import FLOATS, WORDS, Parts, Reader, count_groups
from jaxconv.sources.quantized.planes import Constants, field_places
from jaxconv.sources.quantized.settings import Settings

_BITS = 4
# The nibble that holds each of a word's eight rows.
_SLOTS = (0, 4, 1, 5, 2, 6, 3, 7)


def awq_reader(settings: Settings) -> Reader:
    for key in ("version", "format"):
        settings.choice(key, ("gemm",), "gemm")
    settings.choice("bits", (_BITS,), _BITS)
    if "llm" in str(settings.get("backend")).lower():  # llm-awq has a layout of its own
        settings.refuse("backend")
    return Reader(("qweight",), partial(_read, settings.group_size()))


def _read(size: int | None, parts: Parts) -> Tensor:
    columns, width = parts.matrix_shape("qweight")
    rows, count = width * len(_SLOTS), count_groups(columns, size)
    pairs = parts.claim("qweight", WORDS, columns, width).viewed_as("uint8", 4)
    scales = parts.claim("scales", FLOATS, count, rows)
    zeros = parts.claim("qzeros", WORDS, count, width).viewed_as("uint32")
    symmetric = holds_only(zeros.values(), 2 ** (_BITS - 1), rows, _BITS)
    byte, _, shifts = field_places(rows, _BITS, 8, _SLOTS)
    return integer_tensor(
        parts.name(),
        (rows, columns),
        Codes("shared", _BITS, ChosenRows(pairs.transposed(), byte), Constants(shifts, 1)),
        even_groups(columns, size),
        scales.transposed(),
        None if symmetric else packed_zeros(zeros.transposed(), rows, _BITS, slots=_SLOTS),
        fits_float16(scales),
    )
