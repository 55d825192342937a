"""Joining stored numbers with the scales of their groups."""

import math

import jax
import jax.numpy as jnp

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.quantized import Quantized, Weights, dense

_MAX_PARTS = 8


def around_zeros(
    codes: jax.Array, scale: jax.Array, zeros: jax.Array | None, bits: int
) -> Quantized:
    """Weights equal to `(codes - zeros) * scale`, for [rows, columns] and [rows, blocks]."""
    offset = None if zeros is None else -zeros.astype(jnp.float32) * scale.astype(jnp.float32)
    return Quantized(codes.reshape(*scale.shape, -1), scale, offset, bits)


def dense_blocks(weights: Weights, block: int) -> jax.Array:
    """`dense(weights).reshape(-1, block)`, computed inside the loops that use it.

    Storing the floats first would double or treble the time of requantizing on a CPU.
    """
    if not isinstance(weights, Quantized):
        return weights.reshape(-1, block)
    own = weights.codes.shape[-1]
    part = math.gcd(own, block)
    if block // part > _MAX_PARTS:
        return dense(weights).reshape(-1, block)

    def spread(values: jax.Array) -> jax.Array:
        by_part = jnp.repeat(values.astype(jnp.float32).reshape(-1), own // part)
        by_part = materialize(by_part).reshape(-1, block // part)
        result = by_part[:, :1]
        for index in range(1, block // part):
            result = jnp.where(jnp.arange(block) >= index * part, by_part[:, index, None], result)
        return result

    scaled = materialize(weights.codes).reshape(-1, block) * spread(weights.scale)
    return scaled if weights.offset is None else scaled + spread(weights.offset)


def dequantize_scattered(
    codes: jax.Array, scale: jax.Array, zeros: jax.Array | None, groups: jax.Array
) -> jax.Array:
    """The same weights as float32, where column j belongs to the group `groups[j]`."""
    steps = codes.astype(jnp.float32)
    if zeros is not None:
        steps -= take_columns(zeros.astype(jnp.float32), groups)
    return materialize(steps * take_columns(scale.astype(jnp.float32), groups))


def take_columns(values: jax.Array, columns: jax.Array) -> jax.Array:
    """`values[:, columns]`, for indices in range."""
    # Flat, or XLA gathers whole columns and transposes them. Unsigned, or it tests each index.
    starts = jnp.arange(0, values.size, values.shape[1], dtype=jnp.uint32)[:, None]
    flat = materialize(values).reshape(-1).at[starts + columns.astype(jnp.uint32)]
    return materialize(flat.get(mode="promise_in_bounds"))


def scale_blocks(values: jax.Array, scale: jax.Array) -> jax.Array:
    """Float32 [rows, columns]: narrow floats times the scale, [rows, blocks], of their block."""
    blocks = values.reshape(*scale.shape, -1).astype(jnp.float32)
    scaled = blocks * materialize(scale.astype(jnp.float32))[..., None]
    return materialize(scaled).reshape(values.shape)
