"""Whole rows of a matrix, as floats or as codes laid out for TensorRT-LLM's kernels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from jaxconv.engine.floats import FloatEncoder
from jaxconv.model.rounded import round_blocks
from jaxconv.scheme import Scheme

if TYPE_CHECKING:
    from jaxconv.engine.plan import Encoded
    from jaxconv_kernels.quantized import Weights


@dataclass(frozen=True)
class RowEncoder:
    """Cuts each row into `shares`. Each share has a stream of weights, and one of any scales."""

    scheme: Scheme
    span: int
    shares: int
    sm: int | None
    method: str

    def sizes(self, weights: int) -> tuple[int, ...]:
        scales = () if self.scheme.is_float else (weights // self.span * 2,)
        return (weights // self.shares * self.scheme.bits // 8, *scales) * self.shares

    def __call__(self, weights: "Weights") -> "Encoded":
        from jaxconv_kernels.cutlass import lay_out
        from jaxconv_kernels.faults import grid_faults

        scheme, length = self.scheme, self.span // self.shares
        if scheme.is_float:
            (values,), flags = FloatEncoder(scheme.float_type)(weights)
            return tuple(values.reshape(-1, self.shares, length).swapaxes(0, 1)), flags
        assert self.sm
        result = round_blocks(weights, scheme, length, self.method)
        codes = result.codes.reshape(-1, self.shares, length)
        scale = result.scale.astype(scheme.float_type).reshape(-1, self.shares)
        streams = [
            stream
            for share in range(self.shares)
            for stream in (lay_out(codes[:, share], scheme.bits, self.sm), scale[:, share])
        ]
        return tuple(streams), grid_faults(scale, None)
