"""Finding each block's grid by trying several, weighted by how much each column matters."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxconv_kernels.fusion import materialize, platform
from jaxconv_kernels.grids import Grid, NestedGrid
from jaxconv_kernels.lanes import block_sums, chunk_rows, from_lanes, to_lanes
from jaxconv_kernels.products import mean
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.ranges import bounded_sums
from jaxconv_kernels.rounding import reciprocal

Cuts = Sequence[tuple[float, float]]
"""The shares of a block's range to cut from each end, at 4 bits. Coarser grids cut more."""

EVERY_CUT: Cuts = tuple(product((-0.02, 0.0, 0.02, 0.045, 0.08), (-0.02, 0.0, 0.02, 0.045, 0.08)))

_NO_CUT = np.zeros(2, np.float32)
_Fit = tuple[jax.Array, jax.Array, jax.Array]
"""For each block: the weighted squared error, the scale and the offset."""


def importance_of_gains(gains: jax.Array) -> jax.Array:
    """For the columns that follow a norm. A floor keeps any of them from being given up."""
    squares = jnp.square(gains / jnp.maximum(jnp.abs(gains).max(), 1e-30))
    return squares + 0.05 * mean(squares) + 1e-12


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
    blocks, shares = weights.reshape(len(weights), -1, grid.block), None
    if importance is not None:
        by_block = importance.reshape(-1, grid.block)
        shares = materialize(by_block / by_block.sum(-1, keepdims=True))
    low, high = grid.ends(blocks)
    trials = np.array(cuts, np.float32) * (15 / (2**grid.bits - 1)) ** 0.6
    choose = partial(_best, grid=grid, trials=trials, refits=refits)
    if not cuts:
        scale, offset = _trimmed(low, high, _NO_CUT, grid)
    elif len(trials) + refits == 1 and not isinstance(grid, NestedGrid):
        only = _trimmed(low, high, trials[0], grid)
        _, scale, offset = _refit(blocks, shares, *only, grid, scored=False)
    elif platform() == "cpu":
        scale, offset = _in_lanes(choose, blocks, shares, low, high, grid)
    else:
        scale, offset = choose(partial(_refit, blocks, shares, grid=grid), low, high)
    scale = jnp.where(jnp.isfinite(low) & jnp.isfinite(high), scale, jnp.nan)
    return grid.quantize(blocks, *materialize(grid.snap(*materialize((scale, offset)))))


def _trimmed(
    low: jax.Array, high: jax.Array, cut: jax.Array | np.ndarray, grid: Grid
) -> tuple[jax.Array, jax.Array]:
    if not grid.symmetric:
        scale = (high - low) * (1 - cut.sum()) / (2**grid.bits - 1)
        return scale, low + (high - low) * cut[0] + grid.half * scale
    # The larger end gets the extra code, by a negative scale if need be.
    far, near = jnp.maximum(high, -low), jnp.minimum(high, -low)
    far, near = far * (1 - 2 * cut[0]) / -grid.lowest, near * (1 - 2 * cut[1]) / (grid.half - 1)
    return jnp.maximum(far, near) * jnp.where(high > -low, -1, 1), jnp.zeros_like(far)


def _best(
    refit: Callable[[jax.Array, jax.Array], _Fit],
    low: jax.Array,
    high: jax.Array,
    grid: Grid,
    trials: np.ndarray,
    refits: int,
) -> tuple[jax.Array, jax.Array]:
    def attempt(index: jax.Array, best: _Fit) -> _Fit:
        fresh = _trimmed(low, high, jnp.asarray(trials)[jnp.minimum(index, len(trials) - 1)], grid)
        start = (jnp.where(index < len(trials), *p) for p in zip(fresh, best[1:], strict=True))
        fit = refit(*start)
        better = (fit[0] < best[0]) & grid.is_near(*fit[1:])
        error, scale, offset = (jnp.where(better, *pair) for pair in zip(fit, best, strict=True))
        return error, scale, offset

    start = (jnp.full_like(low, jnp.inf), *_trimmed(low, high, _NO_CUT, grid))
    best: _Fit = lax.fori_loop(0, len(trials) + refits, attempt, start)
    return best[1:]


def _in_lanes(
    choose: Callable[..., tuple[jax.Array, jax.Array]],
    blocks: jax.Array,
    shares: jax.Array | None,
    low: jax.Array,
    high: jax.Array,
    grid: Grid,
) -> tuple[jax.Array, jax.Array]:
    """Apply `choose`, which is `_best`, to a few rows at a time."""
    shape = (chunk_rows(len(blocks), blocks.size // len(blocks)), *blocks.shape[1:])
    shares = None if shares is None else to_lanes(jnp.broadcast_to(shares, shape), grid.block)

    def one(chunk: tuple[jax.Array, ...]) -> list[jax.Array]:
        lanes = to_lanes(lax.bitcast_convert_type(chunk[0], blocks.dtype), grid.block)
        refit = partial(_refit, lanes, shares, grid=grid, in_lanes=True)
        return [from_lanes(found, shape[:2]) for found in choose(refit, *map(to_lanes, chunk[1:]))]

    # As integers, or XLA would widen all 16-bit floats before the loop.
    words = lax.bitcast_convert_type(blocks, f"uint{8 * blocks.dtype.itemsize}")
    ends = (end.reshape(-1, *shape[:2]) for end in materialize((low, high)))
    scale, offset = lax.map(one, (words.reshape(-1, *shape), *ends))
    return scale.reshape(low.shape), offset.reshape(low.shape)


def _refit(
    blocks: jax.Array,
    shares: jax.Array | None,
    scale: jax.Array,
    offset: jax.Array,
    grid: Grid,
    *,
    in_lanes: bool = False,
    scored: bool = True,
) -> _Fit:
    """The least-squares grid for the codes that this one gives. Its error takes a further sum."""

    def each(values: jax.Array) -> jax.Array:
        return values if in_lanes else values[..., None]

    has_zero_point = grid.tied and not grid.symmetric
    if has_zero_point:
        offset = grid.nearest_offset(offset, scale, ())
    scale, offset, inverse = materialize((scale, offset, reciprocal(scale)))
    steps = (blocks.astype(jnp.float32) - each(offset)) * each(inverse)
    codes = jnp.clip(jnp.round(steps), grid.lowest, grid.half - 1)
    reach = 1 + grid.half / 4  # no trial cuts more steps than this
    miss, extent = jnp.clip((steps - codes) / reach, -1, 1), grid.half * (1 + has_zero_point)
    code = (codes + each(offset * inverse) if has_zero_point else codes) / extent
    terms = [code * code, code * miss, *(() if grid.tied else (code, miss))]
    terms += [miss * miss] * scored
    weighted = (term / grid.block if shares is None else term * shares for term in terms)
    spread, both, *means = (block_sums if in_lanes else bounded_sums)(*weighted)
    error = means.pop() if scored else jnp.zeros_like(spread)
    if means:
        spread, both = spread - means[0] ** 2, both - means[0] * means[1]
        error -= means[1] ** 2
    slope = jnp.where(spread > 1e-4, both / spread, 0)
    unit = reach * scale
    moved = unit * (means[1] - slope * means[0]) if means else offset * reach * slope / extent
    return (error - slope * both) * unit**2, scale + unit * slope / extent, offset + moved
