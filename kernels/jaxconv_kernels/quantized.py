"""The one quantized form that stands between every decoder and every encoder."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxconv_kernels.fusion import materialize


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quantized:
    """Weights equal to `codes * scale + offset`, with one scale and offset for each block.

    `codes` is int8 [..., blocks, block], from -2**(bits-1) to 2**(bits-1) - 1. `scale` and
    `offset` are [..., blocks], in their stored type. Symmetric weights have no offset.
    """

    codes: jax.Array
    scale: jax.Array
    offset: jax.Array | None
    bits: int = field(metadata={"static": True})

    def dequantize(self) -> jax.Array:
        """Float32 [..., columns]."""
        weights = self.codes * materialize(self.scale.astype(jnp.float32))[..., None]
        if self.offset is not None:
            weights += materialize(self.offset.astype(jnp.float32))[..., None]
        return materialize(weights).reshape(*self.codes.shape[:-2], -1)


Weights = jax.Array | Quantized


def dense(weights: Weights) -> jax.Array:
    """Floats in whatever type holds `weights` exactly."""
    return weights.dequantize() if isinstance(weights, Quantized) else weights


def regrid(
    weights: Quantized, *, bits: int, block: int, symmetric: bool, scale_type: DTypeLike
) -> Quantized:
    """The same codes, for a width that is no less and a block that divides theirs."""
    codes, parts = weights.codes, weights.codes.shape[-1] // block

    def per_block(values: jax.Array) -> jax.Array:
        # NaN is how a kernel's result says that its source was not finite.
        stored = jnp.where(jnp.isfinite(values), values, jnp.nan).astype(scale_type)
        return materialize(jnp.repeat(stored, parts, axis=-1))

    if parts > 1:
        codes = materialize(codes).reshape(*codes.shape[:-2], -1, block)
    offset = jnp.zeros_like(weights.scale) if weights.offset is None else weights.offset
    return Quantized(
        codes, per_block(weights.scale), None if symmetric else per_block(offset), bits
    )
