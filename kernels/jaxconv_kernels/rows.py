"""Arithmetic on whole rows."""

import jax
import jax.numpy as jnp

from jaxconv_kernels.fusion import materialize


def normalize_rows(weights: jax.Array) -> jax.Array:
    """Float32 rows of length one. A row of zeros stays as it is."""
    rows = weights.astype(jnp.float32)
    lengths = jnp.sqrt(jnp.square(rows).sum(-1, keepdims=True))
    return materialize(rows / materialize(jnp.maximum(lengths, 1e-12)))
