"""Matrix products that give the same precision on every device."""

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
