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
from jax.typing import DTypeLike

from jaxconv_kernels.products import product
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.rounding import reciprocal, storable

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


@partial(jax.jit, donate_argnums=0)
def regularize(moments: jax.Array, shrinkage: float, damping: float) -> jax.Array:
    """Takes a share off the correlations, and adds a share of the mean square to each square."""
    squares = jnp.diag(moments)
    raised = squares + damping * jnp.where(squares.any(), squares.mean(), 1)
    raised = lax.optimization_barrier(raised)
    return jnp.where(jnp.eye(len(squares), dtype=bool), raised, moments * (1 - shrinkage))


def factorize(hessian: jax.Array) -> Curvature:
    """`root` is not finite if it fails. The steps are apart, so that two copies exist at most."""
    rising = jnp.argsort(jnp.diag(hessian))
    root = _flipped(_cholesky(_reordered(hessian, rising).block_until_ready()).block_until_ready())
    return Curvature(hessian, rising[::-1], root)


_reordered = jax.jit(lambda matrix, order: lax.map(lambda row: matrix[row][order], order))
# LAPACK sees a transposed matrix, which for a symmetric one spares a copy on each side.
_cholesky = jax.jit(lambda m: lax.linalg.cholesky(m.T, symmetrize_input=False).T, donate_argnums=0)
_flipped = jax.jit(lambda matrix: matrix[::-1, ::-1])


@jax.jit
def solve(curvature: Curvature, rows: jax.Array) -> jax.Array:
    """`rows` times the inverse of the Hessian."""
    ordered = solve_triangular(curvature.root, rows.T[curvature.order], trans="T", lower=True)
    ordered = solve_triangular(curvature.root, ordered, lower=True)
    return ordered[jnp.argsort(curvature.order)].T


def gptq(
    weights: jax.Array, curvature: Curvature, grids: Quantized, scale_type: DTypeLike
) -> Quantized:
    """Choose codes on `grids`, then refit the grids and revisit the codes in turn."""
    rows, _, block = grids.codes.shape
    bits, symmetric, order = grids.bits, grids.offset is None, curvature.order
    columns, scale = weights.T, grids.scale.T
    offset = jnp.zeros_like(scale) if grids.offset is None else grids.offset.T

    ordered = (columns[order], scale[order // block], offset[order // block])
    first = _sweep(curvature.root, *ordered, jnp.zeros_like(columns), bits)
    codes, errors = (values[jnp.argsort(order)] for values in first)

    def refine(_: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        codes, scale, offset, errors = state
        scale, offset, errors = _refit(
            curvature.hessian, codes, scale, offset, errors, symmetric, scale_type
        )
        spread = (jnp.repeat(values, block, axis=0) for values in (scale, offset))
        codes, errors = _sweep(curvature.hessian, columns, next(spread), next(spread), errors, bits)
        return codes, scale, offset, errors

    codes, scale, offset, _ = lax.fori_loop(0, _REFINEMENTS, refine, (codes, scale, offset, errors))
    codes = codes.T.astype(jnp.int8).reshape(rows, -1, block)
    return Quantized(codes, scale.T, None if symmetric else offset.T, bits)


def _sweep(
    coupling: jax.Array,
    weights: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    errors: jax.Array,
    bits: int,
) -> tuple[jax.Array, jax.Array]:
    """Give each column in turn the codes that bring its `coupling @ errors` nearest to zero.

    With the Hessian's root and no errors yet, that is GPTQ. With the Hessian, it is one round of
    coordinate descent.
    """
    count, half = len(weights), 2 ** (bits - 1)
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
            code = jnp.clip(jnp.round((wanted - base) * reciprocal(step)), -half, half - 1)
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
    symmetric: bool,
    scale_type: DTypeLike,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Give each block in turn the scale and offset of least loss."""
    block = len(codes) // len(scale)

    def total(values: jax.Array) -> jax.Array:
        return product("i,ir->r", jnp.ones(block), values)  # far quicker on a CPU than a sum

    def one(
        errors: jax.Array, given: tuple[jax.Array, ...]
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        start, step, base = given
        links, own, old = (
            lax.dynamic_slice_in_dim(values, start, block) for values in (hessian, codes, errors)
        )
        inner = lax.dynamic_slice_in_dim(links, start, block, axis=1)
        pulls, bent = product("ij,jr->ir", links, errors), product("ij,jr->ir", inner, own)
        spread, both, flat = total(own * bent), total(bent), inner.sum()
        along, across, least = total(own * pulls), total(pulls), 1e-4 * spread
        if not symmetric:
            spread, along = spread - both * both / flat, along - across * both / flat
        new_step = storable(step + jnp.where(spread > least, along / spread, 0), scale_type)
        new_base = base
        if not symmetric:
            new_base = storable(base + (across - (new_step - step) * both) / flat, scale_type)
        new = old - own * (new_step - step) - (new_base - base)
        return lax.dynamic_update_slice_in_dim(errors, new, start, 0), (new_step, new_base)

    starts = jnp.arange(0, len(codes), block)
    errors, (scale, offset) = lax.scan(one, errors, (starts, scale, offset))
    return scale, offset, errors
