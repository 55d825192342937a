import numpy as np
import pytest

from jaxconv_kernels import fusion
from jaxconv_kernels.packing import pack, unpack


@pytest.mark.parametrize("shape", [(8, 3, 32), (16, 1, 43)])
@pytest.mark.parametrize("bits", range(1, 9))
def test_codes_form_one_stream_highest_bit_first(bits, shape):
    half = 2 ** (bits - 1)
    codes = np.random.default_rng(bits).integers(-half, half, shape).astype(np.int8)
    digits = "".join(f"{int(code) + half:0{bits}b}" for code in codes.flat)
    expected = int(digits, 2).to_bytes(len(digits) // 8, "big")

    def there_and_back(codes):
        stream = pack(codes, bits)
        return stream, unpack(stream, bits)

    stream, restored = fusion.jit(there_and_back, "cpu")(codes)
    assert np.asarray(stream).tobytes() == expected
    np.testing.assert_array_equal(restored, codes.ravel())
