from functools import partial

import jax
import ml_dtypes
import numpy as np
import pytest

import jaxconv
from jaxconv import JaxconvError
from jaxconv_kernels.ranges import extremes
from jaxconv_kernels.rounding import round_to_nearest

DTYPES = [ml_dtypes.bfloat16, np.float16, np.float32]


def random_weights(seed, dtype=np.float32, shape=(24, 192)):
    rng = np.random.default_rng(seed)
    spread = 10 ** rng.uniform(-4, 2, (shape[0], 1))
    return (spread * (rng.standard_t(4, shape) + rng.normal(size=(shape[0], 1)))).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_extremes_equal_numpys(dtype):
    weights = random_weights(0, dtype)
    weights[1], weights[2] = -abs(weights[1]), abs(weights[2])
    low, high = jax.jit(extremes)(weights)
    np.testing.assert_array_equal(low, weights.astype(np.float32).min(1))
    np.testing.assert_array_equal(high, weights.astype(np.float32).max(1))


@pytest.mark.parametrize(
    ("bits", "sym"), [(b, s) for b in range(1, 9) for s in (False, True) if (b, s) != (1, True)]
)
def test_codes_are_nearest_on_a_grid_that_spans_the_block(bits, sym):
    block, scale_bits = (32, 0, 64)[bits % 3], (16, 32)[(bits + sym) % 2]
    weights = random_weights(bits, DTYPES[bits % 3])
    result = jaxconv.quantize(weights, bits=bits, block=block, sym=sym, scale_bits=scale_bits)

    blocks = weights.astype(np.float64).reshape(24, -1, block or 192)
    low, high, half = blocks.min(-1), blocks.max(-1), 2 ** (bits - 1)
    step = np.maximum(high / (half - 1), -low / half) if sym else (high - low) / (2 * half - 1)
    scale = np.asarray(result.scale, np.float64)
    assert result.scale.dtype == f"float{scale_bits}"
    assert (scale >= step * (1 - 1e-6)).all()
    np.testing.assert_allclose(scale, step, rtol=1e-3, atol=6e-8)
    if not sym:
        np.testing.assert_allclose(
            result.offset, low + half * scale, rtol=5e-4, atol=1e-5 * step.max()
        )

    offset = 0 if sym else np.asarray(result.offset, np.float64)[..., None]
    exact = np.clip((blocks - offset) / scale[..., None], -half, half - 1)
    assert abs(np.asarray(result.codes) - exact).max() <= 0.5 + 1e-4
    expected = (np.asarray(result.codes) * scale[..., None] + offset).reshape(24, 192)
    assert (abs(result.dequantize() - expected) <= 1e-6 * abs(expected).max(1, keepdims=True)).all()


@pytest.mark.parametrize("scale_bits", [16, 32])
@pytest.mark.parametrize(("bits", "sym"), [(4, False), (4, True), (8, False), (8, True)])
def test_degenerate_blocks_stay_finite_and_close(bits, sym, scale_bits):
    noise = np.random.default_rng(0).normal(size=64)
    outlier = np.where(np.arange(64) == 7, 1e5, noise)
    rows = [
        0 * noise,
        0 * noise + 0.3,
        0 * noise - 7,
        noise * 1e-11,
        noise * 1e-38,
        outlier,
        -outlier,
    ]
    weights = np.array(rows, np.float32)
    restored = jaxconv.quantize(weights, bits=bits, sym=sym, scale_bits=scale_bits).dequantize()
    floor = 6e-8 if scale_bits == 16 else 1e-37
    allowed = abs(weights).max(1) * (0.5 / (2 ** (bits - 1) - 1) + 1e-3) + floor
    assert (abs(np.asarray(restored) - weights).max(1) <= allowed).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_refused(dtype, value):
    weights = random_weights(1, dtype)
    weights[5, 77] = value
    with pytest.raises(JaxconvError, match="NaN or an infinity"):
        jaxconv.quantize(weights)


@pytest.mark.parametrize("values", [np.full(64, 1e5), np.linspace(-1e6, 1e6, 64)])
def test_a_scale_or_offset_that_overflows_is_refused(values):
    with pytest.raises(JaxconvError, match="too large for float16"):
        jaxconv.quantize(values)
    restored = jaxconv.quantize(values, scale_bits=32).dequantize()
    assert abs(restored - values).max() <= np.ptp(values) / 30 * 1.001


def test_a_block_that_does_not_fit_is_refused():
    with pytest.raises(JaxconvError, match="blocks of 64 do not fit"):
        jaxconv.quantize(np.ones((2, 100)))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_rounding_lowers_for_accelerators(platform):
    kernel = partial(round_to_nearest, bits=4, block=64, symmetric=False, scale_type="float16")
    function = jax.jit(lambda weights: kernel(weights).codes)
    exported = jax.export.export(function, platforms=[platform])(random_weights(0))
    assert exported.out_avals[0].shape == (24, 3, 64)
