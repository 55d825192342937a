"""Tensors that a family's code adjusts before use, as views that do so while streaming."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from jaxconv.model.tensor import Decoder, Tensor

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Weights


def plus_one(tensor: Tensor) -> Tensor:
    return replace(tensor, decoder=_PlusOne(tensor.decoder, tensor.decoder.span))


def unit_rows(tensor: Tensor) -> Tensor:
    decoder = _UnitRows(tensor.decoder, tensor.columns)
    return replace(tensor, decoder=decoder, has_codes=False, regrouped=None)


@dataclass(frozen=True)
class _PlusOne:
    inner: Decoder
    span: int

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.quantized import dense

        return dense(self.inner(*planes)).astype("float32") + 1


@dataclass(frozen=True)
class _UnitRows:
    inner: Decoder
    span: int

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.quantized import dense
        from jaxconv_kernels.rows import normalize_rows

        return normalize_rows(dense(self.inner(*planes)))
