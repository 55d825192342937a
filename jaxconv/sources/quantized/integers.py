"""One lazy tensor from the codes, scales and zero points of any integer format."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.model.tensor import ChosenRows, Plane, Regrouped, Tensor
from jaxconv.scheme import Scheme
from jaxconv.sources.quantized.decoders import CodeLayout, IntegerDecoder, ZeroLayout
from jaxconv.sources.quantized.groups import Groups
from jaxconv.sources.quantized.parts import Stored
from jaxconv.sources.quantized.planes import Constants, field_places


@dataclass(frozen=True)
class Codes:
    layout: CodeLayout
    bits: int
    plane: Plane
    shifts: Constants | None = None


@dataclass(frozen=True)
class Zeros:
    layout: ZeroLayout
    planes: tuple[Plane, ...]


def packed_zeros(
    words: Plane, rows: int, bits: int, layout: ZeroLayout = "packed", slots: tuple[int, ...] = (0,)
) -> Zeros:
    """Each row of `words` holds, for every group, the zero points of several rows."""
    first, last, shifts = field_places(rows, bits, 32, slots)
    ends = (first, last) if 32 % bits else (first,)
    planes = (ChosenRows(words, index) for index in ends)
    return Zeros(layout, (Constants(shifts, words.width), *planes))


def holds_only(words: NDArray[Any], field: int, count: int, bits: int) -> bool:
    """Whether every row of `words` is `count` copies of one field."""
    digits = np.tile((field >> np.arange(bits) & 1).astype(np.uint8), count)
    pattern = np.packbits(digits, bitorder="little")
    return bool((words.view(np.uint8)[:, : len(pattern)] == pattern).all())


def fits_float16(scales: Stored) -> bool:
    if scales.plane.dtype == "float16":
        return True
    values = scales.values().astype(np.float32)
    with np.errstate(over="ignore"):
        return bool((values.astype(np.float16) == values).all())


def integer_tensor(
    name: str,
    shape: tuple[int, int],
    codes: Codes,
    groups: Groups,
    scales: Plane,
    zeros: Zeros | None,
    narrow_scales: bool,
) -> Tensor:
    """`scales` and `zeros` have an item for each row and group. No zeros means midpoints."""
    columns, block = shape[1], groups.block
    span = math.lcm(block, 8)
    # Rows that are padded, or whose groups are scattered, decode whole.
    if columns % span or groups.scatter or (codes.layout == "stream" and columns * codes.bits % 32):
        span = columns
    first: tuple[Plane, ...] = (codes.plane,)
    if codes.shifts:
        first += (replace(codes.shifts, width=columns // span),)
    grids = (scales, *(zeros.planes if zeros else ()))
    # An offset is a scale times a whole number, which takes more digits than fp16 has.
    scale_bits = 16 if narrow_scales and not zeros else 32
    scheme = Scheme(codes.bits, block % columns, zeros is None, scale_bits, "zero point")
    decoder = IntegerDecoder(codes.bits, block, span, codes.layout, zeros.layout if zeros else None)
    planes = (*first, *map(groups.by_block, grids))
    tensor = Tensor(name, shape, planes, decoder, scheme=scheme, has_codes=True)
    if not (scatter := groups.scatter):
        return tensor
    regrouped = replace(
        tensor, decoder=replace(decoder, scattered="regrouped"), shared=(scatter.shared_order,)
    )
    return Tensor(
        name,
        shape,
        (*first, *grids),
        replace(decoder, scattered="natural"),
        shared=(scatter.shared_groups,),
        scheme=scheme,
        regrouped=Regrouped(regrouped, scatter.order),
    )
