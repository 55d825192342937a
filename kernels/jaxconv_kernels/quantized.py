"""The one quantized form that stands between every decoder and every encoder."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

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
