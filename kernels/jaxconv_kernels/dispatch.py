"""Giving each expert of a mixture only its own tokens, in arrays of fixed shapes."""

from collections.abc import Iterator
from functools import partial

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


def stacked(arrays: Iterator[jax.Array], count: int) -> jax.Array:
    """Holds one array at a time beside the result, and bfloat16 as its bits.

    A CPU would widen all of a bfloat16 array to read or write a part of it.
    """
    first = next(arrays)
    dtype = jnp.uint16 if first.dtype == jnp.bfloat16 else first.dtype
    stack: jax.Array = _with_item(jnp.zeros((count, *first.shape), dtype), 0, first)
    for index, array in enumerate(arrays, 1):
        stack = _with_item(stack, index, array).block_until_ready()
    return stack


def unstacked(stack: jax.Array, index: jax.Array) -> jax.Array:
    item = lax.dynamic_index_in_dim(stack, index, keepdims=False)
    return lax.bitcast_convert_type(item, jnp.bfloat16) if item.dtype == jnp.uint16 else item


@partial(jax.jit, donate_argnums=0)
def _with_item(stack: jax.Array, index: int, item: jax.Array) -> jax.Array:
    bits = lax.bitcast_convert_type(item, stack.dtype)
    updated: jax.Array = lax.dynamic_update_index_in_dim(stack, bits, index, 0)
    return updated
