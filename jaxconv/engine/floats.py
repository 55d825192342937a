"""The encoder for plain floats, which every target shares."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxconv.engine.plan import Encoded
    from jaxconv_kernels.quantized import Weights


@dataclass(frozen=True)
class FloatEncoder:
    dtype: str
    span: int = 1

    def sizes(self, weights: int) -> tuple[int, ...]:
        return (weights * np.dtype(self.dtype).itemsize,)

    def __call__(self, weights: "Weights") -> "Encoded":
        from jaxconv_kernels.faults import float_faults
        from jaxconv_kernels.quantized import dense

        values = dense(weights)
        return (values.astype(self.dtype),), float_faults(values, self.dtype)
