"""Checks that travel with a kernel's results, so that no pass over the weights is added."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxconv_kernels.ranges import extremes


def grid_faults(scale: jax.Array, offset: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """Whether the source was not finite, and whether a scale or offset overflowed."""
    scale = _magnitude(scale)
    offset = scale if offset is None else _magnitude(offset)
    return jnp.isnan(scale), ~jnp.isfinite(scale) | ~jnp.isfinite(offset)


def float_faults(weights: jax.Array, dtype: DTypeLike) -> tuple[jax.Array, jax.Array]:
    """Whether the source was not finite, and whether a weight overflows `dtype`."""
    largest = _magnitude(weights)
    return ~jnp.isfinite(largest), largest > jnp.finfo(dtype).max.astype(jnp.float32)


def _magnitude(values: jax.Array) -> jax.Array:
    low, high = extremes(values.reshape(-1))
    return jnp.maximum(-low, high)
