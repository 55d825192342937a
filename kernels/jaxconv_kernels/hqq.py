"""Half-quadratic quantization (Badri and Shaji, 2023): moving each grid to suit its weights."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.ranges import bounded_sums
from jaxconv_kernels.rounding import nearest_codes, reciprocal, spanning_grid

_ROUNDS, _NORM, _PENALTY = 20, 0.7, 10.0
_BITS_OF_ONE = 127 << 23

_State = tuple[jax.Array, jax.Array, jax.Array]


def hqq(
    weights: jax.Array, *, bits: int, block: int, symmetric: bool, scale_type: DTypeLike
) -> Quantized:
    """Like `round_to_nearest`. Each block keeps the zero point with the least absolute error."""
    assert not symmetric
    blocks = weights.reshape(*weights.shape[:-1], -1, block)
    scale, offset = spanning_grid(blocks, bits, symmetric, scale_type)
    assert offset is not None
    half, step = 2 ** (bits - 1), scale.astype(jnp.float32)
    inverse = materialize(reciprocal(step))
    steps = materialize(
        (blocks.astype(jnp.float32) - offset[..., None].astype(jnp.float32)) * inverse[..., None]
    )
    reach = 2 * block  # no error is over two steps

    # Errors beyond this many steps, times a power of themselves, are set aside as outliers.
    threshold = materialize(inverse ** (2 - _NORM) / _PENALTY)

    def improve(_: int, state: _State) -> _State:
        shift, best, least = state
        moved = steps - shift[..., None]
        error = moved - jnp.clip(jnp.round(moved), -half, half - 1)
        limit = threshold[..., None] * _rough_power(jnp.abs(error), _NORM - 1)
        kept = lax.select(jnp.abs(error) < limit, error, jnp.copysign(limit, error))
        move, total = bounded_sums(kept / reach, jnp.abs(error) / reach)
        return shift + 2 * move, jnp.where(total < least, shift, best), jnp.fmin(total, least)

    zero = offset * inverse
    shift = jnp.round(zero) - zero  # the nearest grid that holds zero
    _, shift, _ = lax.fori_loop(0, _ROUNDS, improve, (shift, shift, shift + jnp.inf))
    offset = lax.optimization_barrier((offset + shift * step).astype(scale_type))
    return Quantized(nearest_codes(blocks, scale, offset, bits), scale, offset, bits)


def _rough_power(values: jax.Array, exponent: float) -> jax.Array:
    """Within 7%, as a float's bits are nearly its logarithm. The true power is far slower."""
    logs = lax.bitcast_convert_type(values, jnp.int32) - _BITS_OF_ONE
    return lax.bitcast_convert_type((logs * exponent).astype(jnp.int32) + _BITS_OF_ONE, jnp.float32)
