"""The kernels of the other methods, against plain references and on hard blocks."""

from functools import partial

import jax
import numpy as np
import pytest

from jaxconv_kernels import gptq as kernel
from jaxconv_kernels.balancing import awq_factors, balancing_factors
from jaxconv_kernels.grids import BalancedGrid, Grid, LeastGrid, NestedGrid, ZeroPointGrid
from jaxconv_kernels.hqq import hqq
from jaxconv_kernels.rounding import round_to_nearest
from jaxconv_kernels.search import importance_of_gains, search

ROWS, COLUMNS = 48, 96


def problem(seed, columns=COLUMNS):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(400, 24)) @ rng.normal(size=(24, columns))
    inputs = (inputs + rng.normal(size=inputs.shape)) * rng.lognormal(size=columns)
    return rng.standard_t(5, (ROWS, columns)).astype("f4"), (inputs.T @ inputs).astype("f4")


def grid(bits=4, block=32, symmetric=False):
    return {"bits": bits, "block": block, "symmetric": symmetric, "scale_type": "float16"}


def loss(result, weights, hessian):
    errors = np.asarray(result.dequantize(), np.float64) - weights
    return ((errors @ hessian) * errors).sum(1)


def fitted(weights, hessian, options, kind=Grid):
    curvature, own = kernel.factorize(hessian), kind(**options)
    grids = jax.jit(search, static_argnums=2)(weights, np.diag(hessian), own)
    return grids, jax.jit(kernel.gptq, static_argnums=3)(weights, curvature, grids, own)


@pytest.mark.parametrize(
    "options", [grid(), grid(1), grid(2, 96, True), grid(3, 4), grid(8, 48, True)], ids=str
)
def test_each_step_lowers_its_loss(options):
    weights, hessian = problem(options["bits"])
    diagonal, plain = np.diag(np.diag(hessian)), round_to_nearest(weights, **options)
    searched, best = fitted(weights, hessian, options)
    assert loss(searched, weights, diagonal).sum() < 0.9 * loss(plain, weights, diagonal).sum()
    assert loss(best, weights, hessian).sum() < 0.5 * loss(searched, weights, hessian).sum()
    for result in (searched, best):
        half = 2 ** (options["bits"] - 1)
        assert -half <= result.codes.min() and int(result.codes.max()) < half
        assert (result.offset is None) == options["symmetric"]
        np.testing.assert_array_equal(result.scale, np.float16(result.scale))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (LeastGrid, grid()),
        (ZeroPointGrid, grid()),
        (BalancedGrid, grid(8, 32, True)),
        (NestedGrid, grid()),
        (NestedGrid, grid(6, 16, True)),
    ],
)
def test_results_lie_on_the_grids_that_formats_store(kind, options):
    weights, hessian = problem(5, 256)
    weights[0], weights[1], weights[2] = 0, 0.37, weights[2] * 1e-5
    own = kind(**options)
    searched, best = fitted(weights, hessian, options, kind)
    assert loss(best, weights, hessian).sum() < 0.5 * loss(searched, weights, hessian).sum()
    for result in (searched, best):
        offset = 0 * result.scale if own.symmetric else result.offset
        scale, snapped = jax.jit(own.snap)(result.scale, offset)
        np.testing.assert_array_equal(scale, result.scale)
        np.testing.assert_allclose(snapped, offset, atol=1e-6)
        assert result.codes.min() >= own.lowest
    assert np.abs(searched.dequantize() - weights)[:3].max() < 0.01


def test_the_first_sweep_is_gptq_as_published(monkeypatch):
    monkeypatch.setattr(kernel, "_REFINEMENTS", 0)
    weights, hessian = problem(0)
    grids = round_to_nearest(weights, **grid() | {"scale_type": "float32"})
    actual = kernel.gptq(weights, kernel.factorize(hessian), grids, Grid(4, 32, False, "float32"))

    rest, codes, left = weights.astype(np.float64), np.zeros(weights.shape), list(range(COLUMNS))
    for column in np.argsort(-np.diag(hessian)):
        scale, offset = (np.asarray(v)[:, column // 32] for v in (grids.scale, grids.offset))
        codes[:, column] = np.rint((rest[:, column] - offset) / scale).clip(-8, 7)
        error = rest[:, column] - codes[:, column] * scale - offset
        inverse = np.linalg.inv(hessian[np.ix_(left, left)].astype(np.float64))[left.index(column)]
        rest[:, left] -= np.outer(error / inverse[left.index(column)], inverse)
        left.remove(column)
    assert (actual.codes.reshape(codes.shape) == codes).mean() > 0.99


def test_solving_by_the_factors():
    weights, hessian = problem(1)
    solved = kernel.solve(kernel.factorize(hessian), weights @ hessian)
    np.testing.assert_allclose(solved, weights, atol=0.02)


@pytest.mark.parametrize("symmetric", [False, True])
def test_degenerate_blocks_stay_finite_and_close(symmetric):
    weights, hessian = problem(2)
    weights[0], weights[1] = 0, 0.37
    weights[2] *= 1e-11
    weights[3] *= 1e-38
    weights[4, 5] = 1e5
    options = grid(symmetric=symmetric)
    results = [
        *fitted(weights, hessian, options),
        *([] if symmetric else [hqq(weights, **options)]),
    ]
    for result in results:
        errors = np.abs(result.dequantize() - weights)
        assert errors[:4].max() < 1e-3
        assert errors[4, 5] < 1e4 and np.isfinite(errors).all()


@pytest.mark.parametrize("spread", [0.02, 3.0])
def test_hqq_follows_the_published_iteration(spread):
    weights = problem(3)[0] * spread
    blocks = weights.reshape(-1, 32).astype(np.float64)
    inverse = 15 / np.ptp(blocks, axis=1, keepdims=True)
    zero, least = np.rint(-blocks.min(1, keepdims=True) * inverse), np.inf
    for _ in range(20):
        codes = np.rint(blocks * inverse + zero).clip(0, 15)
        error = blocks - (codes - zero) / inverse
        least = np.minimum(least, np.abs(error).sum(1))
        outliers = np.sign(error) * np.maximum(
            np.abs(error) - (np.abs(error) + 1e-30) ** -0.3 / 10, 0
        )
        zero = (codes - (blocks - outliers) * inverse).mean(1, keepdims=True)
    actual = np.abs(hqq(weights, **grid()).dequantize() - weights).sum()
    assert actual == pytest.approx(least.sum(), rel=0.005)
    assert actual < np.abs(round_to_nearest(weights, **grid()).dequantize() - weights).sum()


def test_factors_are_shared_within_groups_and_lower_the_loss():
    weights, hessian = problem(4)
    weights *= np.random.default_rng(0).lognormal(0, 0.5, COLUMNS).astype("f4")
    plain = partial(round_to_nearest, **grid())

    def after(factors):
        return loss(
            plain(weights * factors), weights * factors, hessian / np.outer(factors, factors)
        )

    for choose in (
        partial(balancing_factors, weights, np.diag(hessian)),
        partial(awq_factors, weights, hessian, rounded=lambda w: plain(w).dequantize()),
    ):
        assert after(choose(np.arange(COLUMNS))).sum() < 0.7 * after(np.ones(COLUMNS, "f4")).sum()
        np.testing.assert_array_equal(*choose(np.arange(COLUMNS) % 48).reshape(2, 48))


@pytest.mark.parametrize(("rows", "block"), [(48, 32), (7, 96), (5, 12), (3, 11)])
def test_a_cpus_layout_finds_the_grids_that_an_accelerators_does(rows, block, monkeypatch):
    weights, hessian = problem(5, 3 * block)
    find = partial(search, weights[:rows], np.diag(hessian), Grid(**grid(block=block)))
    in_lanes = find().dequantize()
    monkeypatch.setattr("jaxconv_kernels.search.platform", lambda: "gpu")
    np.testing.assert_allclose(in_lanes, find().dequantize(), atol=0.01)


@pytest.mark.parametrize("shape", [(4,), (1, 4)])
def test_a_column_with_no_gain_keeps_some_importance(shape):
    importance = importance_of_gains(np.array([0, 1, -2, 0], np.float32).reshape(shape))
    np.testing.assert_allclose(importance.ravel(), np.array([0, 0.25, 1, 0]) + 0.05 * 1.25 / 4)
