import numpy as np
import pytest

from jaxconv_kernels import fusion
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.scaling import dense_blocks


@pytest.mark.parametrize(("own", "block"), [(128, 64), (16, 64), (48, 32), (16, 384)])
def test_blocks_of_any_size_hold_the_same_weights(own, block):
    rng = np.random.default_rng(0)
    codes = rng.integers(-128, 128, (3, 384 // own, own), np.int8)
    scale, offset = rng.normal(size=(2, 3, 384 // own)).astype(np.float16)
    expected = codes * scale[..., None].astype(np.float32) + offset[..., None]
    blocks = fusion.jit(lambda weights: dense_blocks(weights, block), "cpu")
    actual = blocks(Quantized(codes, scale, offset, 8))
    np.testing.assert_array_equal(actual, expected.reshape(-1, block))
