"""compressed-tensors: packed integers, and plain int8 and float8 weights."""

from functools import partial

import numpy as np

from jaxconv.families.config import MAX_SIZE
from jaxconv.model.tensor import Tensor
from jaxconv.sources.quantized.fp8 import float8_tensor
from jaxconv.sources.quantized.groups import read_groups
from jaxconv.sources.quantized.integers import (
    Codes,
    Zeros,
    fits_float16,
    holds_only,
    integer_tensor,
    packed_zeros,
)
from jaxconv.sources.quantized.parts import (
    FLOATS,
    INDICES,
    WORDS,
    Parts,
    Reader,
    count_groups,
    count_words,
)
from jaxconv.sources.quantized.planes import repeat_rows
from jaxconv.sources.quantized.settings import Settings

_FORMATS = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")
_ZERO_POINT = "weight_zero_point"


def compressed_tensors_reader(settings: Settings) -> Reader:
    settings.refuse("transform_config")
    sparsity = settings.table("sparsity_config")
    if sparsity.get("format", "dense") != "dense":
        raise settings.error("sparsity_config", f"is not supported: {sparsity.get('format')}")
    settings.choice("format", (*_FORMATS, "mixed-precision"))
    groups = settings.table("config_groups")
    targets: dict[str, Settings] = {}
    for group in map(groups.table, groups.values):
        names = group.get("targets")
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise group.error("targets", "must be a list of names")
        if group.get("weights"):
            group.choice("format", _FORMATS, _FORMATS[0])
            targets |= dict.fromkeys(names, group.table("weights"))
    return Reader(("weight_packed", "weight_scale"), partial(_read, targets))


def _read(targets: dict[str, Settings], parts: Parts) -> Tensor:
    weights = _for_module(targets, parts)
    rows, columns = shape = _shape(parts)
    tile = _tile(weights, rows, columns)
    if weights.choice("type", ("int", "float"), "int") == "float":
        weights.choice("num_bits", (8,), 8)
        weights.choice("symmetric", (True,), True)
        return float8_tensor(parts, "weight_scale", tile)

    bits = weights.choice("num_bits", range(1, 9), 8)
    if parts.has("weight_packed"):
        words = parts.claim("weight_packed", WORDS, rows, count_words(columns, bits))
        codes = Codes("stream", bits, words.viewed_as("uint8", 4).plane)
    else:
        # Narrower codes keep their whole byte, since nothing vouches for their range.
        codes = Codes("signed", 8, parts.claim("weight", ("int8",), rows, columns).plane)
    grid = count_groups(rows, tile[0]), count_groups(columns, tile[1])
    scales = parts.claim("weight_scale", FLOATS, *grid)
    zeros = None
    if parts.has(_ZERO_POINT) or not weights.choice("symmetric", (True, False), True):
        zeros = _zeros(parts, bits, grid, tile[0], rows)
    if weights.get("actorder") in ("group", "dynamic", True):
        parts.peek("weight_g_idx")
    groups = read_groups(parts, "weight_g_idx", columns, tile[1])
    plane = repeat_rows(scales.plane, tile[0], rows)
    return integer_tensor(parts.name(), shape, codes, groups, plane, zeros, fits_float16(scales))


def _for_module(targets: dict[str, Settings], parts: Parts) -> Settings:
    """A name goes before a regex, and a regex before a class."""
    module = parts.module
    patterns = (t for t in sorted(targets) if t[:3] == "re:" and targets[t].matches(t[3:], module))
    for target in (module, *patterns, "Embedding" if "embed" in module else "Linear", "Linear"):
        if target in targets:
            return targets[target]
    raise parts.error(
        "weight_scale", "belongs to a module that no entry of `config_groups` targets"
    )


def _shape(parts: Parts) -> tuple[int, int]:
    if not parts.has("weight_packed"):
        return parts.matrix_shape("weight")
    rows, columns = parts.claim("weight_shape", INDICES, 1, 2).values()[0].tolist()
    if not 0 < min(rows, columns) <= max(rows, columns) <= MAX_SIZE:
        raise parts.error("weight_shape", f"holds {[rows, columns]}, which is no matrix's shape")
    return rows, columns


def _tile(weights: Settings, rows: int, columns: int) -> tuple[int, int]:
    """How many rows and columns share a scale."""
    size = weights.group_size()
    implied = "group" if size else "tensor" if weights.get("group_size") is None else "channel"
    tiles = {
        "tensor": (rows, columns),
        "channel": (1, columns),
        "group": (1, size or columns),
        "block": weights.tile("block_structure") or (rows, columns),
    }
    return tiles[weights.choice("strategy", tiles, implied)]


def _zeros(parts: Parts, bits: int, grid: tuple[int, int], times: int, rows: int) -> Zeros | None:
    if parts.peek(_ZERO_POINT).dtype in WORDS and times == 1:
        words = parts.claim(_ZERO_POINT, WORDS, count_words(rows, bits), grid[1])
        if holds_only(np.ascontiguousarray(words.values().T), 2 ** (bits - 1), rows, bits):
            return None
        return packed_zeros(words.viewed_as("uint32").plane, rows, bits)
    zeros = parts.claim(_ZERO_POINT, ("int8",), *grid)
    if not zeros.values().any():
        return None
    return Zeros("signed", (repeat_rows(zeros.plane, times, rows),))
