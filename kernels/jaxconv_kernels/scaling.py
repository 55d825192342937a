"""Joining stored numbers with the scales of their groups."""

import jax
import jax.numpy as jnp

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.quantized import Quantized


def around_zeros(
    codes: jax.Array, scale: jax.Array, zeros: jax.Array | None, bits: int
) -> Quantized:
    """Weights equal to `(codes - zeros) * scale`, for [rows, columns] and [rows, blocks]."""
    offset = None if zeros is None else -zeros.astype(jnp.float32) * scale.astype(jnp.float32)
    return Quantized(codes.reshape(*scale.shape, -1), scale, offset, bits)


def dequantize_scattered(
    codes: jax.Array, scale: jax.Array, zeros: jax.Array | None, groups: jax.Array
) -> jax.Array:
    """The same weights as float32, where column j belongs to the group `groups[j]`."""
    steps = codes.astype(jnp.float32)
    if zeros is not None:
        steps -= take_columns(materialize(zeros.astype(jnp.float32)), groups)
    return materialize(steps * take_columns(materialize(scale.astype(jnp.float32)), groups))


def take_columns(values: jax.Array, columns: jax.Array) -> jax.Array:
    return materialize(values.at[:, columns].get(mode="promise_in_bounds"))


def scale_blocks(values: jax.Array, scale: jax.Array) -> jax.Array:
    """Float32 [rows, columns]: narrow floats times the scale, [rows, blocks], of their block."""
    blocks = values.reshape(*scale.shape, -1).astype(jnp.float32)
    scaled = blocks * materialize(scale.astype(jnp.float32))[..., None]
    return materialize(scaled).reshape(values.shape)
