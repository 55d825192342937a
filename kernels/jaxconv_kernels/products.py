"""Products and sums with the same precision on every device, and the same bits on any cores."""

import jax
import jax.numpy as jnp
from jax import lax


def product(subscripts: str, left: jax.Array, right: jax.Array) -> jax.Array:
    """`jnp.einsum` in the type of `right`, summed in float32. Accelerators would round float32."""
    return jnp.einsum(
        subscripts,
        left.astype(right.dtype),
        right,
        precision=lax.Precision.HIGHEST,
        preferred_element_type=jnp.float32,
    )


def total(values: jax.Array) -> jax.Array:
    """The sum along the first axis. A CPU would split a plain one by its number of threads."""
    return product("i,i...->...", jnp.ones(len(values)), values)


def mean(values: jax.Array) -> jax.Array:
    """Over every axis."""
    return total(values.ravel()) / values.size
