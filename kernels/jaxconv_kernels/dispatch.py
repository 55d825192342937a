"""Giving each expert of a mixture only its own tokens, in arrays of fixed shapes."""

import jax
import jax.numpy as jnp
from jax import lax


def lots(choices: jax.Array, experts: int) -> tuple[jax.Array, jax.Array]:
    """Cuts the places in `choices` into lots for one expert each: its number, and the places.

    A lot is filled up with a place past the end. Spare lots are for an expert past the last.
    """
    size = -(-3 * len(choices) // (2 * experts))  # so that most experts need one
    counts = jnp.bincount(choices, length=experts)
    needed, ends = -(-counts // size), jnp.cumsum(counts)
    numbers = jnp.arange(min(len(choices), len(choices) // size + experts))
    owners = jnp.searchsorted(jnp.cumsum(needed), numbers, side="right")
    own = jnp.minimum(owners, experts - 1)
    earlier = numbers - (jnp.cumsum(needed) - needed)[own]
    places = ((ends - counts)[own] + earlier * size)[:, None] + jnp.arange(size)
    ordered = jnp.argsort(choices).at[places].get(mode="clip")
    return owners, jnp.where(places < ends[own, None], ordered, len(choices))


def unstacked(stack: jax.Array, index: jax.Array) -> jax.Array:
    """A stack holds bfloat16 as its bits: a CPU would widen all of it to read a part."""
    item = lax.dynamic_index_in_dim(stack, index, keepdims=False)
    return lax.bitcast_convert_type(item, jnp.bfloat16) if item.dtype == jnp.uint16 else item
