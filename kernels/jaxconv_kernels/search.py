"""Finding each block's grid by trying several, weighted by how much each column matters."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.ranges import bounded_sums, extremes
from jaxconv_kernels.rounding import nearest_codes, reciprocal, storable

# The shares of a block's range to cut from each end, at 4 bits. Coarser grids cut more.
_CUTS = (-0.02, 0.0, 0.02, 0.045, 0.08)
_REFITS = 2

_Fit = tuple[jax.Array, jax.Array, jax.Array]
"""For each block: the weighted squared error, the scale and the offset."""


def search(
    weights: jax.Array,
    importance: jax.Array,
    *,
    bits: int,
    block: int,
    symmetric: bool,
    scale_type: DTypeLike,
) -> Quantized:
    """Quantize float32 [rows, columns]. Scales are float32 that `scale_type` holds."""
    blocks = materialize(weights.reshape(len(weights), -1, block))
    shares = importance.reshape(-1, block)
    shares = materialize(shares / shares.sum(-1, keepdims=True))
    low, high = extremes(blocks)
    half, top = 2 ** (bits - 1), 2**bits - 1

    def grid(cuts: jax.Array) -> tuple[jax.Array, jax.Array]:
        if not symmetric:
            scale = (high - low) * (1 - cuts.sum()) / top
            return scale, low + (high - low) * cuts[0] + half * scale
        # The larger end gets the extra code, by a negative scale if need be.
        far, near = jnp.maximum(high, -low), jnp.minimum(high, -low)
        scale = jnp.maximum(far * (1 - 2 * cuts[0]) / half, near * (1 - 2 * cuts[1]) / (half - 1))
        return jnp.where(high > -low, -scale, scale), jnp.zeros_like(scale)

    def better(best: _Fit, scale: jax.Array, offset: jax.Array) -> _Fit:
        fit = _refit(blocks, shares, *materialize((scale, offset)), bits, symmetric)
        error, scale, offset = (
            jnp.where(fit[0] < best[0], *pair) for pair in zip(fit, best, strict=True)
        )
        return error, scale, offset

    trials = np.array(list(product(_CUTS, _CUTS)), np.float32) * (15 / top) ** 0.6

    def attempt(index: jax.Array, best: _Fit) -> _Fit:
        fresh = grid(jnp.asarray(trials)[jnp.minimum(index, len(trials) - 1)])
        start = (jnp.where(index < len(trials), *p) for p in zip(fresh, best[1:], strict=True))
        return better(best, *start)

    start = (jnp.full_like(low, jnp.inf), *grid(jnp.zeros(2)))
    _, scale, offset = lax.fori_loop(0, len(trials) + _REFITS, attempt, start)
    scale, offset = storable(scale, scale_type), None if symmetric else storable(offset, scale_type)
    return Quantized(nearest_codes(blocks, scale, offset, bits), scale, offset, bits)


def _refit(
    blocks: jax.Array,
    shares: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    bits: int,
    symmetric: bool,
) -> _Fit:
    """The least-squares grid for the codes that this one gives."""
    half = 2 ** (bits - 1)
    steps = (blocks - offset[..., None]) * materialize(reciprocal(scale))[..., None]
    codes = jnp.clip(jnp.round(steps), -half, half - 1)
    reach = 1 + half / 4  # no trial cuts more steps than this
    code, miss = codes / half, jnp.clip((steps - codes) / reach, -1, 1)
    terms = (code, miss, code * code, code * miss, miss * miss)
    mean_code, mean_miss, spread, both, error = bounded_sums(*(shares * term for term in terms))
    if not symmetric:
        spread, both = spread - mean_code**2, both - mean_code * mean_miss
        error -= mean_miss**2
    slope = jnp.where(spread > 1e-4, both / spread, 0)
    unit = reach * scale
    moved = offset if symmetric else offset + unit * (mean_miss - slope * mean_code)
    return (error - slope * both) * unit**2, scale + unit * slope / half, moved
