"""Tensors that are adjusted before use, as views that do so while streaming."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from jaxconv.model.tensor import ArrayPlane, Decoder, Tensor

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Weights


def plus_one(tensor: Tensor) -> Tensor:
    return replace(tensor, decoder=_PlusOne(tensor.decoder, tensor.decoder.span))


def unit_rows(tensor: Tensor) -> Tensor:
    decoder = _UnitRows(tensor.decoder, tensor.columns)
    return replace(tensor, decoder=decoder, has_codes=False, regrouped=None)


def scaled_rows(tensor: Tensor, gains: NDArray[np.float32]) -> Tensor:
    planes = (ArrayPlane(gains[:, None]), *tensor.planes)
    decoder = _ScaledRows(tensor.decoder, tensor.columns)
    return replace(tensor, planes=planes, decoder=decoder, has_codes=False, regrouped=None)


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


@dataclass(frozen=True)
class _ScaledRows:
    inner: Decoder
    span: int

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.low_rank import rescale
        from jaxconv_kernels.quantized import dense

        return rescale(dense(self.inner(*planes[1:])), planes[0])
