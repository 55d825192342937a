"""How far stored weights, and the logits that they give, lie from the originals."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxconv_kernels.ranges import extremes
from jaxconv_kernels.rounding import round_to_nearest

# What float16 does to a scale, an offset or a weight: relative, and among its subnormals.
_RELATIVE, _ABSOLUTE = 2.0**-9, 2.0**-23


def beyond_rounding(
    stored: jax.Array, source: jax.Array, *, bits: int, block: int, symmetric: bool, shift: float
) -> jax.Array:
    """How many weights are further from the source than rounding to the scheme can put them.

    `shift` is how many steps a method may have moved the grid.
    """
    stored, source = stored.reshape(-1, block), source.reshape(-1, block)
    low, high = extremes(source)
    largest = jnp.maximum(-low, high)
    allowed = _RELATIVE * largest + _ABSOLUTE
    if bits <= 8:
        step = largest / (2 ** (bits - 1) - 1) if symmetric else (high - low) / (2**bits - 1)
        allowed += step * (0.5 + shift)
    return jnp.sum(~(jnp.abs(stored - source) <= allowed[:, None]))


@jax.jit
def squared_error(stored: jax.Array, source: jax.Array) -> jax.Array:
    """The sums of squares of their difference, and of the source."""
    return jnp.stack([jnp.square(stored - source).sum(), jnp.square(source).sum()])


def rounding_errors(weights: jax.Array, bits: int) -> jax.Array:
    """What rounding in blocks of the usual length adds to float32 [rows, columns]."""
    block = next((size for size in (64, 32) if weights.shape[1] % size == 0), weights.shape[1])
    rounded = round_to_nearest(weights, bits=bits, block=block, symmetric=False, scale_type="f4")
    return rounded.dequantize() - weights


def sign_agreement(stored: jax.Array, source: jax.Array) -> jax.Array:
    """Of the weights larger than their row's usual: how many kept their sign, and how many flipped.

    Scaling rows and columns does not change it. Unrelated weights give two equal counts.
    """
    large = jnp.square(source) > jnp.square(source).mean(-1, keepdims=True) * 0.999
    return jnp.stack(
        [jnp.sum(large & (stored * source > 0)), jnp.sum(large & ~(stored * source >= 0))]
    )


@jax.jit
def token_losses(reference: jax.Array, logits: jax.Array, following: ArrayLike) -> jax.Array:
    """[4, tokens]: KL divergence from the reference in nats, whether their likeliest tokens agree,
    and the negative log likelihood of the following token under `logits` and `reference`.
    """
    expected, actual = jax.nn.log_softmax(reference), jax.nn.log_softmax(logits)
    kl = jnp.sum(jnp.exp(expected) * (expected - actual), axis=-1)
    chosen = jnp.arange(len(logits)), following
    agrees = reference.argmax(-1) == logits.argmax(-1)
    return jnp.stack([kl, agrees, -actual[chosen], -expected[chosen]])


@jax.jit
def relative_error(reference: jax.Array, logits: jax.Array) -> jax.Array:
    """For each token, over the logits that are not NaN. A shift of them all means nothing."""
    return jnp.nanstd(logits - reference, axis=-1) / jnp.std(reference, axis=-1)
