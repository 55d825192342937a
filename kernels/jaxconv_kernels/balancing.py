"""Factors for a matrix's columns that make it easier to round. Its input gets their inverse.

Columns that share a factor are given as `groups`: for each column, the index of its factor.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxconv_kernels.products import product

# Neighbouring values are divided by a factor, and must stay within float16 on phones.
_GREATEST_FACTOR = 16.0
_AWQ_TRIALS = 20


def balancing_factors(weights: jax.Array, squares: jax.Array, groups: jax.Array) -> jax.Array:
    """Even out the columns' sizes, leaning a little toward those with large inputs."""
    sizes, squares = _pooled(_column_sizes(weights), groups), _pooled(squares, groups)
    return _centred(0.25 * _log(squares) / 2 - 0.6 * _log(sizes) / 2)


def awq_factors(
    weights: jax.Array,
    moments: jax.Array,
    groups: jax.Array,
    rounded: Callable[[jax.Array], jax.Array],
) -> jax.Array:
    """AWQ (Lin et al., 2023): the mix of input and weight sizes with the least output error."""
    inputs = _log(_pooled(jnp.diag(moments), groups)) / 2
    sizes = _log(_pooled(_column_sizes(weights), groups)) / 2

    def factors(lean: jax.Array) -> jax.Array:
        return _centred(lean * inputs - (1 - lean) * sizes)

    def loss(lean: jax.Array) -> jax.Array:
        errors = rounded(weights * factors(lean)) / factors(lean) - weights
        return jnp.vdot(product("ri,ij->rj", errors, moments), errors)

    leans = jnp.arange(_AWQ_TRIALS) / _AWQ_TRIALS
    return factors(leans[jnp.argmin(lax.map(loss, leans))])


def _column_sizes(weights: jax.Array) -> jax.Array:
    """Mean squares, with every row counting the same."""
    squares = jnp.square(weights)
    lengths = squares.sum(-1)
    return product("r,ri->i", jnp.where(lengths > 0, 1 / lengths, 0), squares)


def _pooled(values: jax.Array, groups: jax.Array) -> jax.Array:
    return jnp.zeros_like(values).at[groups].add(values)[groups]


def _log(values: jax.Array) -> jax.Array:
    """With a floor, for channels that are never used."""
    return jnp.log(values + 1e-4 * jnp.median(values) + 1e-30)


def _centred(logs: jax.Array) -> jax.Array:
    return jnp.clip(jnp.exp(logs - jnp.median(logs)), 1 / _GREATEST_FACTOR, _GREATEST_FACTOR)
