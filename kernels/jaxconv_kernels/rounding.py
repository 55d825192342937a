"""Round-to-nearest quantization."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.ranges import extremes

# Adding this leaves a small float, rounded to nearest even, in the low bits of the sum.
_ROUNDER = np.float32(1.5 * 2**23)
_SMALLEST_SCALE = np.finfo(np.float32).tiny

Hold = Callable[[Any], Any]
"""Keeps XLA from fusing across some values."""


def round_to_nearest(
    weights: jax.Array, *, bits: int, block: int, symmetric: bool, scale_type: DTypeLike
) -> Quantized:
    """Quantize each `block` weights along the last axis onto a grid that spans them.

    A block that holds a NaN or an infinity gets a NaN scale. A scale or offset too large for
    `scale_type` is infinite.
    """
    blocks = weights.reshape(*weights.shape[:-1], -1, block)
    scale, offset = spanning_grid(blocks, bits, symmetric, scale_type)
    return Quantized(nearest_codes(blocks, scale, offset, bits), scale, offset, bits)


def round_by_peak(blocks: jax.Array, bits: int, scale_type: DTypeLike) -> Quantized:
    """TensorRT-LLM's rounding: the peak is `2**(bits-1)` steps, and ties go away from zero.

    A positive peak therefore clips. Codes are chosen against the scale before it is narrowed.
    """
    if blocks.dtype != scale_type:  # it narrows the weights first, which makes all below exact
        blocks = materialize(storable(blocks.astype(jnp.float32), scale_type))
    half, (low, high) = 2 ** (bits - 1), extremes(blocks[..., None, :])
    scale = materialize(jnp.maximum(-low, high) / half)
    # A GPU's division is approximate, so the midpoint is compared as a product.
    sizes, step = jnp.abs(blocks[..., None, :].astype(jnp.float32)), scale[..., None]
    whole = jnp.floor(sizes * materialize(reciprocal(scale))[..., None])
    steps = jnp.where(step > 0, whole + (sizes >= (whole + 0.5) * step), 0)
    codes = jnp.minimum(jnp.where(blocks[..., None, :] < 0, -steps, steps), half - 1)
    scale = jnp.where(jnp.isfinite(low) & jnp.isfinite(high), scale, jnp.nan)
    return Quantized(codes.astype(jnp.int8), scale.astype(scale_type), None, bits)


def spanning_grid(
    blocks: jax.Array, bits: int, symmetric: bool, scale_type: DTypeLike
) -> tuple[jax.Array, jax.Array | None]:
    return grid_between(*extremes(blocks), bits, symmetric, scale_type)


def grid_between(
    low: jax.Array,
    high: jax.Array,
    bits: int,
    symmetric: bool,
    scale_type: DTypeLike,
    hold: Hold = lax.optimization_barrier,
) -> tuple[jax.Array, jax.Array | None]:
    half = 2 ** (bits - 1)
    step = (
        jnp.maximum(high / (half - 1), -low / half) if symmetric else (high - low) / (2 * half - 1)
    )
    scale = _round_up(step, scale_type, hold)
    offset = None if symmetric else (low + half * scale.astype(jnp.float32)).astype(scale_type)
    scale = jnp.where((jnp.abs(low) < jnp.inf) & (jnp.abs(high) < jnp.inf), scale, jnp.nan)
    # Codes are chosen against the grid as stored; XLA may otherwise skip the narrowing.
    scale, offset = hold((scale, offset))
    return scale, offset


def storable(values: jax.Array, scale_type: DTypeLike) -> jax.Array:
    """Float32 that `scale_type` holds exactly. What overflows it is left for a writer to report."""
    narrow: jax.Array = lax.optimization_barrier(values.astype(scale_type))
    return jnp.where(jnp.isinf(narrow), values, narrow.astype(jnp.float32))


def nearest_codes(
    blocks: jax.Array,
    scale: jax.Array,
    offset: jax.Array | None,
    bits: int,
    lowest: int | None = None,
) -> jax.Array:
    """The int8 code nearest to each weight of [..., blocks, block] on its block's grid."""
    # The GPU compiler of JAX 0.11 can take a bitcast that is then narrowed for a conversion.
    codes: jax.Array = lax.platform_dependent(
        steps_on_grid(blocks, scale, offset, bits, lowest),
        cpu=lambda steps: lax.bitcast_convert_type(steps + _ROUNDER, jnp.int32).astype(jnp.int8),
        default=lambda steps: nearest_integers(steps).astype(jnp.int8),
    )
    return codes


def steps_on_grid(
    blocks: jax.Array,
    scale: jax.Array,
    offset: jax.Array | None,
    bits: int,
    lowest: int | None = None,
    hold: Hold = materialize,
) -> jax.Array:
    """The codes before they are rounded."""
    inverse, centred = hold(reciprocal(scale.astype(jnp.float32))), blocks.astype(jnp.float32)
    if offset is not None:
        centred -= hold(offset.astype(jnp.float32))[..., None]
    half = 2 ** (bits - 1)
    return jnp.clip(centred * inverse[..., None], lowest or -half, half - 1)


def nearest_integers(steps: jax.Array) -> jax.Array:
    return (steps + _ROUNDER).astype(jnp.int32) - int(_ROUNDER)


def reciprocal(scale: jax.Array) -> jax.Array:
    """0 for a scale of 0, whose codes do not matter."""
    return jnp.where(jnp.abs(scale) >= _SMALLEST_SCALE, 1 / scale, 0)


def _round_up(step: jax.Array, dtype: DTypeLike, hold: Hold) -> jax.Array:
    """Narrow a step without shrinking it, since a smaller one clips the ends of its block."""
    if np.dtype(dtype) == np.float32:
        return step
    nearest = hold(step.astype(dtype))
    bits = lax.bitcast_convert_type(nearest, jnp.uint16)
    shrank = nearest.astype(jnp.float32) < step
    return lax.bitcast_convert_type(bits + shrank.astype(jnp.uint16), dtype)
