"""The methods that need nothing but the weights, and views of tensors as they would store them."""

from dataclasses import dataclass, replace
from math import lcm
from typing import TYPE_CHECKING

from jaxconv.model.tensor import Decoder, Tensor
from jaxconv.scheme import Scheme

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Quantized, Weights


def round_blocks(weights: "Weights", scheme: Scheme, block: int, method: str) -> "Quantized":
    """Inside a kernel. The result has a row for each block."""
    from jaxconv_kernels.hqq import hqq
    from jaxconv_kernels.rounding import round_to_nearest
    from jaxconv_kernels.scaling import dense_blocks

    return (hqq if method == "hqq" else round_to_nearest)(
        dense_blocks(weights, block),
        bits=scheme.bits,
        block=block,
        symmetric=scheme.symmetric,
        scale_type=scheme.scale_type,
    )


def rounded(tensor: Tensor, scheme: Scheme, method: str) -> Tensor:
    block = 1 if scheme.is_float else scheme.block or tensor.columns
    decoder = _Rounded(tensor.decoder, scheme, block, method)
    return replace(tensor, decoder=decoder, has_codes=False, regrouped=None)


@dataclass(frozen=True)
class _Rounded:
    inner: Decoder
    scheme: Scheme
    block: int
    method: str

    @property
    def span(self) -> int:
        return lcm(self.inner.span, self.block)

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.quantized import dense
        from jaxconv_kernels.rounding import storable

        weights = self.inner(*planes)
        if self.scheme.is_float:
            return storable(dense(weights).astype("float32"), f"float{self.scheme.bits}")
        return round_blocks(weights, self.scheme, self.block, self.method)
