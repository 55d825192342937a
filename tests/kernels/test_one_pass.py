"""The Pallas kernel, in Pallas's interpreter."""

from functools import partial

import numpy as np
import pytest
from jax.experimental import pallas

from jaxconv_kernels.one_pass import available, round_and_pack
from jaxconv_kernels.packing import pack
from jaxconv_kernels.rounding import round_to_nearest


@pytest.mark.skipif(not available(), reason="this JAX has no Triton back end")
@pytest.mark.parametrize(
    ("bits", "block", "symmetric", "scale_type"),
    [(4, 64, False, "float16"), (8, 128, True, "float32"), (2, 16, False, "float16")],
)
def test_it_gives_the_bytes_of_the_two_steps(monkeypatch, bits, block, symmetric, scale_type):
    monkeypatch.setattr(pallas, "pallas_call", partial(pallas.pallas_call, interpret=True))
    blocks = np.random.default_rng(0).normal(size=(24, block)).astype("f4")
    blocks[0], blocks[-1, 3] = 0, np.nan
    options = {"bits": bits, "block": block, "symmetric": symmetric, "scale_type": scale_type}
    (packed, scale, offset), steps = (
        round_and_pack(blocks, **options),
        round_to_nearest(blocks, **options),
    )
    np.testing.assert_array_equal(packed[:-1], pack(steps.codes, bits).reshape(24, -1)[:-1])
    np.testing.assert_allclose(scale, steps.scale[:, 0], rtol=1e-6)
    assert np.isnan(scale[-1])
    assert offset is None if symmetric else (offset[:-1] == steps.offset[:-1, 0]).all()
