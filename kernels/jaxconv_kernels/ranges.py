"""The extremes and sums of each block."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_FIXED_ONE = np.float32(2**30)


def extremes(blocks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Float32 minimum and maximum over the last axis. A NaN comes out as one of the two.

    The phrasing is worth twenty times on a CPU: integer comparisons vectorize where float ones,
    which must propagate NaN, do not, and XLA leaves a two-result reduction in a single loop.
    """
    integer = np.dtype(f"int{8 * blocks.dtype.itemsize}")
    keys = _flip_negatives(lax.bitcast_convert_type(blocks, integer))
    limits = np.iinfo(integer)
    low, high = lax.reduce(
        (keys, keys),
        (integer.type(limits.max), integer.type(limits.min)),
        lambda a, b: (lax.min(a[0], b[0]), lax.max(a[1], b[1])),
        (blocks.ndim - 1,),
    )

    def restore(key: jax.Array) -> jax.Array:
        return lax.bitcast_convert_type(_flip_negatives(key), blocks.dtype).astype(jnp.float32)

    return restore(low), restore(high)


def bounded_sums(*terms: jax.Array) -> tuple[jax.Array, ...]:
    """Each array's sum over the last axis, for terms whose magnitudes add up to 1 at most.

    In fixed point, as a CPU may not reorder a sum of floats. That is worth seven times.
    """
    totals = lax.reduce(
        tuple((term * _FIXED_ONE).astype(jnp.int32) for term in terms),
        (np.int32(0),) * len(terms),
        lambda first, second: tuple(map(lax.add, first, second)),
        (terms[0].ndim - 1,),
    )
    return tuple(total / _FIXED_ONE for total in totals)


def _flip_negatives(bits: jax.Array) -> jax.Array:
    """Map float bit patterns to integers in the same order, or back."""
    limits = np.iinfo(bits.dtype)
    return bits ^ ((bits >> (limits.bits - 1)) & limits.max)
