"""How far stored weights, and the logits that they give, lie from the originals."""

import jax
import jax.numpy as jnp

from jaxconv_kernels.ranges import extremes

# What float16 does to a scale, an offset or a weight: relative, and among its subnormals.
_RELATIVE, _ABSOLUTE = 2.0**-9, 2.0**-23


def beyond_rounding(
    stored: jax.Array, source: jax.Array, *, bits: int, block: int, symmetric: bool
) -> jax.Array:
    """How many weights are further from the source than rounding to the scheme can put them."""
    stored, source = stored.reshape(-1, block), source.reshape(-1, block)
    low, high = extremes(source)
    largest = jnp.maximum(-low, high)
    allowed = _RELATIVE * largest + _ABSOLUTE
    if bits <= 8:
        allowed += largest / (2**bits - 2) if symmetric else (high - low) / (2**bits - 1) / 2
    return jnp.sum(~(jnp.abs(stored - source) <= allowed[:, None]))


def divergence(reference: jax.Array, logits: jax.Array) -> jax.Array:
    """Kullback-Leibler divergence from the reference, in nats, for each token."""
    expected = jax.nn.log_softmax(reference)
    return jnp.sum(jnp.exp(expected) * (expected - jax.nn.log_softmax(logits)), axis=-1)


def surprise(logits: jax.Array, following: jax.Array) -> jax.Array:
    """Negative log likelihood of the token that follows each."""
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), following[..., None], -1)[..., 0]


def relative_error(reference: jax.Array, logits: jax.Array) -> jax.Array:
    """For each token. A shift of all logits means nothing, so the mean is left out."""
    return jnp.std(logits - reference, axis=-1) / jnp.std(reference, axis=-1)
