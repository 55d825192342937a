"""GGML's block types, from codes on the grid that each can store. Results are [blocks, size]."""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.grids import NEST, Grid, NestedGrid
from jaxconv_kernels.packing import interleave
from jaxconv_kernels.quantized import Quantized

Encoded = tuple[list[jax.Array], list[jax.Array]]
"""A block's parts in order, as uint8, and the numbers among them as float32."""


def encode(kind: str, weights: Quantized, grid: Grid) -> tuple[jax.Array, list[jax.Array]]:
    """Bytes in the type that GGML calls `kind`, and the numbers that were narrowed to float16."""
    parts, numbers = _ENCODERS[kind](weights, grid)
    return jnp.concatenate(materialize(parts), axis=1), numbers


def _small(weights: Quantized, grid: Grid) -> Encoded:
    """Q4_0 to Q8_0: the scale, any least weight, any fifth bits, and the rest."""
    numbers = [weights.scale.reshape(-1).astype(jnp.float32)]
    if weights.offset is not None:
        numbers.append(grid.least(numbers[0], weights.offset.reshape(-1).astype(jnp.float32)))
    if grid.bits == 8:
        return [_halves(*numbers), weights.codes.reshape(-1, 32).astype(jnp.uint8)], numbers
    fields = _fields(weights, 32)
    fifths = [_layers(fields >> 4, 1, 1)] if grid.bits == 5 else []
    return [_halves(*numbers), *fifths, _layers(fields, 4, 16)], numbers


def _six_bit_nests(weights: Quantized, grid: Grid) -> Encoded:
    """Q4_K and Q5_K."""
    assert isinstance(grid, NestedGrid) and weights.offset is not None
    scale, offset = weights.scale.reshape(-1, 8), weights.offset.reshape(-1, 8)
    units = grid.units(scale, offset)
    steps = materialize(grid.multiples(scale, units[:3]).astype(jnp.uint8))
    depths = materialize(grid.multiples(-grid.least(scale, offset), units[3:]).astype(jnp.uint8))
    numbers, fields = [units[0][:, 0], units[3][:, 0]], _fields(weights, NEST)
    # The last four of each lie in two pieces.
    first = [six[:, :4] | six[:, 4:] >> 4 << 6 for six in (steps, depths)]
    rest = steps[:, 4:] & 15 | depths[:, 4:] << 4
    fifths = [_layers(fields >> 4, 1, 32)] if grid.bits == 5 else []
    return [_halves(*numbers), *first, rest, *fifths, _layers(fields, 4, 32)], numbers


def _q6_k(weights: Quantized, grid: Grid) -> Encoded:
    assert isinstance(grid, NestedGrid)
    scale, fields = weights.scale.reshape(-1, 16), _fields(weights, NEST)
    units = grid.units(scale, scale)
    steps, unit = grid.multiples(scale, units).astype(jnp.int8).astype(jnp.uint8), units[0][:, 0]
    return [_layers(fields, 4, 64), _layers(fields >> 4, 2, 32), steps, _halves(unit)], [unit]


def _fields(weights: Quantized, count: int) -> jax.Array:
    fields = weights.codes.astype(jnp.uint8) + np.uint8(2 ** (weights.bits - 1))
    return materialize(fields).reshape(-1, count)


def _layers(fields: jax.Array, bits: int, run: int) -> jax.Array:
    """Each `run` of bytes takes the lowest `bits` of as many fields, and the next above them."""
    runs = fields.reshape(-1, 8 // bits, run) & np.uint8(2**bits - 1)
    layers = (runs[:, layer] << layer * bits for layer in range(8 // bits))
    return materialize(reduce(jnp.bitwise_or, layers)).reshape(len(fields), -1)


def _halves(*numbers: jax.Array) -> jax.Array:
    words = materialize(
        [lax.bitcast_convert_type(n.astype(jnp.float16), jnp.uint16) for n in numbers]
    )
    return interleave([(word >> shift).astype(jnp.uint8) for word in words for shift in (0, 8)])


_ENCODERS: dict[str, Callable[[Quantized, Grid], Encoded]] = {
    **dict.fromkeys(("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"), _small),
    "Q4_K": _six_bit_nests,
    "Q5_K": _six_bit_nests,
    "Q6_K": _q6_k,
}
