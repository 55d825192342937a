"""Merging low-rank updates into weights, in float32."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.products import total


def add_low_rank(weights: jax.Array, b: jax.Array, a: jax.Array, scale: jax.Array) -> jax.Array:
    """`weights + scale * b @ a`."""
    update = jnp.matmul(
        b.astype(jnp.float32) * scale,
        a.astype(jnp.float32),
        precision=lax.Precision.HIGHEST,  # accelerators otherwise round the factors
    )
    # The loops that follow redo this sum, which is cheaper than one more trip through memory.
    return weights.reshape(update.shape).astype(jnp.float32) + materialize(update)


def squared_norms(weights: jax.Array, axis: int) -> jax.Array:
    return jnp.expand_dims(total(jnp.square(weights).swapaxes(0, axis)), axis)


def gains(magnitudes: jax.Array, squares: jax.Array) -> jax.Array:
    """The factors that give vectors these magnitudes. A vector of zeros stays as it is."""
    return jnp.where(squares == 0, 0, magnitudes.astype(jnp.float32) / jnp.sqrt(squares))


def rescale(weights: jax.Array, factors: jax.Array) -> jax.Array:
    return materialize(weights * materialize(factors))
