"""Finding each block's grid by trying several, weighted by how much each column matters."""

from collections.abc import Sequence
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.grids import Grid, NestedGrid
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.ranges import bounded_sums
from jaxconv_kernels.rounding import reciprocal

Cuts = Sequence[tuple[float, float]]
"""The shares of a block's range to cut from each end, at 4 bits. Coarser grids cut more."""

EVERY_CUT: Cuts = tuple(product((-0.02, 0.0, 0.02, 0.045, 0.08), (-0.02, 0.0, 0.02, 0.045, 0.08)))

_Fit = tuple[jax.Array, jax.Array, jax.Array]
"""For each block: the weighted squared error, the scale and the offset."""


def importance_of_gains(gains: jax.Array) -> jax.Array:
    """For the columns that follow a norm. A floor keeps any of them from being given up."""
    squares = jnp.square(gains / jnp.maximum(jnp.abs(gains).max(), 1e-30))
    return squares + 0.05 * squares.mean() + 1e-12


def quick_search(weights: jax.Array, grid: Grid, importance: jax.Array | None = None) -> Quantized:
    """For no data, and with as many trials as the grid repays. 8 bits are not worth one."""
    if not isinstance(grid, NestedGrid):
        cuts = [(0.0, 0.0) if grid.symmetric else (0.015, 0.015)] * (grid.bits < 8)
    elif grid.symmetric:
        cuts = [(cut, cut) for cut in np.linspace(-0.13, 0.03, 6)]
    else:
        cuts = [*product((-0.01, 0.02, 0.05), (-0.01, 0.02, 0.05))]
    return search(weights, importance, grid, cuts, refits=len(cuts) // 9)


def search(
    weights: jax.Array,
    importance: jax.Array | None,
    grid: Grid,
    cuts: Cuts = EVERY_CUT,
    refits: int = 2,
) -> Quantized:
    """Quantize [rows, columns], each row of whole nests. Without `cuts`, grids span their blocks.

    Scales are float32 that `grid` can store, or NaN for a block that is not finite.
    """
    blocks = weights.reshape(len(weights), -1, grid.block)
    low, high = grid.ends(blocks)
    half, top = grid.half, 2**grid.bits - 1
    shares: jax.Array | float = 1 / grid.block
    if importance is not None:
        by_block = importance.reshape(-1, grid.block)
        shares = materialize(by_block / by_block.sum(-1, keepdims=True))

    def trimmed(cut: jax.Array | np.ndarray) -> tuple[jax.Array, jax.Array]:
        if not grid.symmetric:
            scale = (high - low) * (1 - cut.sum()) / top
            return scale, low + (high - low) * cut[0] + half * scale
        # The larger end gets the extra code, by a negative scale if need be.
        far, near = jnp.maximum(high, -low), jnp.minimum(high, -low)
        far, near = far * (1 - 2 * cut[0]) / -grid.lowest, near * (1 - 2 * cut[1]) / (half - 1)
        return jnp.maximum(far, near) * jnp.where(high > -low, -1, 1), jnp.zeros_like(far)

    trials = np.array(cuts, np.float32) * (15 / top) ** 0.6

    def attempt(index: jax.Array, best: _Fit) -> _Fit:
        fresh = trimmed(jnp.asarray(trials)[jnp.minimum(index, len(trials) - 1)])
        start = (jnp.where(index < len(trials), *p) for p in zip(fresh, best[1:], strict=True))
        fit = _refit(blocks, shares, next(start), next(start), grid)
        better = (fit[0] < best[0]) & grid.is_near(*fit[1:])
        error, scale, offset = (jnp.where(better, *pair) for pair in zip(fit, best, strict=True))
        return error, scale, offset

    scale, offset = trimmed(jnp.zeros(2))
    if len(trials) + refits == 1 and not isinstance(grid, NestedGrid):
        _, scale, offset = _refit(blocks, shares, *trimmed(trials[0]), grid, scored=False)
    elif cuts:
        start = (jnp.full_like(low, jnp.inf), scale, offset)
        _, scale, offset = lax.fori_loop(0, len(trials) + refits, attempt, start)
    scale = jnp.where(jnp.isfinite(low) & jnp.isfinite(high), scale, jnp.nan)
    return grid.quantize(blocks, *materialize(grid.snap(*materialize((scale, offset)))))


def _refit(
    blocks: jax.Array,
    shares: jax.Array | float,
    scale: jax.Array,
    offset: jax.Array,
    grid: Grid,
    scored: bool = True,
) -> _Fit:
    """The least-squares grid for the codes that this one gives. Its error takes a further sum."""
    has_zero_point = grid.tied and not grid.symmetric
    if has_zero_point:
        offset = grid.nearest_offset(offset, scale, ())
    scale, offset, inverse = materialize((scale, offset, reciprocal(scale)))
    steps = (blocks.astype(jnp.float32) - offset[..., None]) * inverse[..., None]
    codes = jnp.clip(jnp.round(steps), grid.lowest, grid.half - 1)
    reach = 1 + grid.half / 4  # no trial cuts more steps than this
    miss, extent = jnp.clip((steps - codes) / reach, -1, 1), grid.half * (1 + has_zero_point)
    code = (codes + (offset * inverse)[..., None] if has_zero_point else codes) / extent
    terms = [code * code, code * miss, *(() if grid.tied else (code, miss)), miss * miss]
    spread, both, *means = bounded_sums(
        *(shares * term for term in terms[: None if scored else -1])
    )
    error = means.pop() if scored else jnp.zeros_like(spread)
    if means:
        spread, both = spread - means[0] ** 2, both - means[0] * means[1]
        error -= means[1] ** 2
    slope = jnp.where(spread > 1e-4, both / spread, 0)
    unit = reach * scale
    moved = unit * (means[1] - slope * means[0]) if means else offset * reach * slope / extent
    return (error - slope * both) * unit**2, scale + unit * slope / extent, offset + moved
