"""GPTQ (Frantar et al., 2022): rounding column by column, with later ones making up for it.

The loss is `error @ hessian @ error` for each row. Inside, weights are [columns, rows], so that
one column of all rows is one vector.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxconv_kernels.fusion import each, repeatable
from jaxconv_kernels.grids import Grid, Units
from jaxconv_kernels.products import mean, product, total
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.rounding import reciprocal

_PANEL = 32
_REFINEMENTS = 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Curvature:
    hessian: jax.Array
    order: jax.Array
    """The columns, from the most active down."""
    root: jax.Array
    """Lower triangular. `root.T @ root` is the Hessian in that order."""


@partial(repeatable, donate_argnums=0)
def regularize(moments: jax.Array, shrinkage: float, damping: float) -> jax.Array:
    """Takes a share off the correlations, and adds a share of the mean square to each square."""
    squares = jnp.diag(moments)
    raised = squares + damping * jnp.where(squares.any(), mean(squares), 1)
    raised = lax.optimization_barrier(raised)
    return jnp.where(jnp.eye(len(squares), dtype=bool), raised, moments * (1 - shrinkage))


def factorize(hessian: jax.Array) -> Curvature:
    """`root` is not finite if it fails. The steps are apart, so that two copies exist at most."""
    rising = jnp.argsort(jnp.diag(hessian))
    root = _flipped(_cholesky(_reordered(hessian, rising).block_until_ready()).block_until_ready())
    return Curvature(hessian, rising[::-1], root)


_reordered = jax.jit(lambda matrix, order: each(lambda row: matrix[row][order], order))
# LAPACK sees a transposed matrix, which for a symmetric one spares a copy on each side.
_cholesky = jax.jit(lambda m: lax.linalg.cholesky(m.T, symmetrize_input=False).T, donate_argnums=0)
_flipped = jax.jit(lambda matrix: matrix[::-1, ::-1])


@repeatable
def solve(curvature: Curvature, rows: jax.Array) -> jax.Array:
    """`rows` times the inverse of the Hessian."""
    ordered = solve_triangular(curvature.root, rows.T[curvature.order], trans="T", lower=True)
    ordered = solve_triangular(curvature.root, ordered, lower=True)
    return ordered[jnp.argsort(curvature.order)].T


@repeatable
def corrected(weights: jax.Array, correction: jax.Array) -> jax.Array:
    return weights + product("ri,ij->rj", weights, correction)


def gptq(weights: jax.Array, curvature: Curvature, start: Quantized, grid: Grid) -> Quantized:
    """Choose codes on the grids of `start`, then refit the grids and revisit the codes in turn."""
    block, order = grid.block, curvature.order
    columns, scale = weights.T, start.scale.T
    offset = jnp.zeros_like(scale) if start.offset is None else start.offset.T
    units = tuple(unit.T for unit in grid.units(start.scale, offset.T))

    ordered = (columns[order], scale[order // block], offset[order // block])
    first = _sweep(curvature.root, *ordered, jnp.zeros_like(columns), grid)
    codes, errors = (values[jnp.argsort(order)] for values in first)

    def refine(_: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        codes, scale, offset, errors = state
        scale, offset, errors = _refit(curvature.hessian, codes, scale, offset, errors, grid, units)
        spread = (jnp.repeat(values, block, axis=0) for values in (scale, offset))
        codes, errors = _sweep(curvature.hessian, columns, next(spread), next(spread), errors, grid)
        return codes, scale, offset, errors

    codes, scale, offset, _ = lax.fori_loop(0, _REFINEMENTS, refine, (codes, scale, offset, errors))
    codes = codes.T.astype(jnp.int8).reshape(start.codes.shape)
    return Quantized(codes, scale.T, None if grid.symmetric else offset.T, grid.bits)


def _sweep(
    coupling: jax.Array,
    weights: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    errors: jax.Array,
    grid: Grid,
) -> tuple[jax.Array, jax.Array]:
    """Give each column in turn the codes that bring its `coupling @ errors` nearest to zero.

    With the Hessian's root and no errors yet, that is GPTQ. With the Hessian, it is one round of
    coordinate descent.
    """
    count = len(weights)
    size = max(n for n in range(1, _PANEL + 1) if count % n == 0)

    def panel(errors: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        links, *own = (
            lax.dynamic_slice_in_dim(values, start, size)
            for values in (coupling, weights, scale, offset, errors)
        )
        inner = lax.dynamic_slice_in_dim(links, start, size, axis=1)

        def column(pulls: jax.Array, given: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            index, link, weight, step, base, old = given
            wanted = weight - old + pulls[index] / link[index]
            code = jnp.round((wanted - base) * reciprocal(step)).clip(grid.lowest, grid.half - 1)
            return pulls + link[:, None] * (weight - code * step - base - old), code

        pulls = product("ij,jr->ir", links, errors)
        _, codes = lax.scan(column, pulls, (jnp.arange(size), inner.T, *own))
        new = own[0] - codes * own[1] - own[2]
        return lax.dynamic_update_slice_in_dim(errors, new, start, 0), codes

    errors, codes = lax.scan(panel, errors, jnp.arange(0, count, size))
    return codes.reshape(weights.shape), errors


def _refit(
    hessian: jax.Array,
    codes: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    errors: jax.Array,
    grid: Grid,
    units: Units,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Give each block in turn the scale and offset of least loss."""
    block = grid.block

    def one(
        errors: jax.Array, given: tuple[jax.Array, jax.Array, jax.Array, Units]
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        start, step, base, units = given
        links, own, old = (
            lax.dynamic_slice_in_dim(values, start, block) for values in (hessian, codes, errors)
        )
        zero = jnp.round(base * reciprocal(step))
        moving = own + zero if grid.tied and not grid.symmetric else own
        inner = lax.dynamic_slice_in_dim(links, start, block, axis=1)
        pulls, bent = product("ij,jr->ir", links, errors), product("ij,jr->ir", inner, moving)
        spread, both, flat = total(moving * bent), total(bent), inner.sum(-1).sum()
        along, across, least = total(moving * pulls), total(pulls), 1e-4 * spread
        if not grid.tied:
            spread, along = spread - both * both / flat, along - across * both / flat
        new_step = grid.nearest_scale(step + jnp.where(spread > least, along / spread, 0), units)
        new_base = zero * new_step
        if not grid.tied:
            wanted = base + (across - (new_step - step) * both) / flat
            new_base = grid.nearest_offset(wanted, new_step, units)
        new = old - own * (new_step - step) - (new_base - base)
        return lax.dynamic_update_slice_in_dim(errors, new, start, 0), (new_step, new_base)

    starts = jnp.arange(0, len(codes), block)
    errors, (scale, offset) = lax.scan(one, errors, (starts, scale, offset, units))
    return scale, offset, errors
