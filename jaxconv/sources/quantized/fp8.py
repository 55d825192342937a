"""Eight-bit floats, with a scale for each tile, row or tensor."""

from functools import partial

from jaxconv.model.tensor import Tensor
from jaxconv.scheme import Scheme
from jaxconv.sources.quantized.decoders import ScaledFloats
from jaxconv.sources.quantized.groups import even_groups
from jaxconv.sources.quantized.parts import FLOATS, Parts, Reader, count_groups
from jaxconv.sources.quantized.planes import repeat_rows
from jaxconv.sources.quantized.settings import Settings

# No target holds these floats, so this is what they become unless the user says otherwise.
_REQUANTIZED = Scheme(8, 64)
_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
_POWER_OF_TWO = "float8_e8m0fnu"
_SCALES = ("weight_scale_inv", "weight_scale")  # despite its name, the first multiplies too


def fp8_reader(settings: Settings) -> Reader:
    return Reader(_SCALES, partial(_read, settings.tile("weight_block_size")))


def _read(tile: tuple[int, int] | None, parts: Parts) -> Tensor:
    scale = next(filter(parts.has, _SCALES))
    rows, columns = parts.matrix_shape("weight")
    if parts.peek(scale).size == 1:
        tile = rows, columns
    elif parts.peek(scale).shape in ((rows,), (rows, 1)):
        tile = 1, columns
    return float8_tensor(parts, scale, tile or (128, 128))


def float8_tensor(parts: Parts, scale: str, tile: tuple[int, int]) -> Tensor:
    rows, columns = parts.matrix_shape("weight")
    values = parts.claim("weight", _FLOAT8, rows, columns)
    grid = count_groups(rows, tile[0]), count_groups(columns, tile[1])
    scales = parts.claim(scale, (*FLOATS, _POWER_OF_TWO, "uint8"), *grid)
    if scales.plane.dtype == "uint8":
        scales = scales.viewed_as(_POWER_OF_TWO)
    groups = even_groups(columns, tile[1])
    planes = values.plane, groups.by_block(repeat_rows(scales.plane, tile[0], rows))
    decoder = ScaledFloats(groups.block)
    return Tensor(parts.name(), (rows, columns), planes, decoder, scheme=_REQUANTIZED)
