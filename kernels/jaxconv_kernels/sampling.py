"""Drawing tokens from logits."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxconv_kernels.fusion import repeatable

_RUN = 256


@repeatable
def draw(logits: jax.Array, uniform: ArrayLike, temperature: float) -> jax.Array:
    """The token at which the cumulative probability passes `uniform`, from 0 to 1.

    It finds a run of tokens first: a running sum, or noise, over all of them costs more than
    a small model's layers.
    """
    count = logits.shape[-1]
    weights = jnp.exp((logits - logits.max(-1, keepdims=True)) / temperature)
    padded = jnp.pad(weights, [(0, 0)] * (logits.ndim - 1) + [(0, -count % _RUN)])
    runs = padded.reshape(*logits.shape[:-1], -1, _RUN)
    run, rest = _passing(runs.sum(-1), jnp.asarray(uniform))
    token, _ = _passing(jnp.take_along_axis(runs, run[..., None, None], -2)[..., 0, :], rest)
    return jnp.minimum(run * _RUN + token, count - 1)


def _passing(weights: jax.Array, share: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The index that this share of the total falls in, and how far into its weight."""
    sums = jnp.cumsum(weights, -1)
    target = share[..., None] * sums[..., -1:]
    index = jnp.argmax((sums > target) | (sums == sums[..., -1:]), -1, keepdims=True)
    weight, end = (jnp.take_along_axis(values, index, -1) for values in (weights, sums))
    return index[..., 0], jnp.clip(1 - (end - target) / weight, 0, 1)[..., 0]
