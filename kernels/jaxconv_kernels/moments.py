"""Weighted sums over tokens. Values are [..., channels], and `shares` has one for each token."""

from functools import partial

import jax
import jax.numpy as jnp

from jaxconv_kernels.fusion import materialize, repeatable
from jaxconv_kernels.products import product


@partial(repeatable, donate_argnums=0)
def add_products(
    total: jax.Array, left: jax.Array, right: jax.Array, shares: jax.Array
) -> jax.Array:
    """Adds the product of every channel of `left` with every one of `right`."""
    # Left to transpose it as it multiplies, a CPU sums in an order that depends on its threads.
    return total + product("it,tj->ij", materialize(_flat(left * shares).T), _flat(right))


@repeatable
def add_squares(total: jax.Array, values: jax.Array, shares: jax.Array) -> jax.Array:
    return total + product("t,ti->i", shares.reshape(-1), _flat(values * values))


@repeatable
def relative_to(shares: jax.Array, values: jax.Array) -> jax.Array:
    """Shares for errors that count relative to each token's `values`, as they do before a norm."""
    lengths = jnp.square(values).mean(-1, keepdims=True)
    return shares / (lengths + 1e-2 * jnp.median(lengths) + 1e-12)


def _flat(values: jax.Array) -> jax.Array:
    return values.reshape(-1, values.shape[-1])
