"""The methods that need nothing but the weights, and views of tensors as they would store them."""

from dataclasses import dataclass, replace
from math import lcm
from typing import TYPE_CHECKING

from jaxconv.model.tensor import Decoder, Tensor
from jaxconv.scheme import Scheme

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.grids import Grid
    from jaxconv_kernels.quantized import Quantized, Weights

KEEP = "keep"
"""The method for weights that are quantized already, on a grid that the scheme holds."""
_NEST = 256


def span_of(scheme: Scheme, columns: int) -> int:
    """How many neighbouring weights are quantized together."""
    if scheme.is_float:
        return 1
    return _NEST if scheme.grid == "nested" else scheme.block or columns


def grid_of(scheme: Scheme, columns: int) -> "Grid":
    from jaxconv_kernels import grids

    kind = grids.Grid
    if scheme.grid == "nested":
        kind = grids.NestedGrid
    elif scheme.grid == "zero point" and not scheme.symmetric:
        kind = grids.ZeroPointGrid
    elif scheme.grid == "ggml" and not scheme.symmetric:
        kind = grids.LeastGrid
    elif scheme.grid == "ggml" and scheme.bits == 8:
        kind = grids.BalancedGrid  # llama.cpp never writes -128, and its kernels negate codes
    return kind(scheme.bits, scheme.block or columns, scheme.symmetric, scheme.float_type)


def round_blocks(weights: "Weights", scheme: Scheme, span: int, method: str) -> "Quantized":
    """Inside a kernel. `span` is that of the scheme. The result's blocks are in order."""
    from jaxconv_kernels import rounding, search
    from jaxconv_kernels.hqq import hqq
    from jaxconv_kernels.quantized import Quantized, regrid
    from jaxconv_kernels.scaling import dense_blocks

    grid = grid_of(scheme, span)
    is_free = scheme.grid == "free"
    settings = replace(grid, scale_type=grid.scale_type if is_free else "float32").settings()
    if method == KEEP:
        assert isinstance(weights, Quantized)
        return regrid(weights, **settings)
    rows = dense_blocks(weights, span)
    if method == "hqq" and not scheme.symmetric:
        return hqq(rows, **settings) if is_free else grid.adopt(rows, hqq(rows, **settings))
    if is_free:
        return rounding.round_to_nearest(rows, **settings)
    if scheme.grid == "peak":
        return rounding.round_by_peak(rows, scheme.bits, scheme.float_type)
    return search.quick_search(rows, grid)


def rounded(tensor: Tensor, scheme: Scheme, method: str) -> Tensor:
    decoder = _Rounded(tensor.decoder, scheme, span_of(scheme, tensor.columns), method)
    return replace(tensor, decoder=decoder, has_codes=False, regrouped=None)


@dataclass(frozen=True)
class _Rounded:
    inner: Decoder
    scheme: Scheme
    own_span: int
    method: str

    @property
    def span(self) -> int:
        return lcm(self.inner.span, self.own_span)

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.quantized import dense
        from jaxconv_kernels.rounding import storable

        weights = self.inner(*planes)
        if self.scheme.is_float:
            return storable(dense(weights).astype("float32"), self.scheme.float_type)
        return round_blocks(weights, self.scheme, self.own_span, self.method)
